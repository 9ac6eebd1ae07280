"""An encoder's features as a source: made once, and kept in the cache."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from deepal.data import Source
from deepal.data.cache import Cached, writing
from deepal.data.source import View
from deepal.features.embedder import CONTENTS, Embedder, as_digests
from deepal.features.encoder import Encoder
from deepal.records import Ids
from deepal.runtime import atomic

MOST_REMEMBERED = 50_000
# Devices and libraries round differently, but far less than this.
SIGNATURE_TOLERANCE = 0.01


class Features(Cached):
    """Keyed by the encoder (the shelf) and by the data (the entry). A damaged file's row is zero.

    A folder that gains, loses or renames files is a new entry. It takes over the rows of the
    files that it shares with earlier entries, known by their contents.
    """

    title = "Embedding"

    def __init__(self, base: Source, encoder: Encoder, cache: Path) -> None:
        with writing(cache):
            shelf = shelf_of(encoder, cache)
        super().__init__(base, shelf, (encoder.width,), np.float16)
        self.encoder, self._embedder = encoder, Embedder(base, encoder, self.folder)

    @property
    def batch(self) -> int:
        return self._embedder.batch

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        self.fill(np.unique(ids[self.done.take(ids) == 0]))
        return [(np.asarray(self.rows), ids)]

    def make(self, ids: Ids) -> np.ndarray:
        rows, contents = self._embedder.rows(ids)
        if contents:
            with self.lock, (self.folder / CONTENTS).open("a", encoding="ascii") as index:
                index.writelines(f"\n{id} {held}" for id, held in contents.items())
        return rows

    def afresh(self, ids: Ids) -> np.ndarray:
        return self._embedder.afresh(ids)

    def outdated(self, ids: Ids) -> np.ndarray:
        if (mask := super().outdated(ids)).any():
            mask[mask] = self._embedder.rewritten(ids[mask], self.digests()[ids[mask]])
        return mask

    def digests(self) -> np.ndarray:
        """[N], of the files as they were embedded. A line that a crash has torn gives 0."""
        found = np.zeros(len(self), np.uint64)
        with suppress(OSError, ValueError, IndexError), (self.folder / CONTENTS).open() as index:
            while lines := index.readlines(1 << 24):
                held = {int(x[0]): x[1] for x in map(str.split, lines) if len(x) == 2}
                ids = np.array([*held], np.int64)
                found[ids] = as_digests(held, ids)
        return found

    def damaged(self) -> Ids:
        """Another process may have found them."""
        return np.array(self.unreadable(self.blank()), np.int64)


class RecentFeatures(View):
    """The features of a source that grows, which no cache entry can hold. The latest are kept."""

    def __init__(self, base: Source, encoder: Encoder) -> None:
        super().__init__(base)
        self.encoder = encoder
        self.rows: LRUCache[int, np.ndarray] = LRUCache(MOST_REMEMBERED)

    def fetch(self, ids: Ids) -> Tensor:
        found = {id: self.rows[id] for id in ids.tolist() if id in self.rows}
        new, batch = sorted(set(ids.tolist()) - found.keys()), self.encoder.batch
        for part in (new[start : start + batch] for start in range(0, len(new), batch)):
            features = self.encoder.embed_images(self.base, np.array(part)).numpy()
            found |= zip(part, map(np.copy, features), strict=True)
        self.rows.update(found)
        return torch.from_numpy(np.stack([found[id] for id in ids.tolist()]))


def shelf_of(encoder: Encoder, cache: Path) -> Path:
    """The first shelf under the encoder's key whose signature is its own."""
    for number in count():
        shelf = cache / f"features-{encoder.key}-{number}"
        note, own = shelf / "signature.npy", encoder.signature
        if not shelf.exists() or not any(shelf.glob("[!.]*")):
            shelf.mkdir(parents=True, exist_ok=True)
            atomic.write_array(note, own)
        with suppress(FileNotFoundError, ValueError, EOFError):
            if np.linalg.norm(np.load(note) - own) <= SIGNATURE_TOLERANCE * np.linalg.norm(own):
                break
    return shelf
