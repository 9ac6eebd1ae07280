"""The groups on one data set, and the figures that compare them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from deepal.reporting import stats
from deepal.reporting.runs import BASELINE, Group, Run, baseline_of, group_runs
from deepal.reporting.stats import Estimate, Floats

LabelRange = tuple[float, float]


class Comparison:
    """baseline: the name of the strategy, or of the group, that the others are set against."""

    def __init__(self, name: str, runs: Sequence[Run], target: float | None, baseline: str) -> None:
        self.name, self.target, self.baseline = name, target, baseline
        self.classes = runs[0].folder.classes
        self.measure = next((run.measure for run in runs if run.measure), "")
        self.quantity = "mean AP" if self.measure.endswith("mean_ap") else "accuracy"
        self.groups = groups = group_runs(runs)
        scores = {group: Scores(group, self.classes) for group in groups}
        self.results = []
        for group in groups:
            usual = baseline_of(group, groups, baseline)
            theirs = scores[usual] if usual else None
            self.results.append(GroupResult(scores[group], theirs, target))

    @property
    def trained(self) -> list[str]:
        """What trained, in words."""
        return sorted({group.runs[0].folder.config.what_trains for group in self.groups})


def shared_span(*groups: Group) -> LabelRange | None:
    """The range of labels that all their finished runs cover. A ceiling has none."""
    if any(group.is_ceiling or not group.curves for group in groups):
        return None
    grid = stats.shared_grid([curve for group in groups for curve in group.curves.values()])
    return (float(grid[0]), float(grid[-1])) if len(grid) else None


def areas(group: Group, span: LabelRange | None) -> dict[int, float]:
    return {seed: stats.area(curve, *span) for seed, curve in group.curves.items() if span}


def area_gains(ours: Group, theirs: Group) -> Floats:
    """By seed, over the range of this pair."""
    span = shared_span(ours, theirs)
    return stats.differences(areas(ours, span), areas(theirs, span))


class Scores:
    """What one group's finished runs show on their own.

    curve: the mean curve. accuracy: at its end. area: over all of it.
    picks: [seeds, classes], the counts of picks.
    """

    def __init__(self, group: Group, classes: list[str]) -> None:
        self.group, curves = group, group.curves
        self.curve = stats.mean_curve([*curves.values()])
        self.labels = int(self.curve.labels[-1]) if self.curve else None
        self.accuracy = stats.estimate_share(
            [c.at(self.labels) for c in curves.values() if self.labels]
        )
        self.area = stats.estimate_share([*areas(group, shared_span(group)).values()])
        self.picks = [c for run in group.finished if (c := _class_counts(run, classes)).any()]
        self.balance = stats.estimate_share([stats.balance(counts) for counts in self.picks])

    def needs(self, target: float | None) -> float | None:
        """Return the labels that the mean curve needs, so that seeds that fail count too."""
        if self.curve is None or target is None:
            return None
        return stats.labels_needed(self.curve, target)

    def starts_above(self, target: float) -> bool:
        """Whether the first round reaches `target`, so that fewer labels might have done."""
        return self.curve is not None and self.needs(target) == float(self.curve.labels[0])


class GroupResult:
    """A group's scores, set against those of its baseline.

    span: the range of labels that the two share, or else the group's own. area: over that.
    """

    def __init__(self, own: Scores, usual: Scores | None, target: float | None) -> None:
        self.own, self.group = own, own.group
        if target is None and usual and usual.accuracy:
            target = usual.accuracy.mean
        self.target = None if self.group.is_ceiling else target
        self.needed = own.needs(self.target)
        self.baseline = None if usual is own or self.group.is_ceiling else usual
        self.area_gain: Estimate | None = None
        self.accuracy_gain: Estimate | None = None
        span = self.baseline and shared_span(self.group, self.baseline.group)
        if self.baseline and span:
            pair = self.group, self.baseline.group
            ends = ({seed: float(c.at(span[1])) for seed, c in x.curves.items()} for x in pair)
            self.area_gain = stats.estimate(area_gains(*pair))
            self.accuracy_gain = stats.estimate(stats.differences(*ends))
        self.span = span or shared_span(self.group)
        self.area = stats.estimate_share([*areas(self.group, self.span).values()])

    @property
    def saving(self) -> float | None:
        """The share of the baseline's labels that the group saves, if both counts are known."""
        if self.baseline is None or self.target is None or self.needed is None:
            return None
        usual = self.baseline.needs(self.target)
        if not usual or any(s.starts_above(self.target) for s in (self.own, self.baseline)):
            return None
        return 1 - self.needed / usual

    @property
    def verdict(self) -> str:
        if self.area_gain is None:
            return ""
        if self.area_gain.n < stats.FEWEST_SEEDS:
            return "too few seeds to tell"
        return {1: "better", 0: "no clear difference", -1: "worse"}[self.area_gain.sign]


def compare(
    runs: Sequence[Run], target: float | None = None, baseline: str = BASELINE
) -> list[Comparison]:
    """One comparison for each data set. Those that share a name get a digest after it."""
    by_data = defaultdict(list)
    for run in runs:
        by_data[run.data].append(run)
    names = {data: min(run.data_name for run in members) for data, members in by_data.items()}
    uses = Counter(names.values())
    comparisons = []
    for data, name in names.items():
        digest = f"-{hashlib.sha256(data.encode()).hexdigest()[:8]}" if uses[name] > 1 else ""
        comparisons.append(Comparison(name + digest, by_data[data], target, baseline))
    return sorted(comparisons, key=lambda comparison: comparison.name)


def _class_counts(run: Run, classes: list[str]) -> Floats:
    """Count each class's picks. The first round precedes training, so it counts only alone."""
    labels = (label for picks in run.picks[1:] or run.picks for label in picks.values())
    counts = Counter(name for label in labels for name in run.folder.class_list.of(label))
    return np.array([counts[name] for name in classes], float)
