"""What a labeler may see of a run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image

from deepal.data import Source, images
from deepal.data.decoder import Range, usual_range
from deepal.records import Ids
from deepal.store import RunFolder


@dataclass
class Desk:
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
        if id in self.run.left_out:
            return None
        if path := self.source.path(id):
            try:
                picture = images.open_image(path, side, self.source.decoder)
            except (images.Damaged, OSError):
                return None
        elif len(self.source.shape) == 3:
            picture = self._drawn(self.source.fetch(np.array([id]))[0].cpu())
        else:
            return None
        picture.thumbnail((side, side))
        return picture

    def _drawn(self, item: torch.Tensor) -> Image.Image:
        if item.dtype != torch.uint8:
            black, white = self._range
            item = (
                (255 * (item.float().nan_to_num() - black) / (white - black)).clamp(0, 255).byte()
            )
        colours = item[:3] if len(item) >= 3 else item[:1].expand(3, -1, -1)
        return Image.fromarray(colours.permute(1, 2, 0).contiguous().numpy())

    @cached_property
    def _range(self) -> Range:
        """One for all the items of an array, so that a dim one looks dim."""
        if given := self.run.config.data.range:
            return given[0], given[1]
        return usual_range(self.source.sample(64).float().cpu().numpy())
