"""What a labeler may see of a run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from deepal.data import Source
from deepal.data.viewer import Viewer
from deepal.records import Ids
from deepal.store import RunFolder


@dataclass
class LabelerContext:
    """run: the run folder, kept up to date. source: the pool, with each id's `key` and `path`."""

    run: RunFolder
    source: Source
    predict: Callable[[Ids], dict[int, tuple[str, float]]]

    @property
    def skip_word(self) -> str:
        """A synthetic image often shows nothing that a person can name."""
        return "cannot tell" if self.run.config.choices.command == "synthesize" else "skip"

    def guesses(self, ids: Iterable[int]) -> dict[int, tuple[str, float]]:
        """The model's class for each of `ids`, and its probability.

        None is given for items that measure the model, since a guess would sway the answer.
        """
        blind = self.run.measuring
        return self.predict(np.array([id for id in ids if id not in blind], np.int64))

    def picture(self, id: int, side: int) -> Image.Image | None:
        """The item `id`, whole, upright, in RGB and at most `side` long. None if it is no image."""
        return None if id in self.run.left_out else self._viewer.picture(id, side)

    @cached_property
    def _viewer(self) -> Viewer:
        return Viewer(self.source, self.run.config.data.range)
