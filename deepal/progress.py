"""Progress bars on stderr. They show on a terminal only, and vanish when the work is done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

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
