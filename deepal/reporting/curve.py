"""curve.png: one run's accuracy against its labels."""

from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.figures import Row


def draw_curve(run: RunFolder) -> None:
    from matplotlib.figure import Figure  # Slow to load.
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(6.4, 4))
    axes = figure.add_axes((0.13, 0.12, 0.84, 0.8))  # A layout engine would draw it all twice.
    tested, audited = (
        [row for row in run.measured if row.get(name) is not None]
        for name in ("accuracy", "audit_accuracy")
    )
    if tested:
        axes.plot(*_columns(tested, "labels", "accuracy"), marker="o", label="test set")
    if with_mean_ap := [row for row in tested if row.get("mean_ap") is not None]:
        columns = _columns(with_mean_ap, "labels", "mean_ap")
        axes.plot(*columns, marker="D", color="C4", label="mean AP on the test set")
    if with_teacher := [row for row in tested if row.get("teacher_agreement") is not None]:
        columns = _columns(with_teacher, "labels", "teacher_agreement")
        axes.plot(*columns, marker="^", color="C2", label="agreement with the teacher")
    if audited:
        labels, *audit = _columns(audited, "labels", "audit_accuracy", "audit_low", "audit_high")
        items, unanswered = audited[-1]["audit_items"], audited[-1].get("audit_open")
        scope = "new groups" if audited[-1].get("audit_groups") else "this pool"
        name = f"{'unfinished ' if unanswered else ''}audit of {items} items, with 95% interval"
        name += f": {scope}"
        axes.plot(labels, audit[0], marker="s", color="C1", label=name)
        axes.vlines(labels, audit[1], audit[2], color="C1", alpha=0.5, linewidth=1)
        axes.fill_between(labels, audit[1], audit[2], color="C1", alpha=0.15, linewidth=0)
    if tested or audited:
        axes.legend(frameon=False, loc="lower right")
    else:
        note = "There is no test set."
        note += " loop.audit=100 would measure the model." * (not run.finishing)
        axes.text(0.5, 0.5, note, ha="center", transform=axes.transAxes)
        axes.set_xlim(0, max(1, len(run.log.labels)))
    choices = run.config.choices
    title = f"{run.config.choices.picks_by} on {run.config.data_name}, with {choices.model}"
    axes.set_title(title, parse_math=False, y=1)
    axes.set(xlabel="labels", ylabel="wholly right, and mean AP" if with_mean_ap else "accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    with atomic.replacing(run.root / "curve.png") as scratch:
        figure.savefig(scratch, dpi=130, pil_kwargs={"compress_level": 1})


def _columns(rows: list[Row], *names: str) -> list[list[float]]:
    return [[row[name] for row in rows] for name in names]
