"""What a command says on stderr, and the status that it exits with."""

import logging
import sys
from _thread import interrupt_main
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

from deepal.errors import UserError


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command and return its exit status. User and system errors get no traceback."""
    show_notices()
    try:
        with _resending_dropped_interrupts():
            return command() or 0
    except (Exception, KeyboardInterrupt) as error:
        if _caused_by_interrupt(error):
            print("Stopped. The labels are saved, and the same command goes on.", file=sys.stderr)
            return 130
        if not isinstance(error, UserError | OSError):
            raise
        print(explain(error), file=sys.stderr)
        return 2


@contextmanager
def _resending_dropped_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that arrives during a `__del__`. Send it again a moment later."""

    def hook(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            Timer(0.01, interrupt_main).start()
        else:
            previous(dropped)

    previous, sys.unraisablehook = sys.unraisablehook, hook
    try:
        yield
    finally:
        sys.unraisablehook = previous


def _caused_by_interrupt(error: BaseException | None) -> bool:
    """After Ctrl-C, a library's clean-up may fail and raise another error on top of it."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def explain(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{error}\nThe labels so far are saved. Mend that, and run the same command again."


def show_notices() -> None:
    logger = logging.getLogger("deepal")
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, _StderrHandler) for handler in logger.handlers):
        logger.addHandler(_StderrHandler())


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar swaps sys.stderr to keep lines above itself, so look it up each time.
        print(self.format(record), file=sys.stderr)
