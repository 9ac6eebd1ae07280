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
LOST = "gone", "replaced"
Keyed = ImageSource | EmbeddedRows
Digests = dict[tuple[int, int], str]  # Of files, by their ids and versions.


@dataclass
class Match:
    """How the pool, as it was `loaded`, relates to the run's ids.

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


def reconcile(table: ItemTable, pool: Source, digests: Digests | None = None) -> Match:
    """An item keeps its id if its key is the same. One that was asked for goes by its contents.

    digests: kept up to date between calls, so that no file is read twice to find its copies.
    """
    if not isinstance(pool, Keyed):
        return _match_rows(table, pool) if isinstance(pool, ArraySource) else Match(pool)
    encoder = pool.encoder if isinstance(pool, EmbeddedRows) else None
    if not table.count or (table.encoder is None) != (encoder is None):
        table = ItemTable(table.file)  # Row numbers, or items of the other kind, cannot be matched.
    assert isinstance(pool.keys, Keys)
    stamp = pool.stamp()
    is_unchanged = stamp == table.stamp and pool.is_listed
    by_key = _positions_by_key(table.keys, pool.keys)
    places, touched = _find_asked(table, pool, by_key, is_unchanged)
    # A listing from before a file went or was replaced still has it, under its id.
    lost = {id: why for id, why in table.left_out.items() if is_unchanged and why in LOST}
    lost = {id: why for id, why in lost.items() if places.get(id) == -1}
    places |= {id: id if by_key is None else int(by_key[id]) for id in lost}
    match = _numbered(table, pool, by_key, places)
    match.touched, match.left_out = touched, match.left_out | lost

    originals = table.originals
    damaged = [id for id, why in table.left_out.items() if why == "damaged"]
    if not is_unchanged:
        numbered = pool if match.positions is None else pool.take(match.positions, match.keys)
        originals = _copies(pool, match.positions, table, {} if digests is None else digests)
        damaged = numbered.unreadable(np.array(damaged if stamp == table.stamp else [], np.int64))
    match.left_out = dict.fromkeys(damaged, "damaged") | match.left_out
    match.left_out |= dict.fromkeys(originals, "duplicate")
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
    if not (changed := sorted(id for id, identity in now if identity != table.identities[id])):
        return Match(rows)
    change = f"{len(changed)} rows that were asked for hold other values, such as row {changed[0]}"
    return Match(rows, touched=changed, changes=[change])


def _positions_by_key(old: Keys, present: Keys) -> Ids | None:
    """None if the keys are the same and in the same order, which spares a huge pool the search."""
    if not len(old) or old.digest == present.digest:
        return None
    return HashIndex(present.hashes()).positions(old.hashes())


def _find_asked(
    table: ItemTable, pool: Keyed, by_key: Ids | None, is_unchanged: bool
) -> tuple[dict[int, int], list[int]]:
    """Where each item that was asked for lies now, or −1; and those whose key or version is new.

    An item is sought under its key by its version and then its digest, elsewhere by its digest,
    and last under its key by its look, as after its tags were edited.
    """
    sought = dict(table.identities)
    if is_unchanged:  # What was missing at the last start still is.
        sought = {id: x for id, x in sought.items() if table.left_out.get(id) != "missing"}
    at_key = {id: id if by_key is None else int(by_key[id]) for id in sought}
    places, taken = dict.fromkeys(table.identities, -1), set[int]()

    def found(id: int, position: int) -> None:
        if position not in taken:
            places[id] = position
            taken.add(position)
            del sought[id]

    def under_their_keys() -> tuple[list[int], Ids]:
        ids = [id for id in sorted(sought) if at_key[id] >= 0 and at_key[id] not in taken]
        return ids, np.array([at_key[id] for id in ids], np.int64)

    ids, positions = under_their_keys()
    for id, version in zip(ids, pool.versions(positions).tolist(), strict=True):
        if version == sought[id].version:
            found(id, at_key[id])
    touched = [*sought]
    ids, positions = under_their_keys()
    for id, digest in zip(ids, pool.contents(positions), strict=True):
        if digest and digest == sought[id].digest:
            found(id, at_key[id])
    candidates = _candidates(pool, sought, taken, by_key, under_their_keys()[1])
    for id in [*sought]:
        if free := candidates[sought[id].digest]:
            _require_in_step(pool, sought[id], free[0], at_key[id])
            found(id, free.pop(0))
    ids, positions = under_their_keys()
    for id, look in zip(ids, pool.looks(positions), strict=True):
        if pool.is_alike(sought[id].look, look):
            found(id, at_key[id])
    return places, [id for id in touched if places[id] >= 0]


def _candidates(
    pool: Keyed, sought: dict[int, Identity], taken: set[int], by_key: Ids | None, rewritten: Ids
) -> defaultdict[str, list[int]]:
    """The free positions that may hold one of the `sought` items, by their digests."""
    by_digest: defaultdict[str, list[int]] = defaultdict(list)
    if not sought:
        return by_digest
    if (positions := pool.may_hold(identity.digest for identity in sought.values())) is None:
        positions = rewritten
        if by_key is not None:
            new = np.delete(np.arange(len(pool)), by_key[by_key >= 0])
            positions = np.concatenate([rewritten, new[:MOST_SEARCHED]])
    positions = np.setdiff1d(positions, [*taken]).astype(np.int64)
    for position, digest in zip(positions.tolist(), pool.contents(positions), strict=True):
        by_digest[digest].append(position)
    return by_digest


def _require_in_step(pool: Keyed, identity: Identity, by_digest: int, by_key: int) -> None:
    if isinstance(pool, EmbeddedRows) and by_key >= 0:
        at_key, at_digest = pool.looks(np.array([by_key, by_digest]))
        if at_key == identity.look and not pool.is_alike(identity.look, at_digest):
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
    ids = np.full(len(pool) + 1, -1)  # By position. The last entry stands for position −1.
    unasked = np.delete(np.arange(len(old)), [*places])
    ids[unasked if by_key is None else by_key[unasked]] = unasked
    ids[[*places.values()]] = [*places]
    added = np.flatnonzero(ids[:-1] < 0)
    ids[added] = len(old) + np.arange(len(added))
    positions = np.full(len(old) + len(added), -1)
    positions[ids[:-1]] = np.arange(len(pool))

    now = {id: present[position] for id, position in places.items() if position >= 0}
    renamed = {id: key for id, key in now.items() if key != old[id]}
    missing = dict.fromkeys(np.flatnonzero(positions < 0).tolist(), "missing")
    counts = {
        "added": len(added),
        "removed": sum(table.left_out.get(id) != "missing" for id in missing),
        "renamed": len(renamed),
    }
    change = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    keys = old.changed(renamed, present.take(added)) if renamed or len(added) else old
    return Match(pool, keys, positions, missing, changes=[f"images: {change}"] if change else [])


def _copies(pool: Keyed, positions: Ids | None, table: ItemTable, known: Digests) -> dict[int, int]:
    """For each exact copy of a file, the id that stands for it: one that was asked for, if any."""
    if not isinstance(pool, ImageSource) or (hints := pool.reader.copy_hints()) is None:
        return {}
    is_suspect = repeated(hints)
    ids = np.flatnonzero(is_suspect if positions is None else np.r_[is_suspect, False][positions])
    ids = ids[np.argsort(~np.isin(ids, [*table.identities]), kind="stable")]
    places = ids if positions is None else positions[ids]
    files = [*zip(ids.tolist(), pool.versions(places).tolist(), strict=True)]
    for outdated in known.keys() - files:
        del known[outdated]
    unread = [n for n, file in enumerate(files) if file not in known]
    known |= zip((files[n] for n in unread), pool.contents(places[unread]), strict=True)
    first: dict[str, int] = {}
    originals = {}
    for id, version in files:
        if (digest := known[id, version]) != GONE and first.setdefault(digest, id) != id:
            originals[id] = first[digest]
    return originals
