"""Changing a run's classes. Each function returns the events of a change, and a message."""

from collections.abc import Sequence
from unicodedata import normalize

from deepal.errors import UserError
from deepal.store.classes import Classes
from deepal.store.events import Answered, ClassesSet, ClassKnown, Event, Stopped
from deepal.store.labels import Line
from deepal.store.state import RunState

ClassChange = tuple[list[Event], str]


def all_changes(
    trial: RunState, added: Sequence[str], renamed: Sequence[Sequence[str]], removed: Sequence[str]
) -> ClassChange:
    """Additions, then renames, then removals. Each is applied to `trial`, for the next to see."""
    commit: list[Event] = []
    said = []

    def take(events: list[Event], words: str) -> None:
        trial.apply(events)
        commit.extend(events)
        said.append(words)

    for name in added:
        take(*adding(trial, name))
    pairs = [(normalize("NFC", old), normalize("NFC", new)) for old, new in renamed]
    for at, (old, new) in enumerate(pairs):
        if new in trial.classes and any(new == later for later, _ in pairs[at + 1 :]):
            raise UserError(
                f'"{old}" would be merged into "{new}" before that is renamed. Rename "{new}" '
                "first. To swap two names, give one a third name meanwhile."
            )
        take(*changing(trial, old, new))
    for name in removed:
        take(*changing(trial, normalize("NFC", name), None))
    return commit, "\n".join(said)


def adding(run: RunState, name: str) -> ClassChange:
    name, before = normalize("NFC", name), run.class_list
    commit: list[Event] = [ClassesSet(before.adding(name).record())]
    commit += [Stopped(None)] * bool(run.finishing)
    said = f'Added "{name}".'
    if before.multilabel and (count := len(run.log.labels)):
        said += f" It is unknown for the {count:,} images so far, until they are asked for again."
    elif (taker := before.now(name)) not in (name, None):
        said += f' The labels that it once had stay "{taker}" until corrected.'
    return commit, said


def changing(run: RunState, old: str, new: str | None) -> ClassChange:
    """Rename or merge `old`, or with no `new` remove it."""
    if new is None and run.config.choices.policy == "search":
        target = str(run.config.policy.option("target"))
        if run.class_list.of_data([target])[target] == old:
            raise UserError(f'"{old}" is what this run searches for. Change strategy.target first.')
    classes = run.class_list.changing(old, new)
    lines = relabelled(run, classes)
    # Labels that were asked for again only for the sake of this class are whole without it.
    whole = (id for id in run.earlier if new is None and run.unknown.get(id) == {old})
    restored = [_restored(run.log.latest[id], run.earlier[id]) for id in whole]
    commit: list[Event] = [ClassesSet(classes.record()), Answered(lines + restored)]
    commit += [Stopped(None)] * bool(run.finishing or (new is None and lines))
    if new is None:
        others = ", with their other classes" if classes.multilabel else ""
        return commit, f'Removed "{old}". Its {len(lines):,} images are asked for again{others}.'
    done = f'Merged "{old}" into' if new in run.classes else f'Renamed "{old}" to'
    return commit, f'{done} "{new}", with its {len(lines):,} labels.'


def restoring(run: RunState, name: str) -> ClassChange:
    """Undo a removal. An image that has been answered since keeps its new answer."""
    if name not in run.before_removal or run.class_list.now(name) is not None:
        raise UserError(f'"{name}" is not a removed class, so there is nothing to restore.')
    classes, log = run.class_list.adding(name), run.log
    lines, unchanged = [], []
    for line in run.before_removal[name]:
        id, label = line["id"], classes.present(line["label"])
        if label and name in classes.of(label) and log.is_awaited(id):
            lines.append(_noted(line, classes) | {"label": label})
        elif label == log.labels.get(id) and id not in run.earlier:
            unchanged.append(id)
    commit: list[Event] = [ClassesSet(classes.record()), Answered(lines)]
    commit += [ClassKnown(name, unchanged)] * classes.multilabel
    commit += [Stopped(None)] * bool(run.finishing)
    return commit, f'Restored "{name}", with its {len(lines):,} labels.'


def relabelled(run: RunState, classes: Classes) -> list[Line]:
    """What the last change of `classes` makes of each label that it touches."""
    old, new = classes.changes[-1]

    def followed(line: Line) -> Line:
        if new is None:
            return _taken_back(run, line, classes)
        names = [new if name == old else name for name in classes.of(line["label"])]
        return _noted(line, classes) | {"label": classes.label(names)}

    touched = (id for id, label in run.log.labels.items() if old in classes.of(label))
    return [followed(run.log.latest[id]) for id in touched]


def asking_again(run: RunState, ids: Sequence[int]) -> list[Event]:
    """For labels that were given before some class existed."""
    return [Answered([_taken_back(run, run.log.latest[id], run.class_list) for id in ids])]


def _taken_back(run: RunState, line: Line, classes: Classes) -> Line:
    return _noted(line, classes) | {"label": None, "status": "undone", "round": run.round}


def _restored(line: Line, label: str) -> Line:
    return {name: value for name, value in line.items() if name != "status"} | {"label": label}


def _noted(line: Line, classes: Classes) -> Line:
    return line | {"change": len(classes.changes), "said": line.get("said", line["label"])}
