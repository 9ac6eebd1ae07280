"""From a folder of runs to its report."""

from collections import Counter
from pathlib import Path

from deepal.config.trust import record, refusal, untrusted
from deepal.errors import UserError
from deepal.reporting.comparison import compare
from deepal.reporting.document import document
from deepal.reporting.plots import save_plots
from deepal.reporting.runs import read_runs
from deepal.reporting.summary import write_summary
from deepal.runtime import atomic


def build_report(root: Path, target: float | None = None, trust: bool = False) -> str:
    """Write report.html, summary.csv and report-plots/ in `root`. Returns what to tell the user."""
    if target is not None and not 0 < target <= 1:
        raise UserError(f"--target is {target:g}. Give a fraction, such as 0.9 for 90%.")
    runs, remarks = read_runs(root)
    plugins = {plugin for run in runs for plugin in run.folder.plugins()}
    if trust:
        record(plugins)
    comparisons = compare(runs, target)
    groups = [group for comparison in comparisons for group in comparison.groups]
    remarks += [remark for group in groups for remark in group.remarks()]
    remarks.sort(key=lambda remark: remark.name)

    write_summary(root / "summary.csv", comparisons)
    (root / "report-plots").mkdir(exist_ok=True)
    parts = {each: save_plots(each, root / "report-plots") for each in comparisons}
    atomic.write_text(root / "report.html", document(root.resolve().name, parts, remarks))

    lines = [f"Groups: {len(groups)}. Finished runs: {sum(len(g.finished) for g in groups)}."]
    if states := Counter(remark.state for remark in remarks):
        counts = ", ".join(f"{state} ({count})" for state, count in states.items())
        lines.append(f"Runs that need a look: {counts}.")
    if refused := untrusted(plugins):
        lines.append(f"Thumbnails may be missing. {refusal(root, refused)}")
    return "\n".join([*lines, f"Wrote {root / 'report.html'} and {root / 'summary.csv'}."])
