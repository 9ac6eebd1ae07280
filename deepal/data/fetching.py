"""Images that must be fetched before they can be opened: many at a time, and ahead of need."""

import io
from abc import abstractmethod
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from threading import RLock
from typing import BinaryIO, Literal

import numpy as np

from deepal.data import storage
from deepal.data.folder import ending
from deepal.data.reader import Reader, StoredFile
from deepal.data.source import digest
from deepal.records import Ids

KEPT_BYTES, KEPT_IMAGES = 1 << 30, 4096
MOST_BATCH, LEAST_BATCH = 512, 16


class FetchingReader(Reader):
    """The latest images stay in memory, since each is hashed, and then decoded."""

    sees_changes = False

    def __init__(self) -> None:
        self._kept: dict[int, Future[bytes]] = {}
        self._sizes: dict[int, int] = {}
        self._bytes, self._lock = 0, RLock()
        self._pool = ThreadPoolExecutor(storage.CONNECTIONS, "fetch")

    @abstractmethod
    def load(self, id: int) -> bytes:
        """On any thread. FileNotFoundError says that this one image is gone."""

    @property
    def batch(self) -> int:  # type: ignore[override]
        """Three fit in memory: the last, this one and the next."""
        with self._lock:
            fitting = (
                KEPT_BYTES * len(self._sizes) // (3 * self._bytes) if self._bytes else MOST_BATCH
            )
        return min(max(fitting, LEAST_BATCH), MOST_BATCH)

    def file(self, id: int) -> StoredFile:
        return _Fetched(self, int(id) % len(self.keys))

    def expect(self, ids: Ids) -> None:
        for id in ids.tolist():
            self._begun(id % len(self.keys))

    def fetched(self, id: int) -> bytes:
        with suppress(CancelledError):
            if future := self._kept.get(id):
                try:
                    return future.result()
                except storage.Outage:
                    self._give_up()
                    raise
        return self._begun(id, at_once=True).result()

    def _begun(self, id: int, at_once: bool = False) -> Future[bytes]:
        """at_once: on this thread, and not behind all that was expected."""
        future: Future[bytes] = Future()
        if at_once:
            future.set_result(self._counted(id))
        with self._lock:
            known = self._kept.pop(id, None)
            if not at_once:
                is_sound = known and not (known.done() and (known.cancelled() or known.exception()))
                future = known if known and is_sound else self._pool.submit(self._counted, id)
            self._kept[id] = future
            while len(self._kept) > KEPT_IMAGES or (
                self._bytes > KEPT_BYTES and len(self._kept) > 1
            ):
                del self._kept[oldest := next(iter(self._kept))]
                self._bytes -= self._sizes.pop(oldest, 0)
        return future

    def _counted(self, id: int) -> bytes:
        try:
            found = self.load(id)
        except storage.Outage:
            self._give_up()
            raise
        with self._lock:
            self._bytes += len(found) - self._sizes.get(id, 0)
            self._sizes[id] = len(found)
        return found

    def _give_up(self) -> None:
        """Or each waiting read would go through all its tries before the command could end."""
        with self._lock:
            for future in self._kept.values():
                future.cancel()
            self._kept, self._sizes, self._bytes = {}, {}, 0


@dataclass(frozen=True)
class _Fetched:
    reader: FetchingReader
    id: int

    def __str__(self) -> str:
        return self.reader.keys[self.id]

    @property
    def suffix(self) -> str:
        return ending(str(self))

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        """All is read before any is decoded, so a failing read cannot pass for damage."""
        return io.BytesIO(self.reader.fetched(self.id))

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            return self.reader.fetched(self.id) is not None
        return False


class RemoteFolderReader(FetchingReader):
    """listed: what a listing said of each key, if there was one."""

    root: str
    sees_changes = True

    def __init__(self, root: str, keys: list[str], listed: dict[str, storage.Listed]) -> None:
        super().__init__()
        self.root, self.keys, self.listed = root, keys, listed

    def load(self, id: int) -> bytes:
        return storage.read(f"{self.root}/{self.keys[id]}")

    @cached_property
    def sizes(self) -> Ids:
        return np.array([self.listed[key].size for key in self.keys], np.int64)

    @cached_property
    def marks(self) -> Ids:
        files = (self.listed[key] for key in self.keys)
        return np.array([int(digest(f"{f.size} {f.version}")[:15], 16) for f in files], np.int64)

    @property
    def versions(self) -> Ids:
        return self.marks

    @property
    def version(self) -> str:
        return digest(self.names, self.marks.tobytes())
