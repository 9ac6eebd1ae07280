"""Matching a folder's files to a run's ids, so that labels stay with their images."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from deepal.data import Data, Source
from deepal.data.encoded import ImageSource
from deepal.data.images import look
from deepal.data.source import Reordered
from deepal.records import Ids
from deepal.store.catalog import MEDDLED, Catalog

log = logging.getLogger(__name__)


@dataclass
class Listing:
    """A pool as it was `loaded`, and its ids. positions: where each id lies in it, or −1."""

    loaded: Source
    catalog: Catalog | None = None
    positions: Ids | None = None
    changes: list[str] = field(default_factory=list)

    @property
    def source(self) -> Source:
        return self._renumbered(self.loaded)

    def renumber(self, data: Data) -> Data:
        """`data` lists the same files as `loaded`, in any form."""
        if self.positions is None:
            return data
        ids = (
            {position: id for id, position in enumerate(self.positions.tolist())}
            if data.initial_labels
            else {}
        )
        return replace(
            data,
            train=self._renumbered(data.train),
            truth=None if data.truth is None else data.truth[self.positions],
            initial_labels={ids[position]: name for position, name in data.initial_labels.items()},
        )

    def rename(self, id: int, key: str) -> None:
        """In place, so that all views of the files follow."""
        assert isinstance(self.loaded, ImageSource) and self.catalog and self.positions is not None
        self.loaded.keys[self.positions[id]] = self.catalog.keys[id] = key

    def _renumbered(self, source: Source) -> Source:
        if self.catalog is None or self.positions is None:
            return source
        return _Renumbered(source, self.positions, self.catalog.keys)


def match(data: Data, before: Catalog | None, afresh: bool = False) -> Listing:
    """A file keeps its id if its path is the same. One that was asked for goes by its contents.

    afresh: even if no file has changed, as when the damaged ones may decode now.
    """
    files = data.train
    if not isinstance(files, ImageSource):
        return Listing(files)
    place = {key: position for position, key in enumerate(files.keys)}
    if before and not afresh and before.stamp == files.reader.version:
        missing = {id for id, why in before.left_out.items() if why == "missing"}
        kept = [-1 if id in missing else place[key] for id, key in enumerate(before.keys)]
        for id in [id for id, why in before.left_out.items() if why in MEDDLED]:
            if not files.reader.is_touched(kept[id]):  # It is back.
                del before.left_out[id]
        return Listing(files, before, np.array(kept))

    old = before or Catalog([], "", {}, {}, {}, {})
    positions, contents = _follow(files, old, place)
    taken = set(positions)
    added = [position for position in range(len(files)) if position not in taken]
    positions += added
    keys = [files.keys[p] if p >= 0 else old.keys[id] for id, p in enumerate(positions)]
    left_out = {id: "missing" for id, position in enumerate(positions) if position < 0}
    if copies := _copies(files, positions, favoured=contents):
        log.info("%d files are exact copies of others, and are left out.", len(copies))
    unused = left_out | dict.fromkeys(copies, "duplicate")
    catalog = Catalog(keys, files.reader.version, contents, old.looks, unused, copies)
    counts = {
        "added": len(added),
        "removed": sum(old.left_out.get(id) != "missing" for id in left_out),
        "renamed": sum(was != now for was, now in zip(old.keys, keys, strict=False)),
    }
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return Listing(
        files, catalog, np.array(positions), [f"images: {said}"] if said and before else []
    )


def _follow(
    files: ImageSource, old: Catalog, place: dict[str, int]
) -> tuple[list[int], dict[int, str]]:
    """Where each of the old ids lies now, and what those that were asked for now hold."""
    content = cache(lambda position: files.contents(np.array([position]))[0])
    found = {
        id: position
        for id, digest in old.contents.items()
        if (position := place.get(old.keys[id])) is not None and content(position) == digest
    }
    lost = {digest: id for id, digest in old.contents.items() if id not in found}
    sizes = [int(digest.partition("-")[0]) for digest in lost]
    taken = set(found.values())
    for position in np.flatnonzero(np.isin(files.reader.sizes, sizes)).tolist():
        if position not in taken and content(position) in lost:
            found[lost.pop(content(position))] = position
            taken.add(position)
    contents = dict(old.contents)
    for id, key in enumerate(old.keys):
        if id in found or key not in place or place[key] in taken:
            continue
        if id in contents:
            if old.looks.get(id) != look(files.file(place[key])):
                continue  # Another picture has taken its name.
            contents[id] = content(place[key])
        found[id] = place[key]
        taken.add(place[key])
    return [found.get(id, -1) for id in range(len(old.keys))], contents


def _copies(files: ImageSource, positions: list[int], favoured: Collection[int]) -> dict[int, int]:
    """Ids whose bytes another id has, with that id. Only files that share a size are read."""
    sizes = files.reader.sizes.tolist()
    shared = Counter(sizes)
    suspects = [id for id, p in enumerate(positions) if p >= 0 and shared[sizes[p]] > 1]
    suspects.sort(key=lambda id: id not in favoured)
    contents = files.contents(np.array([positions[id] for id in suspects], np.int64))
    first: dict[str, int] = {}
    pairs = ((id, first.setdefault(c, id)) for id, c in zip(suspects, contents, strict=True))
    return {id: original for id, original in pairs if id != original}


class _Renumbered(Reordered):
    """A missing file keeps its last key."""

    def __init__(self, base: Source, positions: Ids, keys: list[str]) -> None:
        super().__init__(base, positions)
        self.keys = keys

    def key(self, id: int) -> str:
        return self.keys[id]
