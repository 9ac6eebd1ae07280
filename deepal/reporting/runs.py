"""Finding the runs under a folder, and sorting them into groups that differ only in seed."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepal.config import presets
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
BASELINE, CEILING = "random", "all labels"
POLICIES = {*presets.POLICIES.values()}
Settings = dict[str, Any]


@dataclass(frozen=True)
class Remark:
    """Something that the reader should know of the run in the folder `name`."""

    name: str
    state: str
    detail: str


class Run:
    """A run with a finished round. Everything is read at once, so that any damage shows here.

    data: a key that is equal for runs on the same data.
    settings: those that can alter the results.
    picks: for each round of training, the class of each id that it added, best first.
    """

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        config = folder.config
        self.seed = config.seed
        self.data = json.dumps([folder.data["fingerprint"], sorted(folder.classes)], sort_keys=True)
        self.settings = _settings(config.plain())
        self.data_name, self.strategy = config.data_name, config.choices.policy
        if ratio := config.data.imbalance:
            self.data_name += f" imbalance={ratio:g}"
        self.is_ceiling = (
            config.loop.initial >= folder.items and folder.round <= 1 and not config.stream
        )
        if self.is_ceiling:  # No strategy has a say in it.
            kept = (key for key in self.settings if _section(key) not in (*POLICIES, "loop"))
            self.settings = {key: self.settings[key] for key in kept} | {"strategy": CEILING}
            self.strategy = CEILING
        self.finished = bool(folder.stopped) and folder.open_query() is None
        self.changes = [line for change in folder.changes for line in change["changed"]]

        pairs = zip(folder.history, folder.measured, strict=True)
        rounds = [row for logged, row in pairs if is_training(logged)]
        self.seconds = [(float(row["select_s"]), float(row["train_s"])) for row in rounds]
        labels = folder.labels_for("train")
        self.picks = [
            {id: labels[id] for id in folder.asked(row["round"]) if id in labels} for row in rounds
        ]
        self.measure = next((m for m in MEASURES if any(r.get(m) is not None for r in rounds)), "")
        self.missing = _missing_figure(folder, self.measure)
        self.finished &= not self.missing
        if self.measure == "teacher_agreement":  # Not to be compared with accuracies.
            self.data, self.data_name = f"{self.data} taught", f"{self.data_name}-teacher"
        # A round whose items were all skipped repeats a count. The later round counts.
        points = {r["labels"]: r[self.measure] for r in rounds if r.get(self.measure) is not None}
        columns = np.array(sorted(points.items()), float).T
        if not np.isfinite(columns).all():
            raise ValueError("metrics.csv holds something that is not a number")
        self.curve = Curve(*columns) if points else None


def _missing_figure(folder: RunFolder, measure: str) -> str:
    """Return why the run's last figure cannot count, or an empty string if it can."""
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
    """Flatten a config to the command line's names, such as `strategy` and `strategy.members`."""
    named = {key.removeprefix("choices."): value for key, value in flatten(config)}
    named["model.digest"] = named.pop("pretrained_digest", None)
    if other := named.get("strategy.run"):  # Each seed replays a run of its own.
        named["strategy.run"] = re.sub(
            rf"(?<![\d.]){config['seed']}(?![\d.])", "N", Path(other).name, count=1
        )
    return {
        key: value for key, value in named.items() if value is not None and _affects_results(key)
    }


def _affects_results(key: str) -> bool:
    # A resume may change these, but runs that differ in them are different experiments.
    if key in ("loop.budget", "data.labels", "train.final") or key.partition(".")[0] == "labeler":
        return True
    # `model.layers` says whether there are inner layers, and says it in a word.
    return key not in ("seed", "layer_names", "layer_widths") and not is_free(key)


@dataclass(eq=False)
class Group:
    """runs: one for each seed, in order of seed. repeats: further runs with one of those seeds.

    varied: the settings that tell it from the other groups on its data.
    """

    name: str
    runs: list[Run]
    repeats: list[Run]
    varied: frozenset[str]

    @property
    def strategy(self) -> str:
        return self.runs[0].strategy

    @property
    def is_ceiling(self) -> bool:
        return self.runs[0].is_ceiling

    def values_of(self, keys: Iterable[str]) -> list[str]:
        """Those of these settings that it has, as on the command line."""
        own = self.runs[0].settings
        return [f"{key}={_shown(own[key])}" for key in sorted(keys) if key in own]

    @property
    def conditions(self) -> Settings:
        """All the settings but the strategy's."""
        settings = self.runs[0].settings
        others = {key: value for key, value in settings.items() if _section(key) not in POLICIES}
        return others | dict.fromkeys(POLICIES & settings.keys())

    @property
    def finished(self) -> list[Run]:
        """The runs that count in the statistics. An unfinished one would lower the figures."""
        return [run for run in self.runs if run.finished]

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]

    @property
    def curves(self) -> dict[int, Curve]:
        return {run.seed: run.curve for run in self.finished if run.curve}

    def remarks(self) -> Iterator[Remark]:
        for run in self.unfinished:
            progress = f"{len(run.folder.log.labels)} of {run.settings.get('loop.budget')} labels"
            progress += f" and {run.missing}" if run.missing else ""
            yield Remark(run.name, "unfinished", f"It has {progress}, and counts in no statistic.")
        for run in () if self.is_ceiling else self.repeats:
            yield Remark(run.name, "repeat", f"Seed {run.seed} of {self.name} counts only once.")
        for run in self.finished:
            if run.changes:
                detail = f"It counts under its last settings: {'; '.join(run.changes)}."
                yield Remark(run.name, "changed midway", detail)


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """runs: all on the same data. The baselines come first, and the others in order of name."""
    by_settings = defaultdict(list)
    for run in runs:
        by_settings[json.dumps(run.settings, sort_keys=True, default=str)].append(run)
    all_settings = [members[0].settings for members in by_settings.values()]
    groups = []
    for members, own in zip(by_settings.values(), all_settings, strict=True):
        peers = [x for x in all_settings if (x.get("strategy") == CEILING) == members[0].is_ceiling]
        groups.append(_group(_name(own, peers), members, _differing(own, peers)))
    return sorted(
        groups, key=lambda group: (group.is_ceiling, group.strategy != BASELINE, group.name)
    )


def baseline_of(group: Group, groups: Sequence[Group], name: str) -> Group | None:
    """The group of the strategy `name` under the same conditions, or else the group of that name.

    It may be `group` itself.
    """
    alike = [g for g in groups if g.strategy == name and g.conditions == group.conditions]
    return next((g for g in (*alike, *groups) if g in alike or g.name == name), None)


def _group(name: str, runs: list[Run], varied: frozenset[str]) -> Group:
    """Of several runs with one seed, the one that got furthest counts."""
    by_seed: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (run.seed, not run.finished, -run.folder.round)):
        by_seed.setdefault(run.seed, run)
    return Group(
        name, [*by_seed.values()], [run for run in runs if by_seed[run.seed] is not run], varied
    )


def _name(settings: Settings, all_settings: Sequence[Settings]) -> str:
    """Name a group by its strategy and the settings that differ, except within other choices.

    >>> lone, many = ({"strategy": "margin", "strategy.members": n} for n in (1, 5))
    >>> random = {"strategy": "random"}
    >>> _name(many, [random, many]), _name(many, [random, lone, many])
    ('margin', 'margin strategy.members=5')
    """
    differing = _differing(settings, all_settings)
    differences = (f"{key}={_shown(settings.get(key))}" for key in sorted(differing))
    policy = next(iter(POLICIES & settings.keys()))
    mixed = any(policy not in other for other in all_settings) and policy != "strategy"
    return " ".join([f"{policy}={settings[policy]}" if mixed else settings[policy], *differences])


def _differing(settings: Settings, all_settings: Sequence[Settings]) -> frozenset[str]:
    differing = {
        key
        for other in all_settings
        if POLICIES & other.keys() <= settings.keys()
        for key in settings | other
        if settings.get(key) != other.get(key)
        and ("." not in key or settings.get(_section(key)) == other.get(_section(key)))
    }
    return frozenset(differing - POLICIES)


def _section(key: str) -> str:
    return key.partition(".")[0]


def _shown(value: object) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    )
