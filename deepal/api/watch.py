"""Running a loop for a person who watches: the table, the curve, and how it ended."""

from time import monotonic

from deepal.loop import Loop
from deepal.report.curve import draw_curve
from deepal.report.rounds import RoundTable, ending

REDRAW_S = 10


def run_watched(loop: Loop, verbose: bool = True) -> bool:
    """True when the run is over, and false while it waits for answers."""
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
    over = loop.run(loop.planner.schedule.proceed, after_round=show)
    if store.history:
        draw_curve(store)
    if verbose:
        print(
            *(ending(store) if over else ["Waiting for labels.", loop.labeler.instructions()]),
            sep="\n",
        )
    return over
