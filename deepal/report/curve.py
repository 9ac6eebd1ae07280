"""curve.png: one run's accuracy against its labels."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from deepal import atomic
from deepal.store import RunFolder


def draw_curve(run: RunFolder) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot()
    points = [
        (row["labels"], row["accuracy"]) for row in run.history if row["accuracy"] is not None
    ]
    if points:
        axes.plot(*zip(*points, strict=True), marker="o")
    else:
        axes.text(0.5, 0.5, "No test set, so no accuracy", ha="center", transform=axes.transAxes)
        axes.set_xlim(0, max(1, len(run.log.labels)))
    choices = run.config["choices"]
    title = f"{choices['strategy']} on {choices['data']}, with {choices['model']}"
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="labels", ylabel="test accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic.replacing(run.root / "curve.png") as scratch:
        figure.savefig(scratch, dpi=130)
