"""Changing a run's classes. The manifest takes the change, and then the labels follow it."""

import json
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store.classes import Classes
from deepal.store.folder import RunFolder
from deepal.store.labels import Line
from deepal.store.lock import locked


def change_classes(
    root: Path, added: Sequence[str], renamed: Sequence[Sequence[str]], removed: Sequence[str]
) -> list[str]:
    """All of them, or if one is refused none. Returns what was done, in words."""
    RunFolder(root)  # The lock would make a folder where there is no run.
    added = [normalize("NFC", name) for name in added]
    pairs = [(normalize("NFC", old), normalize("NFC", new)) for old, new in renamed]
    changes = [*pairs, *((normalize("NFC", name), None) for name in removed)]
    with locked(root):
        follow_last_change(run := RunFolder(root))
        trial = run.class_list
        for name in added:
            trial = trial.adding(name)
        for at, (old, new) in enumerate(changes):
            if new in trial.names and any(new == later for later, _ in pairs[at + 1 :]):
                raise UserError(
                    f'"{old}" would be merged into "{new}" before that is renamed. Rename "{new}" '
                    "first. To swap two names, give one a third name meanwhile."
                )
            trial = _changed(run, trial, old, new)
        return [add_class(run, name) for name in added] + [change_class(run, *c) for c in changes]


def add_class(run: RunFolder, name: str) -> str:
    """It can be answered at once. The caller holds the run's lock, as for all that follows."""
    stopped = {"stopped": None} if run.finishing else {}
    update_manifest(run, **(before := run.class_list).adding(name).for_manifest(), **stopped)
    if run.class_list.multilabel and (count := len(run.log.labels)):
        return f'Added "{name}". The {count:,} images so far count as lacking it until corrected.'
    if (taker := before.now(name)) not in (name, None):
        return f'Added "{name}". The labels that it once had stay "{taker}" until corrected.'
    return f'Added "{name}".'


def change_class(run: RunFolder, old: str, new: str | None) -> str:
    """Rename or merge `old`, or with no `new` remove it."""
    merges, entries = new in run.classes, _changed(run, run.class_list, old, new).for_manifest()
    needs_work = run.finishing or (new is None and run.class_counts()[old])
    stopped = None if needs_work else run.manifest.get("stopped")
    update_manifest(run, **entries, stopped=stopped, retrained_before_round=run.round)
    count = follow_last_change(run)
    if new is None:
        others = ", with their other classes" if run.class_list.multilabel else ""
        return f'Removed "{old}". Its {count:,} images are asked for again{others}.'
    done = f'Merged "{old}" into' if merges else f'Renamed "{old}" to'
    return f'{done} "{new}", with its {count:,} labels.'


def _changed(run: RunFolder, classes: Classes, old: str, new: str | None) -> Classes:
    target = str(run.config.policy.option("target"))
    if (
        new is None
        and run.config.choices.policy == "search"
        and classes.of_data([target])[target] == old
    ):
        raise UserError(f'"{old}" is what this run searches for. Change strategy.target first.')
    return classes.changing(old, new)


def follow_last_change(run: RunFolder) -> int:
    """Log what it makes of each label. After a crash halfway, the next start does the rest."""
    classes = run.class_list
    if not classes.changes or classes.changes[-1][0] in classes.names:
        return 0
    old, new = classes.changes[-1]

    def followed(line: Line) -> Line:
        noted = {"change": len(classes.changes), "said": line.get("said", line["label"])}
        if new is None:
            return line | noted | {"label": None, "status": "undone", "round": run.round}
        names = [new if name == old else name for name in classes.of(line["label"])]
        return line | noted | {"label": classes.label(names)}

    touched = [id for id, label in run.log.labels.items() if old in classes.of(label)]
    run.log.append([followed(run.log.latest[id]) for id in touched])
    return len(touched)


def update_manifest(run: RunFolder, **entries: object) -> None:
    manifest = run.manifest | entries
    manifest["format"] = max(manifest["format"], run.manifest["format"])
    if manifest != run.manifest:
        atomic.write_text(run.root / "manifest.json", json.dumps(manifest, indent=2) + "\n")
        run.manifest = manifest
