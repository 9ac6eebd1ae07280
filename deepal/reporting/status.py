"""Where a run stands, in a few lines."""

import shlex
from collections import Counter

from deepal.reporting.rounds import estimates
from deepal.store import RunFolder
from deepal.store.figures import weight_column

MAX_CLASSES = 20
# Class names help if they have this weight, and raise the labels' log-likelihood by this much.
MIN_NAME_WEIGHT, MIN_NAME_GAIN = 0.1, 3


def describe(run: RunFolder) -> str:
    choices, labels, budget = run.config.choices, run.log.labels, run.config.loop.budget
    counts = run.class_counts()
    shown = [f"{name} {count}" for name, count in counts.most_common(MAX_CLASSES)]
    if len(counts) > MAX_CLASSES:
        shown.append(f"and {len(counts) - MAX_CLASSES} more classes")
    lines = [
        f"{run.root}: {run.data['items']:,} items, {choices.model}, {choices.picks_by}.",
        f"{len(labels)} of {budget} labels, {len(run.history)} rounds finished.",
        f"Classes: {', '.join(shown)}.",
    ]
    lines += [*_labelled_by(run), *_unlabelled_classes(run), *_zero_shot(run), *_layers(run)]
    lines += _finish(run)
    unused = Counter(run.left_out.values()) + Counter(skipped=len(run.log.settled) - len(labels))
    if unused:
        lines.append(f"Left out: {', '.join(f'{count} {why}' for why, count in unused.items())}.")
    if run.unknown:
        cure = " Raise loop.budget, and they are asked for again." * bool(run.stopped)
        lines.append(
            f"{len(run.unknown):,} labels may predate a class, so it is unknown there.{cure}"
        )
    if "mean_ap" in (found := run.figures):
        lines.append(
            f"Test set: mean AP {found['mean_ap']:.3f}, F1 {found['f1']:.3f}, "
            f"{found['accuracy']:.1%} of the images wholly right."
        )
    elif (accuracy := found.get("accuracy")) is not None:
        lines.append(f"Test accuracy: {accuracy:.1%}.")
    return "\n".join([*lines, *estimates(run), _next_step(run)])


def _labelled_by(run: RunFolder) -> list[str]:
    counts = Counter(
        filter(None, (run.people.name_of(run.log.latest[id]) for id in run.log.labels))
    )
    shown = (f"{name} {count}" for name, count in counts.most_common(MAX_CLASSES))
    return [f"Labelled by: {', '.join(shown)}."] if counts else []


def _unlabelled_classes(run: RunFolder) -> list[str]:
    labels = set(run.labels_for("train").values())
    known = {name for label in labels for name in run.class_list.of(label)}
    if not labels or not (lacking := [name for name in run.classes if name not in known]):
        return []
    more = f", and {len(lacking) - MAX_CLASSES} more" if len(lacking) > MAX_CLASSES else ""
    return [f"No training label yet: {', '.join(lacking[:MAX_CLASSES])}{more}."]


def _zero_shot(run: RunFolder) -> list[str]:
    if not run.config.zero_shot:
        return []
    if "names_gain" not in (found := run.figures):
        return ["No round has tested the class names yet."]
    weight = found["trust_names"]
    if weight >= MIN_NAME_WEIGHT and found["names_gain"] >= MIN_NAME_GAIN:
        return [f"The class names help: the labels give them a weight of {weight:.2f}."]
    return ["The class names add little so far. data.descriptions can give better words."]


def _layers(run: RunFolder) -> list[str]:
    names, found = run.config.layer_names or [], run.figures
    if not (weights := {name: w for name in names if (w := found.get(weight_column(name)))}):
        return []
    shown = (
        f"{name} {weights[name]:.0%}" for name in sorted(weights, key=weights.__getitem__)[::-1]
    )
    poses = " It also learns from flipped and turned images." if found.get("trust_poses") else ""
    return [f"The model relies on the trunk's {', '.join(shown)}.{poses}"]


def _finish(run: RunFolder) -> list[str]:
    if not (run.finishing and run.finish):
        return []
    goal, bought = run.finish, len(run.labels_for("finish"))
    return [
        f"Finish: within an error of {100 * goal['error']:g}%, into {goal['out']}. Its last "
        f"{bought:,} labels are trained on if you raise loop.budget."
    ]


def _next_step(run: RunFolder) -> str:
    folder, query = shlex.quote(str(run.root)), run.open_query()
    again = f"the `deepal {run.config.choices.command}` command"
    again = "the `deepal finish` command" if run.finishing else again
    waiting = len(run.unanswered(query)) if query else 0
    if waiting and run.config.choices.labeler == "files":
        return (
            f"Waiting for {waiting} labels. Run `deepal label {folder}`, or fill in "
            f"{run.round_folder(run.round) / 'query.csv'} and repeat {again}."
        )
    if waiting:
        return f"Waiting for {waiting} labels. Repeat {again} to fetch them."
    if query is None and (reason := run.stopped):
        lines = [
            f"Done. {reason}",
            f"Next: `deepal predict {folder} PATH --out FILE.csv` or "
            f"`deepal export {folder} --out DIR`.",
        ]
        if run.finishing:
            return "\n".join(lines)
        if run.config.strategy and run.open_items:
            lines.append(f"`deepal finish {folder} --error 0.03 --out DIR` labels the whole pool.")
        if len(run.log.labels) + run.config.loop.check >= run.config.loop.budget:
            lines.append("A higher loop.budget goes on.")
        elif any(run.config.stop.plain().values()):
            lines.append("Other stop settings, with accept_changes=true, go on.")
        return "\n".join(lines)
    return f"Unfinished. Unless it is still running, repeat {again}."
