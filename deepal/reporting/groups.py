"""Sorting runs into groups that differ only in seed, and naming each by what sets it apart."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from deepal.config import presets
from deepal.reporting.runs import Remark, Run
from deepal.reporting.stats import Curve

BASELINE = "random"
POLICIES = {*presets.POLICIES.values()}
Settings = dict[str, Any]


@dataclass(eq=False)
class Group:
    """runs: one for each seed, in order of seed. repeats: further runs with one of those seeds."""

    name: str
    runs: list[Run]
    repeats: list[Run]

    @property
    def strategy(self) -> str:
        return self.runs[0].strategy

    @property
    def conditions(self) -> Settings:
        """All the settings but the strategy's."""
        settings = self.runs[0].settings
        others = {key: value for key, value in settings.items() if _section(key) not in POLICIES}
        return others | dict.fromkeys(POLICIES & settings.keys())

    @property
    def finished(self) -> list[Run]:
        """The runs that count. One that is cut short would drag the figures down."""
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
            progress += f" and {run.lacks}" if run.lacks else ""
            yield Remark(run.name, "unfinished", f"It has {progress}, and counts in no statistic.")
        for run in self.repeats:
            yield Remark(run.name, "repeat", f"Seed {run.seed} of {self.name} counts only once.")
        for run in self.finished:
            if run.changes:
                detail = f"It counts under its last settings: {'; '.join(run.changes)}."
                yield Remark(run.name, "changed midway", detail)


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """runs: all on the same data. The baselines come first, and the others in order of name."""
    alike = defaultdict(list)
    for run in runs:
        alike[json.dumps(run.settings, sort_keys=True, default=str)].append(run)
    everyone = [members[0].settings for members in alike.values()]
    groups = [_group(_name(members[0].settings, everyone), members) for members in alike.values()]
    return sorted(groups, key=lambda group: (group.strategy != BASELINE, group.name))


def baseline_of(group: Group, groups: Sequence[Group]) -> Group | None:
    """The group that picks at random under the same conditions. It may be `group` itself."""
    matches = (g for g in groups if g.strategy == BASELINE and g.conditions == group.conditions)
    return next(matches, None)


def _group(name: str, runs: list[Run]) -> Group:
    """Of several runs with one seed, the one that got furthest stands for it."""
    by_seed: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (run.seed, not run.finished, -run.folder.round)):
        by_seed.setdefault(run.seed, run)
    return Group(name, [*by_seed.values()], [run for run in runs if by_seed[run.seed] is not run])


def _name(settings: Settings, everyone: Sequence[Settings]) -> str:
    """The strategy, and each setting that differs. Another choice explains the keys inside it.

    >>> lone, many = ({"strategy": "margin", "strategy.members": n} for n in (1, 5))
    >>> random = {"strategy": "random"}
    >>> _name(many, [random, many]), _name(many, [random, lone, many])
    ('margin', 'margin strategy.members=5')
    """
    differing = {
        key
        for other in everyone
        if POLICIES & other.keys() <= settings.keys()
        for key in settings | other
        if settings.get(key) != other.get(key)
        and ("." not in key or settings.get(_section(key)) == other.get(_section(key)))
    }
    apart = (f"{key}={_shown(settings.get(key))}" for key in sorted(differing - POLICIES))
    policy = next(iter(POLICIES & settings.keys()))
    mixed = any(policy not in other for other in everyone) and policy != "strategy"
    return " ".join([f"{policy}={settings[policy]}" if mixed else settings[policy], *apart])


def _section(key: str) -> str:
    return key.partition(".")[0]


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
