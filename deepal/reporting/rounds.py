"""The table of rounds, printed a row at a time as a run goes."""

from math import ceil, floor

from deepal.store import RunFolder
from deepal.store.figures import Row

# Each column's heading and number format.
_COLUMNS = {
    "round": ("round", "d"),
    "labels": ("labels", "d"),
    "seen": ("seen", "d"),
    "embedded": ("embedded", "d"),
    "teacher_agreement": ("teacher", ".1%"),
    "accuracy": ("accuracy", ".1%"),
    "balanced_accuracy": ("balanced", ".1%"),
    "mean_ap": ("mean AP", ".3f"),
    "f1": ("F1", ".3f"),
    "ece": ("ECE", ".3f"),
    "audit_accuracy": ("audit", ".1%"),
    "select_s": ("select s", ".2f"),
    "train_s": ("train s", ".1f"),
}
_LEFT_OUT = {
    "test_copies": "test images that are copies of trained ones",
    "test_of_pool_groups": "test images of the pool's groups",
    "audit_copies": "copies of trained images in the audit",
    "checked_copies": "copies of trained images among the checks",
}


class RoundTable:
    def __init__(self) -> None:
        self.shown: dict[int, list[str]] = {}
        self.columns: list[str] = []

    def show(self, history: list[Row]) -> None:
        """Print the rows that are new since the last call, or were measured again."""
        if history and not self.shown:
            self.columns = [n for n in _COLUMNS if any(row.get(n) is not None for row in history)]
            _print([_COLUMNS[name][0] for name in self.columns])
        for row in history[max(len(self.shown) - 2, 0) :]:
            cells = [_cell(row, name) for name in self.columns]
            if cells != self.shown.get(row["round"]):
                if not row.get("finishing"):
                    _print(cells)
                self.shown[row["round"]] = cells


def _cell(row: Row, name: str) -> str:
    if name == "audit_accuracy" and row.get("audit_open"):
        return " unfinished"
    return "" if row.get(name) is None else format(row[name], _COLUMNS[name][1])


def opening(run: RunFolder, device: object) -> str:
    choices = run.config.choices
    return (
        f"{'Resuming' if run.query(0) else 'Starting'} {run.root}: "
        f"{run.data['items']:,} items, {len(run.classes)} classes, picks by {choices.policy}.\n"
        f"The model is {run.config.what_trains} (learner={run.config.learner}, on {device})."
    )


def ending(run: RunFolder) -> list[str]:
    """Why the run stopped, what is known of the model, and where things are."""
    if not run.history:
        return [str(run.stopped)]
    where = f"{len(run.log.labels)} labels, the model and curve.png are in {run.root}."
    return [str(run.stopped), *estimates(run), where]


def estimates(run: RunFolder) -> list[str]:
    """What the audit and the checks say of the saved model."""
    lines, found = [], run.figures
    answered, unanswered = len(run.labels_for("audit")), run.open_audit
    audit = f"Audit of {answered} items"
    if unanswered:
        audit = (
            f"The audit is unfinished, with {answered} of {answered + unanswered} items answered"
        )
    if "audit_accuracy" in found:
        scope = _scope(found, "audit", "this pool")
        lines.append(
            f"{audit}: {found['audit_accuracy']:.1%} accurate {scope}, "
            f"{found['audit_balanced_accuracy']:.1%} balanced, ECE {found['audit_ece']:.3f}."
        )
        if "audit_far_accuracy" in found:
            lines.append(
                f"It is {found['audit_near_accuracy']:.1%} near the labelled images and "
                f"{found['audit_far_accuracy']:.1%} far from them, so expect no more than that on "
                "new ones. If the images come in bursts, parts or patients, set data.group."
            )
        if "audit_mean_ap" in found:
            lines.append(
                "That counts an image only if all of its classes are right. "
                f"Mean AP {found['audit_mean_ap']:.3f}, F1 {found['audit_f1']:.3f}."
            )
    elif run.audit_lacks:
        lines.append(
            f"The audit is out of date until it has {run.audit_lacks} of the added images."
            + " Raise loop.budget by that many." * bool(run.stopped)
        )
    elif unanswered:
        lines.append(f"{audit}.")
    if "checked_low" in found:
        lines.append(
            f"Active testing of {found['checked_items']} items: {found['checked_accuracy']:.1%} "
            f"accurate {_scope(found, 'checked', 'the unlabelled items')}."
        )
    if left_out := [f"{found[name]:,} {what}" for name, what in _LEFT_OUT.items() if name in found]:
        lines.append(f"Not counted: {', '.join(left_out)}.")
    if "test_shares_groups" in found:
        lines.append("The test set is of the pool's own groups, so it says nothing of new ones.")
    if unused := len(run.labels_for("unused")):
        lines.append(f"{unused:,} labels are in groups that are held out, and do not train.")
    more = min(run.config.loop.audit, run.items) - len(run.audit)
    if run.stopped and more > 0 and not run.held_groups:  # Few groups may hold no more.
        over = len(run.log.labels) - run.config.loop.budget
        by = f"{more + over}" if over > 0 else "that many"
        lines.append(f"The audit lacks {more} items. Raise loop.budget by {by}.")
    if any(run.stale()):
        lines.append(
            "Some figures are out of date, and not shown. The run's command measures again."
        )
    return lines


def _scope(found: Row, kind: str, without_groups: str) -> str:
    """Word what a figure measures, and its interval with the ends rounded outward."""
    low, high = floor(1000 * found[f"{kind}_low"]), ceil(1000 * found[f"{kind}_high"])
    interval, groups = f"95% interval {low / 1000:.1%} to {high / 1000:.1%}", f"{kind}_groups"
    if groups in found:
        return f"on a new group ({interval}, from {found[groups]} groups)"
    return f"on {without_groups} ({interval})"


def _print(cells: list[str]) -> None:
    print("".join(cell.rjust(10) for cell in cells), flush=True)
