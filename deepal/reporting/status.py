"""Where a run stands, in a few lines."""

import shlex
from collections import Counter

from deepal.reporting.rounds import estimates
from deepal.store import RunFolder

MOST_CLASSES = 20
HELPFUL, TELLING_GAIN = 0.1, 3  # The names must make the labels 20 times as probable.


def describe(run: RunFolder) -> str:
    choices, labels, budget = run.config.choices, run.log.labels, run.config.loop.budget
    picks_by = run.config.choices.picks_by
    counts = run.class_counts()
    shown = [f"{name} {count}" for name, count in counts.most_common(MOST_CLASSES)]
    if len(counts) > MOST_CLASSES:
        shown.append(f"and {len(counts) - MOST_CLASSES} more classes")
    lines = [
        f"{run.root}: {run.data['items']:,} items, {choices.model}, {picks_by}.",
        f"{len(labels)} of {budget} labels, {len(run.history)} rounds finished.",
        f"Classes: {', '.join(shown)}.",
    ]
    lines += [*_people(run), *_lacking(run), *_names(run), *_finish(run)]
    unused = Counter(run.left_out.values()) + Counter(skipped=len(run.log.settled) - len(labels))
    if unused:
        lines.append(f"Left out: {', '.join(f'{count} {why}' for why, count in unused.items())}.")
    if "mean_ap" in (found := run.figures):
        lines.append(
            f"Test set: mean AP {found['mean_ap']:.3f}, F1 {found['f1']:.3f}, "
            f"{found['accuracy']:.1%} of the images wholly right."
        )
    elif (accuracy := found.get("accuracy")) is not None:
        lines.append(f"Test accuracy: {accuracy:.1%}.")
    return "\n".join([*lines, *estimates(run), _next_step(run)])


def _people(run: RunFolder) -> list[str]:
    counts = Counter(filter(None, (run.log.latest[id].get("by") for id in run.log.labels)))
    shown = (f"{name} {count}" for name, count in counts.most_common(MOST_CLASSES))
    return [f"Labelled by: {', '.join(shown)}."] if counts else []


def _lacking(run: RunFolder) -> list[str]:
    labels = set(run.labels_for("train").values())
    known = {name for label in labels for name in run.class_list.of(label)}
    if not labels or not (lacking := [name for name in run.classes if name not in known]):
        return []
    more = f", and {len(lacking) - MOST_CLASSES} more" if len(lacking) > MOST_CLASSES else ""
    return [f"No training label yet: {', '.join(lacking[:MOST_CLASSES])}{more}."]


def _names(run: RunFolder) -> list[str]:
    if not run.config.zero_shot:
        return []
    if "names_gain" not in (found := run.figures):
        return ["No round has tested the class names yet."]
    if (weight := found["trust_names"]) >= HELPFUL and found["names_gain"] >= TELLING_GAIN:
        return [f"The class names help: the labels give them a weight of {weight:.2f}."]
    return ["The class names add little so far. data.descriptions can give better words."]


def _finish(run: RunFolder) -> list[str]:
    if not (run.finishing and run.finish):
        return []
    goal, bought = run.finish, len(run.labels_for("finish"))
    return [
        f"Finish: within an error of {100 * goal['error']:g}%, into {goal['out']}. Its {bought:,} "
        f"labels are trained on if you raise loop.budget."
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
