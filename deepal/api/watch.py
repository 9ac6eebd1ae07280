"""Running a loop for a person who watches: the table, the curve, and how it ended."""

from time import monotonic

from deepal.loop import Loop, Outcome
from deepal.report.curve import draw_curve
from deepal.report.rounds import RoundTable

REDRAW_S = 10


def run_watched(loop: Loop, verbose: bool = True) -> Outcome:
    store, table, drawn = loop.store, RoundTable(), monotonic()

    def show() -> None:
        nonlocal drawn
        if verbose:
            table.show(store.history)
        if monotonic() - drawn > REDRAW_S:  # Drawing can take longer than a small round.
            draw_curve(store)
            drawn = monotonic()

    if verbose:
        choices, network = store.config["choices"], loop.student.learner.network
        print(
            f"{'Resuming' if store.query(0) else 'Starting'} {store.root}: "
            f"{store.manifest['items']:,} items, {len(store.classes)} classes, "
            f"{choices['model']} on {network.device}, picks by {choices['strategy']}.",
            flush=True,
        )
    show()
    outcome = loop.run(after_round=show)
    if store.history:
        draw_curve(store)
    if verbose:
        print(outcome.value, _next_step(loop, outcome))
    return outcome


def _next_step(loop: Loop, outcome: Outcome) -> str:
    if outcome is Outcome.WAITING:
        return loop.labeler.instructions()
    return f"{loop.spent} labels, the model and curve.png are in {loop.store.root}."
