"""The groups across data sets: mean ranks, and whether they differ (Demšar, 2006)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from deepal.reporting import stats
from deepal.reporting.comparison import Comparison, GroupResult, area_gains
from deepal.reporting.stats import Floats

PROTOCOL = frozenset(["loop.initial", "loop.batch", "loop.budget"])


@dataclass
class Standings:
    """The groups that ran under one protocol, on each of the data sets.

    protocol: the budget and the batches, where a data set has several. results: by data set, and
    then by the rest of a group's name. Each data set has the same groups.
    """

    protocol: str
    results: dict[str, dict[str, GroupResult]]

    @cached_property
    def names(self) -> list[str]:
        return sorted(next(iter(self.results.values())))

    @cached_property
    def gains(self) -> Floats:
        """[data sets, groups, groups]: a row's mean lead in area, over the range of that pair."""

        def lead(ours: GroupResult, theirs: GroupResult) -> float:
            found = area_gains(ours.group, theirs.group)
            return float(found.mean()) if len(found) else 0

        rows = [[groups[name] for name in self.names] for groups in self.results.values()]
        leads = np.array([[[lead(a, b) for b in row] for a in row] for row in rows], float)
        return np.where(np.abs(leads) > stats.ROUNDING, leads, 0)

    @cached_property
    def ranks(self) -> Floats:
        """[data sets, groups]: one, and one more for each group that leads. A tie counts half."""
        return (len(self.names) + 1 - np.sign(self.gains).sum(2)) / 2

    @cached_property
    def mean_ranks(self) -> dict[str, float]:
        """The best first."""
        pairs = zip(self.names, self.ranks.mean(0).tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: pair[1]))

    @cached_property
    def friedman_p(self) -> float | None:
        return stats.friedman(self.ranks) if len(self.results) > 1 else None

    @cached_property
    def pairs(self) -> dict[tuple[str, str], tuple[float, float]]:
        """For each pair in either order: the first one's mean lead, and Holm's corrected p."""
        places = [*combinations(range(len(self.names)), 2)] if len(self.results) > 1 else []
        corrected = stats.holm([stats.signed_rank(self.gains[:, a, b]) for a, b in places])
        return {
            (self.names[a], self.names[b]): (float(self.gains[:, a, b].mean()), float(p))
            for pair, p in zip(places, corrected, strict=True)
            for a, b in (pair, pair[::-1])
        }

    @property
    def fewest_data_sets(self) -> int:
        """That a pair needs for a corrected p under 5%, even if one group leads on all."""
        pairs = len(self.names) * (len(self.names) - 1) / 2
        return int(np.log2(2 * pairs / (1 - stats.CONFIDENCE))) + 1


def panels(comparisons: Sequence[Comparison]) -> dict[str, dict[str, dict[str, GroupResult]]]:
    """The results that have a curve, by protocol, data set, and the rest of the group's name.

    Those names are the same on every data set: they hold each setting that varies on any.
    """
    varied = {key for each in comparisons for group in each.groups for key in group.varied}
    found: dict[str, dict[str, dict[str, GroupResult]]] = defaultdict(lambda: defaultdict(dict))
    for comparison in comparisons:
        for result in comparison.results:
            if result.own.curve and not result.group.is_ceiling:
                group = result.group
                protocol = " ".join(group.values_of(varied & PROTOCOL))
                name = " ".join([group.strategy, *group.values_of(varied - PROTOCOL)])
                found[protocol][comparison.name][name] = result
    return dict(sorted(found.items(), key=lambda pair: (len(pair[0]), pair[0])))


def standings(comparisons: Sequence[Comparison]) -> list[Standings]:
    """Only the groups that every data set of a protocol has are ranked."""
    found = []
    for protocol, by_data in panels(comparisons).items():
        rivals = {data: groups for data, groups in by_data.items() if len(groups) > 1}
        shared = set.intersection(*map(set, rivals.values())) if rivals else set()
        if len(shared) > 1:
            kept = {
                data: {name: groups[name] for name in shared} for data, groups in rivals.items()
            }
            found.append(Standings(protocol, kept))
    return found


def unranked(comparisons: Sequence[Comparison], ranked: Sequence[Standings]) -> list[str]:
    """The groups with a curve that have no rank, each with its data."""
    taken = {x for each in ranked for groups in each.results.values() for x in groups.values()}
    return [
        f"{result.group.name} on {data}"
        for by_data in panels(comparisons).values()
        for data, groups in by_data.items()
        for result in groups.values()
        if result not in taken and len(comparisons) > 1
    ]
