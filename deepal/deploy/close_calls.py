"""Predictions that an encoder's rounding could flip are computed again in float32."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.data.source import spread
from deepal.inference.predictions import Chances
from deepal.records import Ids

SAMPLE_SIZE, THRESHOLD_SD = 24, 3


@dataclass
class CloseCalls:
    """rounded, exact: each maps ids of `source` to their chances, on the CPU."""

    source: Source
    rounded: Callable[[Ids], Chances]
    exact: Callable[[Ids], Chances]
    multilabel: bool

    def settled(self, ids: Ids, chances: Chances) -> Chances:
        margins = self._margins(chances.deciding, chances.deciding)
        if (is_close := (margins.abs() < self._threshold).numpy()).any():
            chances = Chances(*map(torch.clone, chances))
            for part, exact in zip(chances, self.exact(ids[is_close]), strict=True):
                part[is_close] = exact
        return chances

    @cached_property
    def _threshold(self) -> float:
        """How far rounding may shift a margin, estimated on a sample."""
        ids = spread(len(self.source), SAMPLE_SIZE)
        if not len(ids := ids[~self.source.failed(ids)]):
            return np.inf
        rounded, exact = self.rounded(ids).deciding, self.exact(ids).deciding
        shifts = self._margins(exact, rounded) - self._margins(rounded, rounded)
        return THRESHOLD_SD * float(shifts.square().mean().sqrt())

    def _margins(self, chances: Tensor, judged_by: Tensor) -> Tensor:
        """Return [n], the log odds of each item's closest decision under `judged_by`."""
        if self.multilabel:
            closest = (judged_by - 0.5).abs().argmin(1, keepdim=True)
            return torch.logit(chances.gather(1, closest)[:, 0], 1e-6)
        pair = chances.gather(1, judged_by.topk(2).indices).clamp(min=1e-30).log()
        return pair[:, 0] - pair[:, 1]
