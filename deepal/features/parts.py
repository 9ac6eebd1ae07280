"""Features that many machines make together, with no lock: in files that are written once.

A part is named by the items in it, and ends at a key with a certain hash. So all machines cut a
pool alike, and one that gains or loses items keeps all the parts that these do not fall in.
"""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source, eviction
from deepal.data.cache import differ, may_have_changed, unlisted_reader, writing
from deepal.data.encoded import ImageSource
from deepal.data.source import View, digest, spread
from deepal.features.embedder import Embedder, as_digests
from deepal.features.encoder import Encoder
from deepal.records import Ids
from deepal.runtime import atomic, progress
from deepal.runtime.keys import key_hashes
from deepal.runtime.launched import own_share

FOLDER = "parts"
USUAL_PARTS, LEAST_ITEMS, MOST_ITEMS = 1024, 64, 65_536  # The last two are of a part's mean.
OPEN_PARTS = 128
RECHECKED = 256  # of the damaged images, whenever the parts are opened


@dataclass(frozen=True)
class Part:
    start: int
    end: int
    file: Path

    @property
    def damage(self) -> Path:
        """Lists its damaged items, if it has any."""
        return self.file.with_suffix(".damaged")

    @property
    def digests(self) -> Path:
        return self.file.with_suffix(".digests")

    @property
    def versions(self) -> Path:
        """Of its images, where no listing gives those."""
        return self.file.with_suffix(".versions")

    def __len__(self) -> int:
        return self.end - self.start


class FeatureParts(View):
    """A damaged file's row is zero. made: how many parts this process has written."""

    def __init__(self, base: Source, encoder: Encoder, shelf: Path) -> None:
        super().__init__(base)
        self.encoder, self.folder, self.made = encoder, shelf / FOLDER, 0
        with writing(shelf.parent):
            eviction.lease(self.folder)
        self._embedder = Embedder(base, encoder, self.folder)
        self._unlisted, self._opened = unlisted_reader(base), time.time()
        self._looked_up: set[Part] = set()
        self.parts = _best_cut(base, self.folder)
        self._starts = np.array([part.start for part in self.parts])
        self._mapped = lru_cache(OPEN_PARTS)(self._map)
        self._outdated: set[Part] = set()
        self._find_mended()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.encoder.width,)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16

    @property
    def missing(self) -> int:
        return sum(map(len, self._due()))

    def fetch(self, ids: Ids) -> Tensor:
        rows = np.empty((len(ids), self.encoder.width), np.float16)
        order = np.argsort(ids, kind="stable")
        numbers, firsts = np.unique(self._numbers(ids[order]), return_index=True)
        for number, places in zip(numbers, np.split(order, firsts[1:]), strict=False):
            part = self.parts[number]
            rows[places] = self._mapped(part).take(ids[places] - part.start, axis=0)
        return torch.from_numpy(rows)

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        numbers = self._numbers(ids)
        ends = np.flatnonzero(np.diff(numbers)) + 1
        if len(ends) >= OPEN_PARTS:  # The ids are scattered, or the parts small.
            return [(self.fetch(ids).numpy(), np.arange(len(ids)))]
        parts = (self.parts[number] for number in numbers[np.r_[0, ends]])
        runs = zip(parts, np.split(ids, ends), strict=True)
        return [(self._mapped(part), run - part.start) for part, run in runs]

    def fill_share(self) -> None:
        """Parts are dealt by size, and alike whichever of them exist."""
        place, count = own_share()
        own = {*sorted(self.parts, key=len)[place::count]}
        self._find_replaced(own)
        self._fill([part for part in self._due() if part in own])

    def fill_all(self) -> None:
        """Others may be at the same parts, so each process goes through them in its own order."""
        self._find_replaced(self.parts)
        (place, count), due = own_share(), self._due()
        order = np.random.default_rng(place).permutation(len(due)) if count > 1 else range(len(due))
        self._fill([due[n] for n in order])

    def digests(self) -> np.ndarray:
        """[N], of the files as they were embedded, or 0 where that is lost."""
        found = np.zeros(len(self), np.uint64)
        for part in self.parts:
            with suppress(OSError, ValueError):
                found[part.start : part.end] = np.fromfile(part.digests, "<u8")
        return found

    def damaged(self) -> Ids:
        ids = self._listed_as_damaged()
        if isinstance(self.base, ImageSource):
            self.base.damaged.update(ids.tolist())
        return ids

    def _listed_as_damaged(self) -> Ids:
        names = _names_in(self.parts[0].file.parent)
        found = [np.empty(0, np.int64)]
        for part in (part for part in self.parts if part.damage.name in names):
            with suppress(FileNotFoundError):  # Another process has just mended it.
                found.append(part.start + np.fromfile(part.damage, "<i8"))
        return np.concatenate(found)

    def outdated(self, ids: Ids) -> np.ndarray:
        if (mask := may_have_changed(self.base, ids)).any():
            mask[mask] = differ(self.fetch(ids[mask]).numpy(), self._embedder.afresh(ids[mask]))
        if mask.any():
            mask[mask] = self._embedder.rewritten(ids[mask], self.digests()[ids[mask]])
        return mask

    def _find_mended(self) -> None:
        """A sample of the damaged images is read again, and all if any of those decodes now."""
        if not isinstance(self.base, ImageSource):
            return
        ids = self._listed_as_damaged()
        sample, mended = ids[spread(len(ids), RECHECKED)], ids[:0]
        if len(self.base.unreadable(sample)) < len(sample):
            mended = np.setdiff1d(ids, self.base.unreadable(ids))
        self.base.damaged.update(np.setdiff1d(ids, mended).tolist())
        self._outdated = {self.parts[number] for number in self._numbers(mended)}

    def _find_replaced(self, parts: Iterable[Part]) -> None:
        """Each part that is older than this process is looked up once, before its first use."""
        for part in (part for part in parts if part not in self._looked_up):
            self._looked_up.add(part)
            if self._unlisted and part.file.exists() and part.file.stat().st_mtime < self._opened:
                now = self._unlisted.look_up_versions(np.arange(part.start, part.end))
                if not (part.versions.exists() and part.versions.read_bytes() == now.tobytes()):
                    self._outdated.add(part)

    def _numbers(self, ids: Ids) -> Ids:
        return np.searchsorted(self._starts, ids, "right") - 1

    def _due(self) -> list[Part]:
        names = _names_in(self.parts[0].file.parent)
        return [
            part for part in self.parts if part.file.name not in names or part in self._outdated
        ]

    def _fill(self, parts: list[Part]) -> None:
        total = sum(map(len, parts))
        with progress.long_task("Embedding" if total else None, total) as advance:
            for part, following in pairwise([*parts, None]):
                assert part
                if part in self._outdated or not part.file.exists():
                    self._write(part, following)
                advance(len(part))

    def _write(self, part: Part, following: Part | None = None) -> None:
        ids, batch = np.arange(part.start, part.end), self._embedder.batch
        ahead = np.r_[ids, np.arange(following.start, following.end) if following else ids[:0]]
        rows = np.empty((len(ids), self.encoder.width), np.float16)
        contents: dict[int, str] = {}
        versions = self._unlisted.look_up_versions(ids) if self._unlisted else None
        for start in range(0, len(ids), batch):
            self.base.expect(ahead[start : start + 2 * batch])
            rows[start : start + batch], held = self._embedder.rows(ids[start : start + batch])
            contents |= held
        with writing(self.folder.parent.parent):
            part.file.parent.mkdir(parents=True, exist_ok=True)
            if len(damaged := np.flatnonzero(self.base.failed(ids))):
                with atomic.replacing(part.damage) as scratch:
                    scratch.write_bytes(damaged.astype("<i8").tobytes())
            with atomic.replacing(part.digests) as scratch:
                scratch.write_bytes(as_digests(contents, ids).astype("<u8").tobytes())
            atomic.write_array(part.file, rows)
            if versions is not None:
                with atomic.replacing(part.versions) as scratch:
                    scratch.write_bytes(versions.tobytes())
            if not len(damaged):
                part.damage.unlink(missing_ok=True)
        self._outdated.discard(part)
        self.made += 1

    def _map(self, part: Part) -> np.ndarray:
        """One that is missing, or cut short, is made now."""
        self._find_replaced([part])
        with suppress(FileNotFoundError, ValueError, EOFError):
            rows = np.load(part.file, "r")
            if rows.shape == (len(part), self.encoder.width) and part not in self._outdated:
                return np.asarray(rows)
        self._write(part)
        return np.asarray(np.load(part.file, "r"))


def _best_cut(source: Source, folder: Path) -> list[Part]:
    """A pool that has grown or shrunk past a step in the size of its parts keeps those it has."""
    power = round(math.log(len(source) / USUAL_PARTS, 4))
    usual = min(max(int(4**power), LEAST_ITEMS), MOST_ITEMS)
    means = [usual, *(mean for mean in (usual // 4, usual * 4) if (folder / str(mean)).exists())]

    def items_done(parts: list[Part]) -> int:
        names = _names_in(parts[0].file.parent)
        return sum(len(part) for part in parts if part.file.name in names)

    return max((_cut(source, mean, folder / str(mean)) for mean in means), key=items_done)


def _cut(source: Source, mean: int, folder: Path) -> list[Part]:
    if not isinstance(source, ImageSource):
        whole = digest(str(source.stamp()), source.fingerprint())
        spans = pairwise([*range(0, len(source), mean), len(source)])
        return [Part(a, b, folder / f"{digest(whole, str(a))}.npy") for a, b in spans]
    hashes, versions = key_hashes(source.keys), source.reader.versions
    starts = np.fromiter(_starts(hashes, mean), np.int64)
    parts = []
    for start, end in pairwise([*starts.tolist(), len(source)]):
        held = hashlib.sha256(hashes[start:end].tobytes() + versions[start:end].tobytes())
        parts.append(Part(start, end, folder / f"{digest(held.digest())}.npy"))
    return parts


def _starts(hashes: np.ndarray, mean: int) -> Iterator[int]:
    """No part is over twice the mean."""
    is_first = (hashes * np.uint64(0x9E3779B97F4A7C15)) < np.uint64(2**64 // mean)
    is_first[0] = True
    for start, end in pairwise([*np.flatnonzero(is_first).tolist(), len(hashes)]):
        yield from range(start, end, 2 * mean)


def _names_in(folder: Path) -> set[str]:
    """One listing, which a network file system answers afresh."""
    return {*os.listdir(folder)} if folder.is_dir() else set()  # noqa: PTH208
