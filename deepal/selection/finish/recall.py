"""How many images of one class a fixed model's labels can still miss."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import floor

import numpy as np

from deepal.selection.finish.tally import ErrorTally


@dataclass(frozen=True)
class RecallTally:
    """The promise that at least the share `target` of the class `name` carries its label.

    guessed: [N], by rank, whether the model gives the class. answered: the ranks whose first
    answer has it. human: how many of the labeler's final labels have it.
    """

    name: str
    target: float
    errors: ErrorTally
    guessed: np.ndarray
    answered: set[int]
    human: int

    @cached_property
    def model(self) -> int:
        """How many open items the model gives the class."""
        return int(self.guessed.sum() - self.guessed[[*self.errors.closed]].sum())

    @cached_property
    def misses(self) -> ErrorTally:
        return self._tally(is_guessed=False)

    @cached_property
    def bound(self) -> int:
        """The most open items of the class that the model labels otherwise."""
        return min(self.misses.bound, self.errors.bound, len(self.errors.open) - self.model)

    @cached_property
    def least_found(self) -> int:
        """The fewest items of the class that carry its label."""
        false_alarms = min(self._tally(is_guessed=True).bound, self.errors.bound, self.model)
        return self.human + self.model - false_alarms

    @property
    def is_met(self) -> bool:
        return self.bound <= self.allowed(self.least_found)

    def allowed(self, found: float) -> int:
        """How many may be missed beside `found` that are not."""
        return floor(found * (1 - self.target) / self.target + 1e-9)

    def _tally(self, is_guessed: bool) -> ErrorTally:
        """Of the errors about this class: its false alarms, or else its misses."""
        wrong = {
            rank: bool(self.guessed[rank]) == is_guessed != (rank in self.answered)
            for rank in self.errors.wrong
        }
        covering = (sample for sample in self.errors.samples if self.name in sample.recalled)
        samples = [replace(sample, rate=sample.recalled[self.name]) for sample in covering]
        return replace(self.errors, wrong=wrong, samples=samples)
