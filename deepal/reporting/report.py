"""From a folder of runs to report.html, whose text is in templates/, and its tables."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from deepal.config.trust import record, refusal, untrusted
from deepal.errors import MOST_SHOWN, UserError, suggest
from deepal.reporting import stats
from deepal.reporting.comparison import Comparison, GroupResult, area_gains, compare
from deepal.reporting.latex import latex_tables
from deepal.reporting.plots import save_overview, save_plots
from deepal.reporting.ranks import Standings, standings, unranked
from deepal.reporting.runs import BASELINE, Group, read_runs
from deepal.reporting.stats import Estimate
from deepal.reporting.thumbnails import RoundThumbnails, round_thumbnails
from deepal.runtime import atomic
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
CURVE_COLUMNS = "data", "group", "strategy", "seed", "finished", "measure", "labels", "accuracy"
RANK_COLUMNS = "group", "mean_rank", "protocol", "data_sets", "friedman_p"
PAIR_COLUMNS = "group", "against", "protocol", "area_gain", "holm_p"


def build_report(
    root: Path, target: float | None = None, trust: bool = False, baseline: str | None = None
) -> str:
    """Write report.html, the tables and report-plots/ in `root`. Returns what to tell the user."""
    if target is not None and not 0 < target <= 1:
        raise UserError(f"--target is {target:g}. Give a fraction, such as 0.9 for 90%.")
    runs, remarks = read_runs(root)
    plugins = {plugin for run in runs for plugin in run.folder.plugins()}
    if trust:
        record(plugins)
    comparisons = compare(runs, target, baseline or BASELINE)
    groups = [group for comparison in comparisons for group in comparison.groups]
    names = sorted({name for group in groups for name in (group.strategy, group.name)})
    if baseline and baseline not in names:
        raise UserError(
            f'--baseline is "{baseline}", which is no group. {suggest(baseline, names)}'
        )
    remarks += [remark for group in groups for remark in group.remarks()]
    remarks.sort(key=lambda remark: remark.name)

    write_summary(root / "summary.csv", comparisons)
    write_csv(root / "curves.csv", CURVE_COLUMNS, _curve_rows(comparisons))
    write_csv(root / "ranks.csv", RANK_COLUMNS, _rank_rows(ranked := standings(comparisons)))
    write_csv(root / "pairs.csv", PAIR_COLUMNS, _pair_rows(ranked))
    atomic.write_text(root / "table.tex", latex_tables(ranked))
    (root / "report-plots").mkdir(exist_ok=True)
    parts = {each: save_plots(each, root / "report-plots") for each in comparisons}
    pages = templates()
    pages.globals |= {"stats": stats, "seconds": _seconds, "thumbnails": _thumbnails}
    pages.globals |= {"area_gains": area_gains}
    overview = save_overview(comparisons, root / "report-plots")
    page = pages.get_template("report.html")
    html = page.render(
        title=root.resolve().name, parts=parts, remarks=remarks, ranked=ranked, overview=overview
    )
    atomic.write_text(root / "report.html", html)

    lines = [f"Groups: {len(groups)}. Finished runs: {sum(len(g.finished) for g in groups)}."]
    if states := Counter(remark.state for remark in remarks):
        counts = ", ".join(f"{state} ({count})" for state, count in states.items())
        lines.append(f"Runs that need a look: {counts}.")
    if left := unranked(comparisons, ranked):
        shown = "; ".join(left[:MOST_SHOWN]) + "; and others" * (len(left) > MOST_SHOWN)
        lines.append(f"Not ranked, as a data set or a rival under that budget is lacking: {shown}.")
    if refused := untrusted(plugins):
        lines.append(f"Thumbnails may be missing. {refusal(root, refused)}")
    return "\n".join([*lines, f"Wrote {root / 'report.html'}, with summary.csv and other tables."])


def templates() -> Environment:
    loader = PackageLoader("deepal.reporting")
    pages = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    pages.filters["base64"] = lambda png: b64encode(png).decode()
    pages.filters["number"] = lambda value, spec: format(value, spec).replace("-", "−")
    return pages


def _seconds(group: Group) -> list[float]:
    """Return the median seconds of selecting and of training. A first round is much slower."""
    rounds = [pair for run in group.finished for pair in run.seconds]
    return np.median(rounds, axis=0).tolist() if rounds else []


def _thumbnails(groups: list[Group]) -> list[RoundThumbnails] | str:
    """Return the groups' thumbnails, or the reason why there are none."""
    try:
        return round_thumbnails(groups)
    except (UserError, OSError) as error:
        return str(error)


def write_summary(path: Path, comparisons: Sequence[Comparison]) -> None:
    """The file holds no timing and no folder, so that equal results give equal bytes."""
    rows = (_row(comparison, result) for comparison in comparisons for result in comparison.results)
    write_csv(path, COLUMNS, ([row[column] for column in COLUMNS] for row in rows))


def _row(comparison: Comparison, result: GroupResult) -> dict[str, object]:
    group, own = result.group, result.own
    first, last = map(int, result.span) if result.span else (None, None)
    return {
        "data": comparison.name,
        "group": group.name,
        "strategy": group.strategy,
        "seeds": len(group.finished),
        "unfinished": len(group.unfinished),
        "measure": group.runs[0].measure,
        "labels": own.labels,
        **_estimate_columns("accuracy", own.accuracy),
        "area_from": first,
        "area_to": last,
        **_estimate_columns("area", result.area),
        "target": result.target,
        "labels_needed": result.needed,
        "saving": result.saving,
        "baseline": result.baseline and result.baseline.group.name,
        "pairs": result.area_gain and result.area_gain.n,
        **_estimate_columns("area_gain", result.area_gain),
        **_estimate_columns("accuracy_gain", result.accuracy_gain),
        "verdict": result.verdict,
        "balance": own.balance and own.balance.mean,
    }


def _curve_rows(comparisons: Sequence[Comparison]) -> Iterator[tuple[object, ...]]:
    for name, group in ((each.name, group) for each in comparisons for group in each.groups):
        for run in group.runs:
            about = name, group.name, group.strategy, run.seed, int(run.finished), run.measure
            points = zip(run.curve.labels, run.curve.accuracy, strict=True) if run.curve else ()
            yield from ((*about, int(labels), float(value)) for labels, value in points)


def _rank_rows(ranked: Sequence[Standings]) -> Iterator[tuple[object, ...]]:
    for each in ranked:
        shared = each.protocol, len(each.results), each.friedman_p
        yield from ((name, rank, *shared) for name, rank in each.mean_ranks.items())


def _pair_rows(ranked: Sequence[Standings]) -> Iterator[tuple[object, ...]]:
    for each in ranked:
        yield from ((*pair, each.protocol, *found) for pair, found in sorted(each.pairs.items()))


def _estimate_columns(name: str, found: Estimate | None) -> dict[str, float | None]:
    values = (found.mean, found.low, found.high) if found else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
