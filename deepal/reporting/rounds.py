"""The table of rounds, printed a row at a time as a run goes."""

from deepal.store.folder import Row, RunFolder

# Each column's heading and number format.
_COLUMNS = {
    "round": ("round", "d"),
    "labels": ("labels", "d"),
    "seen": ("seen", "d"),
    "embedded": ("embedded", "d"),
    "teacher_agreement": ("teacher", ".1%"),
    "accuracy": ("accuracy", ".1%"),
    "balanced_accuracy": ("balanced", ".1%"),
    "ece": ("ECE", ".3f"),
    "audit_accuracy": ("audit", ".1%"),
    "select_s": ("select s", ".2f"),
    "train_s": ("train s", ".1f"),
}


class RoundTable:
    def __init__(self) -> None:
        self.shown = 0
        self.columns: list[str] = []

    def show(self, history: list[Row]) -> None:
        """Print the rows that are new since the last call."""
        if history and not self.shown:
            self.columns = [name for name in _COLUMNS if history[0].get(name) is not None]
            _print([_COLUMNS[name][0] for name in self.columns])
        for row in history[self.shown :]:
            cells = ((row.get(name), _COLUMNS[name][1]) for name in self.columns)
            _print(["" if value is None else format(value, spec) for value, spec in cells])
        self.shown = len(history)


def ending(run: RunFolder) -> list[str]:
    """Why the run stopped, what is known of the model, and where things are."""
    if not run.history:
        return [run.manifest["stopped"]]
    where = f"{len(run.log.labels)} labels, the model and curve.png are in {run.root}."
    return [run.manifest["stopped"], *estimates(run), where]


def estimates(run: RunFolder) -> list[str]:
    """What the audit and the checks say of the latest model."""
    lines = []
    if audited := [row for row in run.history if row.get("audit_accuracy") is not None]:
        row = audited[-1]
        lines.append(
            f"Audit of {row['audit_items']} items: {row['audit_accuracy']:.1%} accurate "
            f"(95% interval {row['audit_low']:.1%} to {row['audit_high']:.1%}), "
            f"{row['audit_balanced_accuracy']:.1%} balanced, ECE {row['audit_ece']:.3f}."
        )
    if run.history and (row := run.history[-1]).get("checked_accuracy") is not None:
        lines.append(
            f"Active testing: {row['checked_accuracy']:.1%} accurate on the unlabelled items "
            f"(standard error {row['checked_error']:.1%})."
        )
    if run.manifest.get("retrained_before_round") == run.round:
        lines.append("The model has been trained again since it was last measured.")
    return lines


def _print(cells: list[str]) -> None:
    print("".join(cell.rjust(10) for cell in cells), flush=True)
