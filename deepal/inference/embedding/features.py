"""An encoder's features as a source: made once, and kept in the cache."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.data.cache import Cached, checksums, writing
from deepal.data.encoded import ImageSource
from deepal.data.source import View
from deepal.inference.embedding.encoder import Encoder
from deepal.records import Ids
from deepal.runtime import atomic

# How much of other entries' lists is searched for an unchanged file: about 1.5 million files.
DONOR_BYTES = 64 << 20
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
            shelf = _shelf(encoder, cache)
        super().__init__(base, shelf, (encoder.width,), np.float16)
        self.encoder = encoder

    @property
    def batch(self) -> int:
        return self.encoder.batch

    def make(self, ids: Ids) -> np.ndarray:
        if not isinstance(self.base, ImageSource):
            return self._made(ids)
        rows = np.zeros((len(ids), self.encoder.width), np.float16)
        there = self.base.present(ids)  # People tidy their photos while they label.
        rows[there] = self._made(ids[there])
        rows[np.isin(ids, list(self.base.damaged))] = 0
        return rows

    def afresh(self, ids: Ids) -> np.ndarray:
        return self.encoder.embed_images(self.base, ids).numpy()

    def _made(self, ids: Ids) -> np.ndarray:
        contents = self.base.contents(ids)
        rows = np.zeros((len(ids), self.encoder.width), np.float16)
        self._take_over(contents or [], rows)
        if (new := ~rows.any(1)).any():
            rows[new] = self.encoder.embed_images(self.base, ids[new]).numpy()
        if contents:
            with self.lock, (self.folder / "contents.txt").open("a", encoding="ascii") as index:
                index.writelines(f"\n{id} {held}" for id, held in zip(ids, contents, strict=True))
        return rows

    def _take_over(self, contents: list[str], rows: np.ndarray) -> None:
        """Fill in the `rows` that other entries hold. A damaged one only costs time."""
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, content in enumerate(contents):
            if place := self._donated.get(content):
                wanted.setdefault(place[0], []).append((position, place[1]))
        for entry, pairs in wanted.items():
            here, there = np.array(pairs).T
            with suppress(OSError, ValueError, EOFError, IndexError):
                found, done = (np.load(entry / f"{n}.npy", "r")[there] for n in ("rows", "done"))
                sound = checksums(found) == done
                rows[here[sound]] = found[sound]

    @cached_property
    def _donated(self) -> dict[str, tuple[Path, int]]:
        """The entry and the row that hold the features of a file, by its contents."""
        known: dict[str, tuple[Path, int]] = {}
        for index in reversed(list(self._other_lists())):
            with suppress(OSError, ValueError):
                entry, lines = index.parent, index.read_text(encoding="ascii").splitlines()
                pairs = map(str.split, lines)
                known |= {pair[1]: (entry, int(pair[0])) for pair in pairs if len(pair) == 2}
        return known

    def _other_lists(self) -> Iterator[Path]:
        """Newest first."""
        stats, room = {}, DONOR_BYTES
        for index in self.folder.parent.glob("*/contents.txt"):
            with suppress(OSError):
                stats[index] = index.stat()
        for index in sorted(stats, key=lambda index: -stats[index].st_mtime):
            if index.parent != self.folder and room > 0:
                room -= stats[index].st_size
                yield index


class Remembered(View):
    """The features of a source that grows, which no cache entry can hold. The latest are kept."""

    def __init__(self, base: Source, encoder: Encoder) -> None:
        super().__init__(base)
        self.encoder = encoder
        self.rows: dict[int, np.ndarray] = {}

    def fetch(self, ids: Ids) -> Tensor:
        found = {id: self.rows.pop(id) for id in set(ids.tolist()) & self.rows.keys()}
        new, batch = sorted(set(ids.tolist()) - found.keys()), self.encoder.batch
        for part in (new[start : start + batch] for start in range(0, len(new), batch)):
            features = self.encoder.embed_images(self.base, np.array(part)).numpy()
            found |= zip(part, map(np.copy, features), strict=True)
        self.rows |= found
        for id in list(islice(self.rows, max(0, len(self.rows) - MOST_REMEMBERED))):
            del self.rows[id]
        return torch.from_numpy(np.stack([found[id] for id in ids.tolist()]))


def _shelf(encoder: Encoder, cache: Path) -> Path:
    """The first shelf under the encoder's key whose signature is its own."""
    for number in count():
        shelf = cache / f"features-{encoder.key}-{number}"
        note, own = shelf / "signature.npy", encoder.signature
        if not shelf.exists() or not any(shelf.glob("[!.]*")):
            shelf.mkdir(parents=True, exist_ok=True)
            with atomic.replacing(note) as scratch, scratch.open("wb") as file:
                np.save(file, own)
        with suppress(FileNotFoundError, ValueError, EOFError):
            if np.linalg.norm(np.load(note) - own) <= SIGNATURE_TOLERANCE * np.linalg.norm(own):
                break
    return shelf
