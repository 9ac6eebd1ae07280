"""Where encoded images lie. A new place for them is a new `Reader`."""

from abc import ABC, abstractmethod
from typing import BinaryIO, Literal, Protocol

from deepal.records import Ids


class StoredFile(Protocol):
    """An image's bytes, wherever they are. A `Path` is one. As text, it is a name for messages."""

    @property
    def suffix(self) -> str: ...
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...
    def exists(self) -> bool: ...


class Reader(ABC):
    """keys: the name of each image, in the order of the ids."""

    keys: list[str]

    @abstractmethod
    def file(self, id: int) -> StoredFile: ...

    @property
    @abstractmethod
    def sizes(self) -> Ids:
        """[N], in bytes."""

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever any image does."""

    def is_touched(self, id: int) -> bool:
        """Whether the image may have changed since `version` was taken."""
        return False
