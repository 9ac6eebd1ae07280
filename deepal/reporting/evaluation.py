"""evaluation.html: one file that needs nothing else. Its text is in templates/."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from deepal.evaluation.by_class import Bin, Measured
from deepal.reporting.report import templates

MAX_LABELS = 20  # The confusion matrix shows this many.
MAX_GROUPS = 20


@dataclass
class Pictures:
    """The JPEGs of a mistake. nearest: the labelled images most like it, each with its label."""

    image: bytes | None
    heat: bytes | None = None
    nearest: Sequence[tuple[str, bytes | None]] = ()


def evaluation_page(
    title: str, found: Measured, remarks: Sequence[str], mistakes: Sequence[Any]
) -> str:
    """mistakes: for each, (key, label, prediction, confidence) and its `Pictures`."""
    errors: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for (label, guess), count in found.confusion.items():
        errors.update(dict.fromkeys((label, guess), count * (label != guess)))
        totals[label] += count
    page = templates().get_template("evaluation.html")
    return page.render(
        title=title,
        found=found,
        remarks=remarks,
        mistakes=mistakes,
        classes=sorted(found.classes, key=lambda row: 2 if row.recall is None else row.recall),
        labels=sorted(label for label, _ in errors.most_common(MAX_LABELS)),
        hidden=max(len(errors) - MAX_LABELS, 0),
        totals=totals,
        several=found.truth.ndim > 1,
        groups=found.by_group[:MAX_GROUPS],
        calibration=_calibration_plot(found.calibration),
    )


def _calibration_plot(bins: Sequence[Bin]) -> bytes:
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes = figure.add_subplot()
    columns = ("confidence", "accuracy", "accuracy_low", "accuracy_high")
    x, y, low, high = (np.array([getattr(row, name) for row in bins]) for name in columns)
    axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    axes.errorbar(x, y, [y - low, high - y], fmt="o", elinewidth=1, clip_on=False)
    below: dict[str, Any] = {"xytext": (0, -10), "textcoords": "offset points", "ha": "center"}
    for row, bottom in zip(bins, low, strict=True):
        axes.annotate(f"{row.items:,}", (row.confidence, bottom), color="0.35", size=8, **below)
    axes.set(xlabel="the model's confidence", ylabel="accuracy", xlim=(0, 1.03), ylim=(-0.07, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()
