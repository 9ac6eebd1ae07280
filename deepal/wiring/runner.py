"""Running a loop as far as it goes, and showing it: the table, the curve, a logger, the end."""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

from deepal.errors import ClassAdded, SheetError
from deepal.loop import Loop
from deepal.reporting.curve import draw_curve
from deepal.reporting.loggers import Tracker
from deepal.reporting.rounds import RoundTable, ending, opening
from deepal.store import RunFolder
from deepal.store.finished import FinishedNote
from deepal.streaming.watch import POLL_S
from deepal.wiring.builder import RunBuilder

log = logging.getLogger(__name__)

REDRAW_S = 10
STILL_WAITING = "While this command is running, it reads answers as they are saved."


def run_loop(
    builder: RunBuilder, out: Path, verbose: bool = True, note: FinishedNote | None = None
) -> tuple[RunFolder, bool]:
    """The run as it ends, and whether it is over rather than waiting for answers."""
    while True:
        with suppress(ClassAdded):
            return _run_once(builder, out, verbose, note)


def _run_once(
    builder: RunBuilder, out: Path, verbose: bool, note: FinishedNote | None
) -> tuple[RunFolder, bool]:
    tracker = Tracker(builder.config.logger, out) if builder.config.logger else None
    table, drawn = RoundTable(), monotonic()
    with builder.open(out) as loop:
        store, status = loop.store, "failed"

        def show() -> None:
            nonlocal drawn
            if verbose:
                table.show(store.measured)
            if tracker:
                tracker.update(store)
            if monotonic() - drawn > REDRAW_S and store.history:  # It can take longer than a round.
                draw_curve(store)
                gc.collect()  # Figures and spent models are cycles, which Python is slow to free.
                drawn = monotonic()

        if verbose:
            print(opening(store, builder.device), flush=True)
        try:
            show()
            follow = _until_over if builder.scenario.inbox else Loop.run
            over = follow(loop, builder.config.loop.proceed, show)
            show()  # The last round may have been measured again.
            status = "success"
        finally:
            if tracker:
                tracker.close(status)
        if store.history:
            draw_curve(store)
        if over and note:
            note.write(store, str(builder.device))
        if verbose:
            lines = ending(store) if over else ["Waiting for labels.", loop.labeler.instructions()]
            print(*lines, sep="\n")
    return store, over


def _until_over(loop: Loop, proceed: bool, after_round: Callable[[], None]) -> bool:
    """Run the loop again and again, as answers and images come."""
    said = None
    while True:
        try:
            if loop.run(proceed, after_round):
                return True
            news = _awaited(loop)
        except SheetError as error:
            news = f"{error}\n{STILL_WAITING}"
        if news != said:
            log.info(news)
        said, proceed = news, False
        sleep(POLL_S)


def _awaited(loop: Loop) -> str:
    if loop.store.open_query() is None:
        return "Watching for new images. Ctrl-C stops, and the same command goes on."
    return f"{loop.labeler.instructions()}\n{STILL_WAITING}"
