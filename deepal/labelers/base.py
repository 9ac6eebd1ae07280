"""The labeler's interface, and what a labeler may see of a run."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from deepal.data import Source
from deepal.data.viewer import Viewer
from deepal.records import Answer, Ids, Query
from deepal.store import RunFolder

# Pictures up to this side are shown magnified, where JPEG's artefacts would be visible.
LOSSLESS_SIDE = 256


@dataclass
class LabelerContext:
    """run: the run folder, kept up to date. source: the pool, with each id's `key` and `path`."""

    run: RunFolder
    source: Source
    predict: Callable[[Ids], dict[int, tuple[str, float]]]

    @property
    def skip_word(self) -> str:
        """The word that skips an item. A synthetic image often shows nothing that has a name."""
        return "cannot tell" if self.run.config.choices.command == "synthesize" else "skip"

    def guesses(self, ids: Iterable[int]) -> dict[int, tuple[str, float]]:
        """The model's class for each of `ids`, and its probability.

        Items that measure the model are left out, since a guess would bias the answer.
        """
        measuring = self.run.measuring
        return self.predict(np.array([id for id in ids if id not in measuring], np.int64))

    def picture(self, id: int, side: int) -> Image.Image | None:
        """The item `id`, whole, upright, in RGB and at most `side` long. None if it is no image."""
        return None if id in self.run.left_out else self._viewer.picture(id, side)

    @cached_property
    def _viewer(self) -> Viewer:
        return Viewer(self.source, self.run.config.data.range)


class Labeler(ABC):
    """Where labels come from. desk: what it may see of the run."""

    desk: LabelerContext
    sees_guesses = True

    def attach(self, desk: LabelerContext) -> None:
        """Called once the run is open, before anything else."""
        self.desk = desk

    @abstractmethod
    def submit(self, query: Query) -> None:
        """Ask for the items of `query`. After a resume, the unanswered are submitted again."""

    @abstractmethod
    def poll(self) -> Iterable[Answer]:
        """The answers so far, without waiting. They may come late, in part, again or never."""

    def instructions(self) -> str:
        """What a person should do while the run waits."""
        return "Run the same command again when more answers are in."


class NullLabeler(Labeler):
    """Replaces the run's own labeler in commands that must not ask for or take any label."""

    def submit(self, query: Query) -> None:
        """Do nothing: the query is already saved in the run folder."""

    def poll(self) -> list[Answer]:
        return []


def encode_picture(picture: Image.Image, kind: str | None = None) -> tuple[bytes, str]:
    """Return the file's bytes and its format, which is by default "png" or "jpeg" by its size."""
    kind = kind or ("png" if max(picture.size) <= LOSSLESS_SIDE else "jpeg")
    file = io.BytesIO()
    picture.save(file, kind, quality=90)
    return file.getvalue(), kind
