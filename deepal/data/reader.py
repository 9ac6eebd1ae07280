"""Where encoded images lie. A new place for them is a new `Reader`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Literal, Protocol

import numpy as np

from deepal.records import Ids

SAMPLED_FOR_PRESENCE = 64


class StoredFile(Protocol):
    """An image's bytes, wherever they are. A `Path` is one. As text, it is a name for messages."""

    @property
    def suffix(self) -> str: ...
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...
    def exists(self) -> bool: ...


class Reader(ABC):
    """keys: the name of each image, in the order of the ids. root: where the images lie.

    sees_changes: whether `version` shows it when an image is replaced under its name.
    reads_in_order: whether images are far cheaper in order than here and there.
    batch: how many it can hold ready, if it must fetch them.
    """

    keys: Sequence[str]
    root: str | Path
    sees_changes = True
    reads_in_order = False
    batch: int | None = None

    @abstractmethod
    def file(self, id: int) -> StoredFile: ...

    @property
    @abstractmethod
    def sizes(self) -> Ids:
        """[N], in bytes, or −1 where only a read would tell."""

    @property
    def marks(self) -> Ids | None:
        """[N], which are equal for images with the same bytes, and seldom for others."""
        return self.sizes

    @property
    def names(self) -> str:
        """Stands for all the keys."""
        return "\n".join(self.keys)

    def expect(self, ids: Ids) -> None:  # noqa: B027 (most files are at hand)
        """These will be opened soon."""

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever any image does."""

    @property
    @abstractmethod
    def versions(self) -> Ids:
        """[N, …]: the same for each image by itself."""

    def look_up_versions(self, ids: Ids) -> Ids:
        """[n]: asks the storage about each image. Needed only without `sees_changes`."""
        raise NotImplementedError

    def is_there(self) -> bool:
        """Whether any of a sample exists. An unplugged disk may leave its folder behind."""
        count = len(self.keys)
        ids = np.random.default_rng(0).choice(
            count, min(count, SAMPLED_FOR_PRESENCE), replace=False
        )
        return any(self.file(id).exists() for id in ids.tolist())

    def is_touched(self, id: int) -> bool:
        """Whether the image may have changed since `version` was taken."""
        return False
