"""Progress bars on stderr. They show on a terminal only, and vanish when the work is done."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

log = logging.getLogger(__name__)

LINE_EVERY_S = 30
console = Console(stderr=True)
_bars = Progress(
    *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True
)


@contextmanager
def bar(title: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by so many items. No title, no bar."""
    if title is None or not console.is_terminal:
        yield lambda count: None
        return
    task = _bars.add_task(escape(title), total=total)
    _bars.start()
    try:
        yield lambda count: _bars.advance(task, count)
    finally:
        _bars.remove_task(task)
        if not _bars.tasks:
            _bars.stop()


@contextmanager
def long_task(title: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """As `bar`. Without a terminal, it logs a line with the time left, now and then."""
    if title is None or console.is_terminal:
        with bar(title, total) as advance:
            yield advance
        return
    started = last_line = monotonic()
    done = 0

    def note(count: int) -> None:
        nonlocal done, last_line
        done += count
        if monotonic() - last_line >= LINE_EVERY_S and done < total:
            last_line = monotonic()
            left = timedelta(seconds=round((last_line - started) * (total - done) / done))
            log.info("%s: %s of %s, with %s left.", title, f"{done:,}", f"{total:,}", left)

    yield note
