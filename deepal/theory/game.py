"""The game between a learner who asks and a teacher who gives the least helpful answer.

A version space is an int, whose bit h is set while row h is still possible.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.inputs import as_class

KINDS = MEMBERSHIP, PROPER, EXTENDED = "membership", "proper_equivalence", "extended_equivalence"

Space = int
Reply = bool | int | str
"""A label; or a counterexample, or "yes"."""


class Question(NamedTuple):
    kind: str
    about: int | frozenset[int]
    """A point for membership. For equivalence, the set of points guessed to be positive."""


class Split(NamedTuple):
    """How one point's label divides a version space."""

    point: int
    minority: Space
    majority: Space


def rows(space: Space) -> list[int]:
    return [row for row, bit in enumerate(reversed(f"{space:b}")) if bit == "1"]


class Game:
    """No question can tell equal rows apart, so the first of them stands for all."""

    def __init__(self, matrix: ArrayLike, queries: str | Iterable[str]) -> None:
        self.matrix, self.kinds = as_class(matrix), _kinds(queries)
        self.positive: list[Space] = [
            int.from_bytes(np.packbits(column, bitorder="little").tobytes(), "little")
            for column in self.matrix.T
        ]
        _, distinct = np.unique(np.packbits(self.matrix, axis=1), axis=0, return_index=True)
        self.everything: Space = sum(1 << int(row) for row in distinct)

    def splits(self, space: Space) -> list[Split]:
        """One for each point in dispute, the most even first."""
        found, size = [], space.bit_count()
        for point, positive in enumerate(self.positive):
            side = space & positive
            if 0 < side < space:
                minority = side if 2 * side.bit_count() <= size else space ^ side
                found.append(Split(point, minority, space ^ minority))
        return sorted(found, key=lambda split: split.majority.bit_count())

    def answers(self, space: Space, question: Question) -> dict[Reply, Space]:
        """What each possible answer leaves."""
        if isinstance(question.about, int):
            positive = self.positive[question.about]
            return {False: space & ~positive, True: space & positive}
        left: dict[Reply, Space] = {"yes": space}
        for point, positive in enumerate(self.positive):
            left[point] = space & (~positive if point in question.about else positive)
            left["yes"] &= ~left[point]
        return {answer: rest for answer, rest in left.items() if rest}

    def guess_row(self, candidates: Space) -> Question:
        return Question(PROPER, self._positives(candidates))

    def guess_sides(self, space: Space, sides: dict[int, Space]) -> Question:
        """The set that agrees with the side given for a point, and elsewhere with the first row."""
        positives = {point for point, side in sides.items() if side & self.positive[point]}
        return Question(EXTENDED, self._positives(space).difference(sides) | positives)

    def greedy(self, space: Space) -> Question:
        """The question whose worst answer leaves the fewest hypotheses."""
        splits, options = self.splits(space), []
        if MEMBERSHIP in self.kinds:
            options.append(Question(MEMBERSHIP, splits[0].point))
        if PROPER in self.kinds:
            central = space
            for split in reversed(splits):  # Opposing the largest majority would cost the most.
                central = central & split.majority or central
            options.append(self.guess_row(central))
        if EXTENDED in self.kinds:  # Halving: guess the majority's vote.
            options.append(self.guess_sides(space, {s.point: s.majority for s in splits}))
        return min(options, key=lambda q: max(map(int.bit_count, self.answers(space, q).values())))

    def greedy_ceiling(self, space: Space) -> int:
        """The most that greedy questions can need: halving halves, and any other drops a row."""
        size = space.bit_count()
        return size.bit_length() - 1 if EXTENDED in self.kinds else size - 1

    def _positives(self, space: Space) -> frozenset[int]:
        """The positive points of the first row."""
        first = (space & -space).bit_length() - 1
        return frozenset(np.flatnonzero(self.matrix[first]).tolist())


def _kinds(queries: str | Iterable[str]) -> set[str]:
    kinds = list(queries) if isinstance(queries, Iterable) else []
    if isinstance(queries, str):
        kinds = [queries]
    if not kinds:
        raise UserError(f"queries is {queries!r}. List one or more of: {', '.join(KINDS)}.")
    for kind in kinds:
        checks.choice("queries", kind, KINDS)
    return set(kinds)
