"""Matching files, or their features, to a run's ids, so that labels stay with their images."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from deepal.data import ArraySource, Data, Source
from deepal.data.encoded import GONE, ImageSource
from deepal.data.images import look
from deepal.data.source import Reordered, digest, spread
from deepal.records import Ids
from deepal.runtime.keys import PackedKeys, extended, positions_among
from deepal.store.catalog import CHANGED_WHILE_OPEN, Catalog
from deepal.store.embedded_rows import contents_of, follow_rows, sketches

log = logging.getLogger(__name__)

# Of images whose changes, or whose sizes, only a read would show.
RECHECKED, MOST_SEARCHED = 256, 10_000


@dataclass
class Listing:
    """A pool as it was `loaded`, and its ids.

    positions: where each id lies in it, or −1. None if each lies at its own number.
    """

    loaded: Source
    catalog: Catalog | None = None
    positions: Ids | None = None
    changes: list[str] = field(default_factory=list)

    @property
    def source(self) -> Source:
        return self._renumbered(self.loaded)

    @property
    def array(self) -> ArraySource | None:
        """The pool, if it is an array whose rows have no keys."""
        return self.loaded if isinstance(self.loaded, ArraySource) and not self.catalog else None

    def renumber(self, data: Data) -> Data:
        """`data` lists the same files as `loaded`, in any form."""
        if (positions := self.positions) is None:
            return data
        given = data.initial_labels
        ids = np.flatnonzero(np.isin(positions, [*given])).tolist() if given else []
        return replace(
            data,
            train=self._renumbered(data.train),
            truth=None if data.truth is None else data.truth[positions],
            initial_labels={id: given[int(positions[id])] for id in ids},
        )

    def rename(self, id: int, key: str) -> None:
        """In place, so that all views of the files follow."""
        assert isinstance(self.loaded, ImageSource) and self.catalog and self.positions is not None
        assert isinstance(self.loaded.keys, list) and isinstance(self.catalog.keys, list)
        self.loaded.keys[self.positions[id]] = self.catalog.keys[id] = key

    def _renumbered(self, source: Source) -> Source:
        if self.positions is None:
            return source
        if self.catalog is None:
            return Reordered(source, self.positions)
        return _Renumbered(source, self.positions, self.catalog.keys)


def match(data: Data, before: Catalog | None, afresh: bool = False) -> Listing:
    """A file keeps its id if its key is the same. One that was asked for goes by its contents.

    afresh: even if no file has changed, as when the damaged ones may decode now.
    """
    files = data.train
    if isinstance(files, ArraySource) and files.keys:
        return _match_rows(files, files.keys, before)
    if not isinstance(files, ImageSource):
        return Listing(files)
    before = None if before and before.encoder is not None else before
    if before and not afresh and before.stamp == files.reader.version:
        listing = _as_before(files, before)
        if files.reader.sees_changes or _still_holds(listing):
            return listing
    if before is None and isinstance(files.keys, PackedKeys):
        catalog = Catalog(files.keys, files.reader.version, {}, {}, {}, {})
        _leave_out_copies(files, catalog, None)
        return Listing(files, catalog)
    old = before or Catalog([], "", {}, {}, {}, {})
    listing = _relisted(files, files.keys, files.reader.version, old, *_follow(files, old))
    assert listing.catalog
    _leave_out_copies(files, listing.catalog, listing.positions)
    return listing


def _match_rows(rows: ArraySource, keys: Sequence[str], before: Catalog | None) -> Listing:
    names = keys.digest if isinstance(keys, PackedKeys) else "\n".join(keys)
    images = "" if rows.digests is None else hashlib.sha256(rows.digests.data).hexdigest()
    stamp = digest(names, rows.fingerprint(), images)
    if before is None or before.encoder is None:
        return Listing(rows, Catalog(keys, stamp, {}, {}, {}, {}, rows.encoder))
    in_place = isinstance(before.keys, PackedKeys) and before.keys.digest == names
    if in_place and before.stamp == stamp and not before.left_out:  # Spares a huge pool the match.
        asked = np.array([*before.contents], np.int64)
        if contents_of(rows, asked) == [*before.contents.values()]:
            return Listing(rows, before)
    listing = _relisted(rows, keys, stamp, before, *follow_rows(rows, before))
    assert listing.catalog
    there = np.array([*before.contents.keys() - listing.catalog.left_out.keys()], np.int64)
    looks = zip(there.tolist(), sketches(listing.source, there), strict=True)
    listing.catalog.encoder, listing.catalog.looks = rows.encoder, before.looks | dict(looks)
    return listing


def _relisted(
    files: Source,
    present: Sequence[str],
    stamp: str,
    old: Catalog,
    followed: Ids,
    contents: dict[int, str],
) -> Listing:
    """present: the keys of `files`. followed: where each old id lies among them, or −1."""
    is_new = np.ones(len(files), bool)
    is_new[followed[followed >= 0]] = False
    positions = np.concatenate([followed, np.flatnonzero(is_new)])
    now = ((id, present[followed[id]]) for id in contents if followed[id] >= 0)
    renamed = {id: key for id, key in now if key != old.keys[id]}
    missing = dict.fromkeys(np.flatnonzero(followed < 0).tolist(), "missing")
    counts = {
        "added": is_new.sum(),
        "removed": sum(old.left_out.get(id) != "missing" for id in missing),
        "renamed": len(renamed),
    }
    keys = extended(old.keys, renamed, present, is_new)
    catalog = Catalog(keys, stamp, contents, old.looks, missing, {})
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return Listing(files, catalog, positions, [f"images: {said}"] if said and old.keys else [])


def _as_before(files: ImageSource, before: Catalog) -> Listing:
    missing = [id for id, why in before.left_out.items() if why == "missing"]
    if (
        isinstance(before.keys, PackedKeys)
        and before.keys.digest == files.reader.names
        and not missing
    ):
        positions = None
    else:
        positions = positions_among(before.keys, files.keys)
        positions[missing] = -1
    for id in [id for id, why in before.left_out.items() if why in CHANGED_WHILE_OPEN]:
        if not files.reader.is_touched(id if positions is None else positions[id]):  # It is back.
            del before.left_out[id]
    return Listing(files, before, positions)


def _still_holds(listing: Listing) -> bool:
    """Where nothing shows changes: a sample of the asked images is as it was, damage and all."""
    assert listing.catalog
    catalog, source = listing.catalog, listing.source
    asked = np.array(sorted(catalog.contents.keys() - catalog.left_out.keys()), np.int64)
    asked = asked[spread(len(asked), RECHECKED)]
    damaged = np.array([id for id, why in catalog.left_out.items() if why == "damaged"], np.int64)
    damaged = damaged[spread(len(damaged), RECHECKED)]
    if any(catalog.left_out.get(id) == "missing" for id in catalog.contents):
        return False  # It may be back.
    is_same = source.contents(asked) == [catalog.contents[id] for id in asked.tolist()]
    return is_same and len(source.unreadable(damaged)) == len(damaged)


def _follow(files: ImageSource, old: Catalog) -> tuple[Ids, dict[int, str]]:
    """Where each of the old ids lies now, and what those that were asked for now hold."""
    by_key, contents = positions_among(old.keys, files.keys), dict(old.contents)
    found, taken = np.full(len(old.keys), -1), np.zeros(len(files), bool)

    def take(id: int, position: int) -> None:
        found[id], taken[position] = position, True

    named = np.array([id for id in contents if by_key[id] >= 0], np.int64)
    now = dict(zip(named.tolist(), files.contents(by_key[named]), strict=True))
    for id in (id for id, content in now.items() if content == contents[id]):
        take(id, by_key[id])
    if lost := {content: id for id, content in contents.items() if found[id] < 0}:
        suspects = _suspects(files, [*lost], by_key)
        suspects = suspects[~taken[suspects]]
        for position, content in zip(suspects.tolist(), files.contents(suspects), strict=True):
            if content in lost:
                take(lost.pop(content), position)
    for id in sorted(id for id in now if found[id] < 0):
        # Otherwise, another picture has taken its name.
        if not taken[by_key[id]] and old.looks.get(id) == look(files.file(by_key[id])):
            take(id, by_key[id])
            contents[id] = now[id]
    is_free = (by_key >= 0) & ~taken[by_key]
    is_free[[*contents]] = False
    ids = np.flatnonzero(is_free)
    ids = ids[np.unique(by_key[ids], return_index=True)[1]]
    found[ids] = by_key[ids]
    return found, contents


def _suspects(files: ImageSource, lost: list[str], by_key: Ids) -> Ids:
    """The files that may have the `lost` contents: those of their sizes, or else the new ones."""
    if (sizes := files.reader.sizes).min() >= 0:
        return np.flatnonzero(np.isin(sizes, [int(content.partition("-")[0]) for content in lost]))
    return np.setdiff1d(np.arange(len(files)), by_key)[:MOST_SEARCHED]


def _leave_out_copies(files: ImageSource, catalog: Catalog, positions: Ids | None) -> None:
    """An id that was asked for stands for its copies. Only files that share a mark are read."""
    if (marks := files.reader.marks) is None:
        return
    ordered = np.sort(marks)
    shared = np.isin(marks, ordered[1:][ordered[1:] == ordered[:-1]])
    ids = np.flatnonzero(shared if positions is None else shared[positions] & (positions >= 0))
    ids = ids[np.argsort(~np.isin(ids, [*catalog.contents]), kind="stable")]
    first: dict[str, int] = {}
    contents = files.contents(ids if positions is None else positions[ids])
    for id, content in zip(ids.tolist(), contents, strict=True):
        if content != GONE and (original := first.setdefault(content, id)) != id:
            catalog.left_out[id], catalog.originals[id] = "duplicate", original
    if catalog.originals:
        log.info("%d files are exact copies of others, and are left out.", len(catalog.originals))


class _Renumbered(Reordered):
    """A missing file keeps its last key."""

    def __init__(self, base: Source, positions: Ids, keys: Sequence[str]) -> None:
        super().__init__(base, positions)
        self.keys = keys

    def key(self, id: int) -> str:
        return self.keys[id]
