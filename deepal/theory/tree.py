"""Which question to ask after each answer."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from deepal.errors import UserError
from deepal.theory import drawing
from deepal.theory.game import MEMBERSHIP, Game, Reply, Space, rows
from deepal.theory.search import LIMIT, DepthSearch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def query_tree(
    matrix: ArrayLike, queries: str | Iterable[str] = (MEMBERSHIP,), *, limit: int = LIMIT
) -> "QueryTree":
    """A tree of the least depth, with `matrix`, `queries` and `limit` as for `label_complexity`.

    Past the limit it is greedy instead: the most even split, or halving. `limit=0` asks for that.
    """
    game = Game(matrix, queries)
    return QueryTree(DepthSearch(game, limit), game.everything)


class QueryTree:
    """A node, from `query_tree`. Its children are made on demand, as a tree can be vast.

    hypotheses: the rows still possible. A leaf has one.
    kind, query: what to ask, or None at a leaf. A query is a point, or a set of points.
    optimal: whether the whole tree has the least depth possible. If not, it is greedy.
    """

    def __init__(self, search: DepthSearch, space: Space) -> None:
        self._search, self._space = search, space
        self.hypotheses = rows(space)
        self._question = search.question(space) if len(self.hypotheses) > 1 else None
        self.kind = self._question.kind if self._question else None
        self.query = self._question.about if self._question else None
        self.optimal = search.fewest is not None

    @cached_property
    def children(self) -> dict[Reply, "QueryTree"]:
        """By answer: False or True; or, after an equivalence query, "yes" or a counterexample."""
        if self._question is None:
            return {}
        answers = self._search.game.answers(self._space, self._question)
        return {answer: QueryTree(self._search, rest) for answer, rest in answers.items()}

    @cached_property
    def depth(self) -> int:
        """The queries that the worst answers from here on take."""
        search, game = self._search, self._search.game
        if search.fewest is not None and self._space == game.everything:
            return search.fewest
        # Many paths meet in one version space, so a level is a set of those, not of nodes.
        level, depth, steps = {self._space}, 0, 0
        while level := {space for space in level if space.bit_count() > 1}:
            steps += len(level) * len(game.positive)
            # Only counterexamples can make a level wider than the class.
            if steps > LIMIT and len(level) > len(self.hypotheses):
                raise UserError(
                    "This tree has too many branches to measure. Follow its `children` instead. "
                    f"No path takes more than {game.greedy_ceiling(self._space)} queries."
                )
            level = {rest for s in level for rest in game.answers(s, search.question(s)).values()}
            depth += 1
        return depth

    def draw(self, levels: int = 4) -> "Figure":
        """A matplotlib figure of the first `levels` questions."""
        return drawing.figure(self, levels)

    def __str__(self) -> str:
        return drawing.outline(self)

    def __repr__(self) -> str:
        return f"<QueryTree: {drawing.caption(self)}>"
