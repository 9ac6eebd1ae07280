"""summary.csv. It holds no timing and no folder, so equal results give equal bytes."""

from collections.abc import Sequence
from pathlib import Path

from deepal.reporting.comparison import Comparison, GroupResult
from deepal.reporting.stats import Estimate
from deepal.store.tables import write_csv

COLUMNS = (
    *("data", "group", "strategy", "seeds", "unfinished", "measure"),
    *("labels", "accuracy", "accuracy_low", "accuracy_high"),
    *("area_from", "area_to", "area", "area_low", "area_high"),
    *("target", "labels_needed", "saving"),
    *("baseline", "pairs", "area_gain", "area_gain_low", "area_gain_high"),
    *("accuracy_gain", "accuracy_gain_low", "accuracy_gain_high", "verdict"),
    "balance",
)


def write_summary(path: Path, comparisons: Sequence[Comparison]) -> None:
    rows = (_row(comparison, result) for comparison in comparisons for result in comparison.results)
    write_csv(path, COLUMNS, ([row[column] for column in COLUMNS] for row in rows))


def _row(comparison: Comparison, result: GroupResult) -> dict[str, object]:
    group, own = result.group, result.own
    first, last = map(int, comparison.span) if comparison.span and own.area else (None, None)
    return {
        "data": comparison.name,
        "group": group.name,
        "strategy": group.strategy,
        "seeds": len(group.finished),
        "unfinished": len(group.unfinished),
        "measure": group.runs[0].measure,
        "labels": own.labels,
        **_columns("accuracy", own.accuracy),
        "area_from": first,
        "area_to": last,
        **_columns("area", own.area),
        "target": result.target,
        "labels_needed": result.needed,
        "saving": result.saving,
        "baseline": result.baseline and result.baseline.group.name,
        "pairs": result.area_gain and result.area_gain.n,
        **_columns("area_gain", result.area_gain),
        **_columns("accuracy_gain", result.accuracy_gain),
        "verdict": result.verdict,
        "balance": own.balance and own.balance.mean,
    }


def _columns(name: str, found: Estimate | None) -> dict[str, float | None]:
    values = (found.mean, found.low, found.high) if found else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
