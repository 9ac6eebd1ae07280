"""The tree of which question to ask after each answer, as an object, as text and as a figure."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.game import MEMBERSHIP, Game, Reply, Space, rows
from deepal.theory.search import LIMIT, DepthSearch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES, MOST_LEAVES, MOST_POINTS = 200, 128, 8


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
        return _figure(self, levels)

    def __str__(self) -> str:
        lines = [_caption(self), *islice(_outline(self, ""), MOST_LINES)]
        return "\n".join(lines if len(lines) <= MOST_LINES else [*lines[:-1], "…"])

    def __repr__(self) -> str:
        return f"<QueryTree: {_caption(self)}>"


def _caption(node: QueryTree) -> str:
    if node.query is None:
        return f"h{node.hypotheses[0]}"
    if isinstance(node.query, int):
        return f"x{node.query}?"
    points = [f"x{point}" for point in sorted(node.query)]
    if len(points) > MOST_POINTS:
        points = [*points[:2], f"… {len(points) - 2} more"]
    return f"{{{', '.join(points)}}}?"


def _answer_text(answer: Reply) -> str:
    if isinstance(answer, bool):
        return "+" if answer else "−"
    return answer if isinstance(answer, str) else f"x{answer}"


def _outline(node: QueryTree, indent: str) -> Iterator[str]:
    for place, (answer, child) in enumerate(node.children.items(), 1):
        fork, stem = ("└", " ") if place == len(node.children) else ("├", "│")
        yield f"{indent}{fork} {_answer_text(answer)} → {_caption(child)}"
        yield from _outline(child, f"{indent}{stem}   ")


def _figure(tree: QueryTree, levels: int) -> "Figure":
    from matplotlib.figure import Figure

    checks.whole("levels", levels)
    canvas = Figure(layout="constrained")
    axes, columns = canvas.subplots(), count()

    def write(x: float, y: float, text: str, fill: str, edge: str) -> None:
        box = {"boxstyle": "round", "facecolor": fill, "edgecolor": edge}
        axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=box)

    def place(node: QueryTree, level: int) -> float:
        """Draws the subtree, and returns the column of its root."""
        children = node.children if level < levels else {}
        below = {answer: place(child, level + 1) for answer, child in children.items()}
        x = sum(below.values()) / len(below) if below else next(columns)
        if x >= MOST_LEAVES:
            raise UserError(
                f"{levels} levels of this tree have more than {MOST_LEAVES} ends, too many to "
                "draw. Lower `levels`, or draw one of its `children`."
            )
        for answer, child_x in below.items():
            axes.plot([x, child_x], [level, level + 1], color="0.6", linewidth=1)
            write((x + 2 * child_x) / 3, level + 2 / 3, _answer_text(answer), "white", "none")
        cut = node.query is not None and not children
        text = f"{len(node.hypotheses)} left" if cut else _caption(node)
        write(x, level, text, "#dbe9f6" if children else "0.93", "0.4")
        return x

    place(tree, 0)
    width, height = next(columns), max((text.get_position()[1] for text in axes.texts), default=0)
    axes.set(xlim=(-0.6, width - 0.4), ylim=(height + 0.3, -0.3))
    axes.set_axis_off()
    canvas.set_size_inches(1 + 0.7 * width, 0.6 + height)
    return canvas
