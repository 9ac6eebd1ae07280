"""The exact search for the fewest questions that always identify the target."""

from collections.abc import Iterable
from itertools import count

from numpy.typing import ArrayLike

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.game import EXTENDED, MEMBERSHIP, Game, Question, Space, Split

LIMIT = 5_000_000
"""In steps. A step is a look at one point in one version space."""


class OutOfSteps(Exception):
    pass


def label_complexity(
    matrix: ArrayLike, queries: str | Iterable[str] = (MEMBERSHIP,), *, limit: int = LIMIT
) -> int:
    """The fewest queries that leave one hypothesis, whatever the target and the counterexamples.

    matrix: [H, P], boolean. Equal rows count as one hypothesis.
    queries: any of "membership", "proper_equivalence" and "extended_equivalence".
    limit: the steps that the search may take, as the problem is NP-hard.

    >>> label_complexity([[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    2
    """
    search = DepthSearch(Game(matrix, queries), limit)
    if search.too_deep:
        raise UserError(
            "This class needs hundreds of queries, more than the exact search can follow.\n"
            "Take the depth of query_tree's greedy tree as an upper bound."
        )
    if search.fewest is None:
        raise UserError(
            f"This class is too large for the exact search, at its limit of {limit:,} steps.\n"
            "Raise `limit`, or take the depth of query_tree's greedy tree as an upper bound."
        )
    return search.fewest


class DepthSearch:
    """Iterative deepening over version spaces. `fewest` is None if it had to give up."""

    def __init__(self, game: Game, limit: int) -> None:
        checks.whole("limit", limit, least=0)
        self.game, self._steps_left = game, limit
        self._too_few: dict[Space, int] = {}
        self._enough: dict[Space, int] = {}
        self._plan: dict[Space, Question] = {}
        self.fewest: int | None = None
        self.too_deep = False
        try:
            self.fewest = next(n for n in count() if self._solvable(game.everything, n))
        except (OutOfSteps, RecursionError) as error:
            self.too_deep = isinstance(error, RecursionError)
            self._plan.clear()

    def question(self, space: Space) -> Question:
        """The plan leaves out the spaces where greedy questions are sure to be enough."""
        return self._plan.get(space) or self.game.greedy(space)

    def _solvable(self, space: Space, budget: int) -> bool:
        if budget >= self._enough.get(space, self.game.greedy_ceiling(space)):
            return True
        if budget <= self._too_few.get(space, 0):
            return False
        if question := self._first_question(space, budget):
            self._enough[space], self._plan[space] = budget, question
        else:
            self._too_few[space] = budget
        return question is not None

    def _first_question(self, space: Space, budget: int) -> Question | None:
        """A question after which budget − 1 more are enough."""
        self._steps_left -= len(self.game.positive)
        if self._steps_left < 0:
            raise OutOfSteps
        splits = self.game.splits(space)
        if self._is_ruled_out(space, splits, budget):
            return None
        if MEMBERSHIP in self.game.kinds:
            for point, minority, majority in splits:
                if self._solvable(majority, budget - 1) and self._solvable(minority, budget - 1):
                    return Question(MEMBERSHIP, point)
        if self.game.kinds == {MEMBERSHIP}:
            return None
        return self._equivalence_query(space, splits, budget)

    def _equivalence_query(self, space: Space, splits: list[Split], budget: int) -> Question | None:
        """A counterexample leaves the side that the guess opposed, so oppose no unsolvable side.

        That settles each point apart, with no need to try the 2^P sets.
        """
        extended, candidates, sides = EXTENDED in self.game.kinds, space, {}
        for point, minority, majority in splits:
            hard = [side for side in (majority, minority) if not self._solvable(side, budget - 1)]
            for side in hard:
                sides[point], candidates = side, candidates & side
            if len(hard) == 2 or not (extended or candidates):
                return None
        return self.game.guess_sides(space, sides) if extended else self.game.guess_row(candidates)

    def _is_ruled_out(self, space: Space, splits: list[Split], budget: int) -> bool:
        """Whether a lower bound exceeds the budget. For singletons, this spares 2^H subsets."""
        size, most_dropped = space.bit_count(), splits[0].minority.bit_count()
        too_slow = size - 1 > budget * most_dropped
        if self.game.kinds == {MEMBERSHIP}:
            return too_slow or size > 2**budget
        # Where every row stands alone at some point, a guess of it drops only that row.
        all_alone = most_dropped == 1 and len({split.minority for split in splits}) == size
        return too_slow and all_alone and EXTENDED not in self.game.kinds
