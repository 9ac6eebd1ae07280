"""How each figure reads in a table of the report."""

from collections.abc import Callable

import numpy as np

from deepal.reporting import stats
from deepal.reporting.comparison import GroupResult, Scores
from deepal.reporting.groups import Group
from deepal.reporting.markup import join, tag
from deepal.reporting.stats import Estimate

NOTHING = "–"
_TINTS = {1: "better", 0: "", -1: "worse"}


def percent(found: Estimate | None) -> str:
    return _with_interval(found, lambda value: f"{value:z.1%}")


def points(found: Estimate | None) -> str:
    return _with_interval(found, lambda value: f"{100 * value:+z.1f}")


def seeds(group: Group) -> str:
    if not group.unfinished:
        return str(len(group.finished))
    mark = tag("span", f"+ {len(group.unfinished)} unfinished", kind="warning")
    return join([str(len(group.finished)), tag("small", mark)])


def needed(result: GroupResult) -> str:
    if result.target is None or result.own.curve is None:
        return NOTHING
    if result.needed is None:
        amount = f"not reached in {result.own.labels}"
    elif result.own.starts_above(result.target):
        amount = f"{result.needed:.0f} or fewer"
    else:
        amount = f"{result.needed:.0f}"
    return join([amount, tag("small", f"for {result.target:.1%}")])


def saving(result: GroupResult) -> str:
    if result.saving is not None:
        clear = result.area_gain and result.area_gain.sign * result.saving > 0
        share = f"{result.saving:z.0%}".replace("-", "−")
        return share if clear else join([share, tag("small", "may be chance")])
    if result.needed and result.baseline and result.baseline.curve:
        never = result.baseline.needs(result.target) is None
        return tag("small", "random never gets there" if never else "target too low to tell")
    return NOTHING


def verdict(result: GroupResult) -> str:
    gain = result.area_gain
    return tag("span", result.verdict, kind=_TINTS[gain.sign]) if gain else NOTHING


def wins(ours: Scores, theirs: Scores) -> str:
    gains = stats.differences(ours.areas, theirs.areas)
    if ours is theirs or (gain := stats.estimate(gains)) is None:
        return ""
    won, lost = (gains > stats.ROUNDING).sum(), (gains < -stats.ROUNDING).sum()
    return tag("span", f"{won} : {lost}", kind=_TINTS[gain.sign])


def seconds(group: Group) -> list[str]:
    """Selecting and training. A median, since a first round pays for imports and compiling."""
    rounds = [pair for run in group.finished for pair in run.seconds]
    return [f"{s:.3f} s" for s in np.median(rounds, axis=0)] if rounds else [NOTHING] * 2


def _with_interval(found: Estimate | None, shown: Callable[[float], str]) -> str:
    if found is None:
        return NOTHING
    known = (value for value in (found.mean, found.low, found.high) if value is not None)
    mean, *ends = (shown(value).replace("-", "−") for value in known)
    return join([mean, tag("small", " to ".join(ends) or "one seed")])
