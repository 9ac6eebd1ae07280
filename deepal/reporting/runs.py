"""Finding the runs under a folder, and reading what a report needs of each."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepal.config.presets import flatten
from deepal.errors import UserError
from deepal.reporting.stats import Curve
from deepal.store import RunFolder
from deepal.store.changes import is_free
from deepal.store.figures import is_training
from deepal.store.migrate import is_backup
from deepal.store.views import LABELS, MANIFEST

JOB_LOG = "job.log"
LOG_LINES = 6
MEASURES = ("teacher_agreement", "mean_ap", "accuracy", "audit_mean_ap", "audit_accuracy")


@dataclass(frozen=True)
class Remark:
    """Something that the reader should know of the run in the folder `name`."""

    name: str
    state: str
    detail: str


class Run:
    """A run with a finished round. All is read at once, so that any damage shows here.

    data: equal for runs on the same data. settings: those that can alter the results.
    picks: for each round of training, the class of each id that it added, best first.
    """

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        config = folder.config
        self.seed = config.seed
        self.data = json.dumps([folder.data["fingerprint"], sorted(folder.classes)], sort_keys=True)
        self.settings = _settings(config.plain())
        self.data_name, self.strategy = config.choices.data, config.choices.policy
        self.finished = bool(folder.stopped) and folder.open_query() is None
        self.changes = [line for change in folder.changes for line in change["changed"]]

        pairs = zip(folder.history, folder.measured, strict=True)
        rounds = [row for was, row in pairs if is_training(was)]
        self.seconds = [(float(row["select_s"]), float(row["train_s"])) for row in rounds]
        labels = folder.labels_for("train")
        self.picks = [
            {id: labels[id] for id in folder.asked(row["round"]) if id in labels} for row in rounds
        ]
        self.measure = next((m for m in MEASURES if any(r.get(m) is not None for r in rounds)), "")
        self.lacks = _lacks(folder, self.measure)
        self.finished &= not self.lacks
        if self.measure == "teacher_agreement":  # Not to be compared with accuracies.
            self.data, self.data_name = f"{self.data} taught", f"{self.data_name}-teacher"
        # A round whose items were all skipped repeats a count. The later one stands.
        points = {r["labels"]: r[self.measure] for r in rounds if r.get(self.measure) is not None}
        columns = np.array(sorted(points.items()), float).T
        if not np.isfinite(columns).all():
            raise ValueError("metrics.csv holds something that is not a number")
        self.curve = Curve(*columns) if points else None


def _lacks(folder: RunFolder, measure: str) -> str:
    """Why the run's last figure cannot count, if there is a reason."""
    on_audit = measure.startswith("audit") or (not measure and folder.audit)
    if on_audit and folder.open_audit:
        return f"{folder.open_audit} unanswered items in its audit"
    of_model, of_audit = folder.stale()
    return "a model that is not measured yet" if of_model or (on_audit and of_audit) else ""


def read_runs(root: Path) -> tuple[list[Run], list[Remark]]:
    """The runs at any depth under `root`, and a remark on each one that has nothing to show."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the `out` of a run or of a sweep.")
    found = [_read(path, path.relative_to(root).as_posix()) for path in _run_folders(root)]
    if not found:
        raise UserError(
            f"{root} holds no runs. Give the `out` of a run or of a sweep, such as that of:\n"
            "  deepal run -m strategy=random,margin seed=0,1,2 out=runs/compare"
        )
    return [x for x in found if isinstance(x, Run)], [x for x in found if isinstance(x, Remark)]


def _run_folders(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        path = Path(folder)
        if path.resolve() in seen:  # A link back to a parent would never end.
            children.clear()
            continue
        seen.add(path.resolve())
        children.sort()
        if {MANIFEST, LABELS, JOB_LOG}.intersection(files):
            children[:] = [name for name in children if not is_backup(path / name)]
            yield path


def _read(path: Path, name: str) -> Run | Remark:
    try:
        if not any((path / file).exists() for file in (MANIFEST, LABELS)):
            return Remark(name, "no finished round", _end_of_log(path))
        folder = RunFolder(path)
        if not folder.history:
            return Remark(name, "no finished round", _end_of_log(path))
        return Run(folder, name)
    except (UserError, OSError) as error:
        return Remark(name, "damaged", str(error))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Remark(name, "damaged", f"Its files are not as deepal wrote them: {error!r}")


def _end_of_log(path: Path) -> str:
    log = path / JOB_LOG
    text = log.read_text(encoding="utf-8", errors="replace") if log.is_file() else ""
    lines = text.strip().splitlines()[-LOG_LINES:]
    return "\n".join(lines) or "It was stopped, is still running, or waits for labels."


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """By the names of the command line: `strategy` is the choice, `strategy.members` its own."""
    named = {key.removeprefix("choices."): value for key, value in flatten(config)}
    named["model.digest"] = named.pop("pretrained_digest", None)
    return {key: value for key, value in named.items() if value is not None and _matters(key)}


def _matters(key: str) -> bool:
    # A resume may change these, but runs that differ in them are different experiments.
    if key in ("loop.budget", "data.labels", "train.final") or key.partition(".")[0] == "labeler":
        return True
    return key != "seed" and not is_free(key)
