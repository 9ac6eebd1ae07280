"""Matching the data as it is now to a run's ids, so that labels stay with their images."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from deepal.data import ArraySource, Data, Source
from deepal.data.arrays import EmbeddedRows
from deepal.data.embedded import DIGESTS
from deepal.data.encoded import GONE, ImageSource
from deepal.errors import UserError
from deepal.records import Identity, Ids
from deepal.runtime.keys import HashIndex, Keys, repeated
from deepal.store.events import Event, ItemsListed
from deepal.store.items import ItemTable, left_out_as

log = logging.getLogger(__name__)

MOST_SEARCHED = 10_000  # New files that are read to find a renamed one, where sizes are not known.
Keyed = ImageSource | EmbeddedRows


@dataclass
class Match:
    """What `reconcile` has found for the pool as it was `loaded`.

    keys: of all the ids, if the items have keys. positions: where each id lies in the pool, or −1.
    It is None if each lies at its own number.
    touched: ids that are the same items, but whose identities are out of date.
    changes: how the pool differs, in words. events: what brings the item table up to date.
    """

    loaded: Source
    keys: Keys | None = None
    positions: Ids | None = None
    left_out: dict[int, str] = field(default_factory=dict)
    touched: list[int] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def renumber(self, data: Data) -> Data:
        """`data` lists the same items as `loaded`, in any form."""
        return data if self.positions is None else data.take(self.positions, self.keys)

    def save_keys(self, table: ItemTable) -> None:
        if self.keys is not None and self.keys is not table.keys:
            table.save(self.keys)


def reconcile(table: ItemTable, pool: Source) -> Match:
    """An item keeps its id if its key is the same. One that was asked for goes by its contents."""
    if not isinstance(pool, Keyed):
        return _match_rows(table, pool) if isinstance(pool, ArraySource) else Match(pool)
    encoder = pool.encoder if isinstance(pool, EmbeddedRows) else None
    if not table.count or (table.encoder is None) != (encoder is None):
        table = ItemTable(table.file)  # Row numbers, or items of the other kind, tell nothing.
    assert isinstance(pool.keys, Keys)
    stamp = pool.stamp()
    is_unchanged = stamp == table.stamp and pool.is_listed
    by_key = _positions_by_key(table.keys, pool.keys)
    places, touched = _follow_asked(table, pool, by_key, is_unchanged)
    match = _numbered(table, pool, by_key, places)
    match.touched = touched

    originals = table.originals if is_unchanged else _copies(pool, match.positions, table)
    match.left_out |= dict.fromkeys(originals, "duplicate")
    if stamp == table.stamp:
        damaged = np.array([id for id, why in table.left_out.items() if why == "damaged"], np.int64)
        source = pool if match.positions is None else pool.take(match.positions)
        still = damaged.tolist() if is_unchanged else source.unreadable(damaged)
        match.left_out = dict.fromkeys(still, "damaged") | match.left_out
    assert match.keys is not None
    if match.keys is not table.keys or (stamp, len(match.keys)) != (table.stamp, table.count):
        match.events.append(ItemsListed(len(match.keys), stamp, encoder))
    match.events += left_out_as(table, match.left_out, originals)
    if new := len(originals.keys() - table.originals.keys()):
        log.info("%d files are exact copies of others, and are left out.", new)
    return match


def _match_rows(table: ItemTable, rows: ArraySource) -> Match:
    """With no keys, labels stay with their row numbers. Every row that was asked for is read."""
    asked = [id for id in table.identities if id < len(rows)]
    now = zip(asked, rows.identities(np.array(asked, np.int64)), strict=True)
    if not (changed := sorted(id for id, held in now if held != table.identities[id])):
        return Match(rows)
    said = f"{len(changed)} rows that were asked for hold other values, such as row {changed[0]}"
    return Match(rows, touched=changed, changes=[said])


def _positions_by_key(old: Keys, present: Keys) -> Ids | None:
    """None if the keys are the same and in the same order, which spares a huge pool the search."""
    if not len(old) or old.digest == present.digest:
        return None
    return HashIndex(present.hashes()).positions(old.hashes())


def _follow_asked(
    table: ItemTable, pool: Keyed, by_key: Ids | None, is_unchanged: bool
) -> tuple[dict[int, int], list[int]]:
    """Where each item that was asked for lies now, or −1; and those of them that were touched.

    An item is sought under its key by its version and then its digest, elsewhere by its digest,
    and last under its key by its look, as after its tags were edited.
    """
    lost = dict(table.identities)
    if is_unchanged:  # What was missing at the last start still is.
        lost = {id: held for id, held in lost.items() if table.left_out.get(id) != "missing"}
    at_key = {id: id if by_key is None else int(by_key[id]) for id in lost}
    places, taken = dict.fromkeys(table.identities, -1), set[int]()

    def settle(id: int, position: int) -> None:
        if position not in taken:
            places[id] = position
            taken.add(position)
            del lost[id]

    def under_their_keys() -> tuple[list[int], Ids]:
        ids = [id for id in sorted(lost) if at_key[id] >= 0 and at_key[id] not in taken]
        return ids, np.array([at_key[id] for id in ids], np.int64)

    ids, positions = under_their_keys()
    for id, version in zip(ids, pool.versions(positions).tolist(), strict=True):
        if version == lost[id].version:
            settle(id, at_key[id])
    touched = [*lost]
    ids, positions = under_their_keys()
    for id, digest in zip(ids, pool.contents(positions), strict=True):
        if digest and digest == lost[id].digest:
            settle(id, at_key[id])
    holders = _holders(pool, lost, taken, by_key, under_their_keys()[1])
    for id in [*lost]:
        if positions_left := holders[lost[id].digest]:
            _require_in_step(pool, lost[id], positions_left[0], at_key[id])
            settle(id, positions_left.pop(0))
    ids, positions = under_their_keys()
    for id, look in zip(ids, pool.looks(positions), strict=True):
        if pool.is_alike(lost[id].look, look):
            settle(id, at_key[id])
    return places, [id for id in touched if places[id] >= 0]


def _holders(
    pool: Keyed, lost: dict[int, Identity], taken: set[int], by_key: Ids | None, rewritten: Ids
) -> defaultdict[str, list[int]]:
    """The free positions that may hold a lost item, by their digests."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    if not lost:
        return holders
    if (suspects := pool.may_hold(held.digest for held in lost.values())) is None:
        new = rewritten[:0] if by_key is None else np.setdiff1d(np.arange(len(pool)), by_key)
        suspects = np.concatenate([rewritten, new[:MOST_SEARCHED]])
    suspects = np.setdiff1d(suspects, [*taken]).astype(np.int64)
    for position, digest in zip(suspects.tolist(), pool.contents(suspects), strict=True):
        holders[digest].append(position)
    return holders


def _require_in_step(pool: Keyed, held: Identity, by_digest: int, by_key: int) -> None:
    if isinstance(pool, EmbeddedRows) and by_key >= 0:
        at_key, at_digest = pool.looks(np.array([by_key, by_digest]))
        if at_key == held.look and not pool.is_alike(held.look, at_digest):
            raise UserError(
                f"The features of {pool.key(by_key)} have moved to another row, and its digest has "
                f"not. Keep {DIGESTS['x_train']} in step with x_train, or delete it."
            )


def _numbered(table: ItemTable, pool: Keyed, by_key: Ids | None, places: dict[int, int]) -> Match:
    """places: of the items that were asked for. The others go by their keys, or get new ids."""
    old, present = table.keys, pool.keys
    assert isinstance(present, Keys)
    if by_key is None and all(id == position for id, position in places.items()):
        return Match(pool, old if len(old) else present)
    found = np.arange(len(old)) if by_key is None else by_key.copy()
    found[np.isin(found, [*places.values()])] = -1
    found[[*places]] = -1
    is_first = np.zeros(len(found), bool)  # A key that was taken over by another picture is twice.
    is_first[np.unique(found, return_index=True)[1]] = True
    found[~is_first] = -1
    found[[*places]] = [*places.values()]

    added = np.setdiff1d(np.arange(len(pool)), found)
    now = {id: present[position] for id, position in places.items() if position >= 0}
    renamed = {id: key for id, key in now.items() if key != old[id]}
    missing = dict.fromkeys(np.flatnonzero(found < 0).tolist(), "missing")
    counts = {
        "added": len(added),
        "removed": sum(table.left_out.get(id) != "missing" for id in missing),
        "renamed": len(renamed),
    }
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    keys = old
    if renamed or len(added):
        keys = old.changed(renamed, Keys(present.columns.take(added), present.name))
    positions = np.concatenate([found, added])
    return Match(pool, keys, positions, missing, changes=[f"images: {said}"] if said else [])


def _copies(pool: Keyed, positions: Ids | None, table: ItemTable) -> dict[int, int]:
    """For each exact copy of a file, the id that stands for it: one that was asked for, if any.

    Only files that share a mark are read.
    """
    if not isinstance(pool, ImageSource) or (marks := pool.reader.marks()) is None:
        return {}
    shared = repeated(marks)
    ids = np.flatnonzero(shared if positions is None else np.append(shared, False)[positions])
    ids = ids[np.argsort(~np.isin(ids, [*table.identities]), kind="stable")]
    contents = pool.contents(ids if positions is None else positions[ids])
    first: dict[str, int] = {}
    originals = {}
    for id, content in zip(ids.tolist(), contents, strict=True):
        if content != GONE and first.setdefault(content, id) != id:
            originals[id] = first[content]
    return originals
