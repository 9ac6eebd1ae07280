"""report.html: one file that needs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from deepal.errors import UserError
from deepal.reporting import cells, stats
from deepal.reporting.comparison import Comparison
from deepal.reporting.markup import Html, image, join, table, tag
from deepal.reporting.runs import Remark
from deepal.reporting.thumbnails import strips

Plots = Mapping[str, bytes]

_HEAD = Html(
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<link rel="icon" href="data:,">'
)
_MEASURES = {
    "accuracy": "Accuracy is measured on the test set.",
    "teacher_agreement": "Accuracy here is the agreement with the teacher, on the test items.",
    "audit_accuracy": "There is no test set, so accuracy is measured on each run's audit.",
    "": "There is no test set and no audit, so accuracy is unknown. loop.audit=100 measures it.",
}


def document(title: str, parts: Mapping[Comparison, Plots], remarks: Sequence[Remark]) -> str:
    style = Html(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    intervals = f"Ranges and bands are {stats.CONFIDENCE:.0%} Student t intervals over seeds."
    blocks = [_HEAD, tag("title", f"deepal report: {title}"), tag("style", style)]
    blocks += [tag("h1", title), _note(f"A deepal report. {intervals}")]
    if remarks:
        blocks += _remarks(remarks)
    for comparison, plots in parts.items():
        blocks.append(tag("h2", f"Data: {comparison.name}"))
        blocks += [*_overview(comparison, plots), *_against_random(comparison, plots)]
        blocks += [*_win_matrix(comparison), *_time(comparison), *_balance(comparison, plots)]
        blocks += _picks(comparison)
    return "\n".join(blocks) + "\n"


def _remarks(remarks: Sequence[Remark]) -> Iterator[Html]:
    yield tag("h2", "Runs that need a look")
    rows = ((r.name, tag("span", r.state, kind="warning"), tag("pre", r.detail)) for r in remarks)
    yield table(("folder", "state", "what is known"), rows, kind="prose")


def _overview(comparison: Comparison, plots: Plots) -> Iterator[Html]:
    yield tag("p", _MEASURES[comparison.measure])
    if not comparison.measure:
        return
    if any(len(group.finished) < stats.FEWEST_SEEDS for group in comparison.groups):
        yield _warning(
            f"A group with fewer than {stats.FEWEST_SEEDS} finished seeds has too few seeds to "
            "tell its effect from chance. Run more, as in seed=0,1,2,3,4."
        )
    if any(group.unfinished for group in comparison.groups):
        yield _warning(
            "Unfinished runs count in no statistic, so groups may rest on different seeds. "
            "Repeat their command to finish them."
        )
    yield image(plots["curves"], "Accuracy against labels")
    header = ("group", "seeds", "labels", "final accuracy", "area", "labels needed", "saving")
    rows = (
        (
            result.group.name,
            cells.seeds(result.group),
            str(result.own.labels or cells.NOTHING),
            cells.percent(result.own.accuracy),
            cells.percent(result.own.area),
            cells.needed(result),
            cells.saving(result),
        )
        for result in comparison.results
    )
    yield table(header, rows)
    yield _note(f"{_about_area(comparison)} {_about_target(comparison)}")


def _about_area(comparison: Comparison) -> str:
    if comparison.span is None:
        return "There are no areas: no range of labels is shared by all finished runs."
    return (
        "The area under the curve is the mean accuracy from {:.0f} to {:.0f} labels, "
        "the range that all finished runs share.".format(*comparison.span)
    )


def _about_target(comparison: Comparison) -> str:
    if all(result.target is None for result in comparison.results):
        return "For the labels needed, give --target or finish a run with strategy=random."
    target = "the target" if comparison.target else "random's final accuracy"
    return (
        f"Labels needed is where the mean curve first reaches {target}, and the saving is against "
        "random's count. A saving may be chance unless the verdict below agrees with it."
    )


def _against_random(comparison: Comparison, plots: Plots) -> Iterator[Html]:
    if comparison.span is None:
        return
    yield tag("h3", "Against random")
    paired = [(result, gain) for result in comparison.results if (gain := result.area_gain)]
    if not paired:
        yield tag("p", "No group shares a finished seed and its other settings with random.")
        return
    yield _note(
        "Differences in percentage points, paired by seed. The verdict is on the area. "
        "No clear difference means that these seeds are too few to tell, not that there is none."
    )
    header = ("group", "pairs", "area", f"accuracy at {comparison.span[1]:.0f} labels", "verdict")
    rows = (
        (r.group.name, str(gain.n), *map(cells.points, (gain, r.accuracy_gain)), cells.verdict(r))
        for r, gain in paired
    )
    yield table(header, rows)
    yield image(plots["gains"], "Accuracy minus random's, against labels")


def _win_matrix(comparison: Comparison) -> Iterator[Html]:
    rivals = [result.own for result in comparison.results if result.own.areas]
    if len(rivals) < 2:
        return
    yield tag("h3", "Win matrix")
    yield _note(
        "Seeds won : lost by the row against the column, on area. A cell is marked ",
        tag("span", "better", kind="better"),
        " or ",
        tag("span", "worse", kind="worse"),
        " where the paired interval excludes zero. Of pairs that do not differ, "
        "one in twenty is marked by chance.",
    )
    rows = ((ours.group.name, *(cells.wins(ours, theirs) for theirs in rivals)) for ours in rivals)
    yield table(("", *(rival.group.name for rival in rivals)), rows)


def _time(comparison: Comparison) -> Iterator[Html]:
    yield tag("h3", "Time a round")
    yield _note("The median over the rounds of finished runs.")
    rows = ((group.name, cells.seeds(group), *cells.seconds(group)) for group in comparison.groups)
    yield table(("group", "seeds", "selecting", "training"), rows)


def _balance(comparison: Comparison, plots: Plots) -> Iterator[Html]:
    if "classes" not in plots:
        return
    yield tag("h3", "Class balance of the picks")
    yield _note(
        "Each class's share of the picks after the first round. "
        "A run's balance is 100% for even shares, and 0 for one class only."
    )
    yield image(plots["classes"], "Each class's share of each group's picks")
    rows = ((result.group.name, cells.percent(result.own.balance)) for result in comparison.results)
    yield table(("group", "balance"), rows)


def _picks(comparison: Comparison) -> Iterator[Html]:
    yield tag("h3", "What each strategy chose")
    try:
        found = strips(comparison.groups)
    except (UserError, OSError) as error:
        yield tag("p", f"There are no thumbnails. {error}")
        return
    yield _note("The top of an early query and of the last, with the labels that they got.")
    for strip in found:
        yield tag("h4", f"{strip.group} ", tag("small", f"seed {strip.seed}, round {strip.round}"))
        figures = (
            tag("figure", image(t.png, t.key), tag("figcaption", t.label)) for t in strip.thumbnails
        )
        yield tag("div", join(figures), kind="strip")


def _note(*text: str) -> Html:
    return tag("p", *text, kind="note")


def _warning(text: str) -> Html:
    return tag("p", text, kind="warning")
