"""A query tree as text, and as a figure."""

from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Protocol

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.game import Reply

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES, MOST_LEAVES, MOST_POINTS = 200, 128, 8


class Node(Protocol):
    hypotheses: list[int]
    query: Any

    @property
    def children(self) -> Mapping[Reply, "Node"]: ...


def caption(node: Node) -> str:
    if node.query is None:
        return f"h{node.hypotheses[0]}"
    if isinstance(node.query, int):
        return f"x{node.query}?"
    points = [f"x{point}" for point in sorted(node.query)]
    if len(points) > MOST_POINTS:
        points = [*points[:2], f"… {len(points) - 2} more"]
    return f"{{{', '.join(points)}}}?"


def _said(answer: Reply) -> str:
    if isinstance(answer, bool):
        return "+" if answer else "−"
    return answer if isinstance(answer, str) else f"x{answer}"


def outline(tree: Node) -> str:
    def lines(node: Node, indent: str) -> Iterator[str]:
        for place, (answer, child) in enumerate(node.children.items(), 1):
            fork, stem = ("└", " ") if place == len(node.children) else ("├", "│")
            yield f"{indent}{fork} {_said(answer)} → {caption(child)}"
            yield from lines(child, f"{indent}{stem}   ")

    shown = [caption(tree), *islice(lines(tree, ""), MOST_LINES)]
    return "\n".join(shown if len(shown) <= MOST_LINES else [*shown[:-1], "…"])


def figure(tree: Node, levels: int) -> "Figure":
    from matplotlib.figure import Figure

    checks.whole("levels", levels)
    canvas = Figure(layout="constrained")
    axes, columns = canvas.subplots(), count()

    def write(x: float, y: float, text: str, fill: str, edge: str) -> None:
        box = {"boxstyle": "round", "facecolor": fill, "edgecolor": edge}
        axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=box)

    def place(node: Node, level: int) -> float:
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
            write((x + 2 * child_x) / 3, level + 2 / 3, _said(answer), "white", "none")
        cut = node.query is not None and not children
        text = f"{len(node.hypotheses)} left" if cut else caption(node)
        write(x, level, text, "#dbe9f6" if children else "0.93", "0.4")
        return x

    place(tree, 0)
    width, height = next(columns), max((text.get_position()[1] for text in axes.texts), default=0)
    axes.set(xlim=(-0.6, width - 0.4), ylim=(height + 0.3, -0.3))
    axes.set_axis_off()
    canvas.set_size_inches(1 + 0.7 * width, 0.6 + height)
    return canvas
