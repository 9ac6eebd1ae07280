"""Embedding on a thread of its own, which gives way whenever the run has work to do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic
from typing import Self

from deepal.errors import UserError
from deepal.features.backlog import Backlog

log = logging.getLogger(__name__)

# Parts of an encoder's batch: short enough that a pause takes hold within a second or so.
PARTS = 8


class Background:
    """Works through `backlog` while entered. error: what stopped it, if anything did."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self.error: str | None = None
        self._may_work, self._ending = Event(), False
        self._images, self._seconds = 0, 0.0
        self._thread = Thread(target=self._work, name="embedding", daemon=True)

    def __enter__(self) -> Self:
        self._may_work.set()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending = True
        self._may_work.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def progress(self) -> dict[str, object]:
        """From any thread."""
        missing, total = self.backlog.missing, self.backlog.total
        left = round(missing * self._seconds / self._images) if self._images else None
        return {"done": total - missing, "of": total, "seconds": left, "error": self.error}

    def _work(self) -> None:
        try:
            parts = self.backlog.parts(self.backlog.pool.batch // PARTS)
            for number, (features, ids) in enumerate(parts):
                self._may_work.wait()
                if self._ending:
                    return
                started, new = monotonic(), int((~features.has(ids)).sum())
                for source, soon in parts[number : number + PARTS]:
                    source.expect(soon)
                features.fill(ids)
                self._seconds += monotonic() - started
                self._images += new
        except Exception as error:
            self.error = str(error)
            expected = isinstance(error, UserError | OSError)
            log.warning("Embedding has stopped: %s", error, exc_info=not expected)
