"""Knowing the rows that `deepal embed` wrote again, after it has written them in another order."""

from collections import defaultdict

import numpy as np

from deepal.data import ArraySource, Source
from deepal.data.cache import differ
from deepal.data.embedded import DIGESTS
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.keys import positions_among
from deepal.store.catalog import Catalog

SKETCHED = 32


def sketches(source: Source, ids: Ids) -> list[str]:
    """The first features of each row, as text."""
    rows = source.fetch(ids)[:, :SKETCHED].float().cpu().numpy()
    return [row.astype("<f2").tobytes().hex() for row in rows]


def contents_of(source: Source, ids: Ids) -> list[str]:
    """The digests of the rows' images, which are blank if their file was deleted."""
    return source.contents(ids) or [""] * len(ids)


def follow_rows(rows: ArraySource, old: Catalog) -> tuple[Ids, dict[int, str]]:
    """Where each of the old ids lies now, and what those that were asked for now hold.

    Those go by their images' bytes, or else by their keys if the features are as they were.
    """
    assert rows.keys
    by_key, holders = positions_among(old.keys, rows.keys), _holders(rows, old)
    places: dict[int, int] = {}
    for id, content in old.contents.items():
        if by_key[id] in holders[content]:
            holders[content].remove(places.setdefault(id, int(by_key[id])))
    for id, content in old.contents.items():
        if id not in places and holders[content]:
            places[id] = holders[content].pop(0)
            _require_in_step(rows, places[id], by_key[id], old.looks[id])
    taken = {*places.values()}
    for id in sorted(old.contents.keys() - places.keys()):
        if (
            by_key[id] >= 0
            and by_key[id] not in taken
            and _looks_like(rows, by_key[id], old.looks[id])
        ):
            taken.add(places.setdefault(id, int(by_key[id])))

    found = np.where(np.isin(by_key, [*taken]), -1, by_key)
    found[[*old.contents]] = -1
    found[np.delete(np.arange(len(found)), np.unique(found, return_index=True)[1])] = -1
    found[[*places]] = [*places.values()]
    now = zip(places, contents_of(rows, found[[*places]]), strict=True)
    return found, old.contents | {id: content for id, content in now if content}


def _holders(rows: ArraySource, old: Catalog) -> defaultdict[str, list[int]]:
    """The rows of each image that was asked for. Copies have several."""
    holders = defaultdict(list)
    if rows.digests is not None:
        wanted = np.array([int(held, 16) for held in old.contents.values() if held], np.uint64)
        found = np.flatnonzero(np.isin(rows.digests, wanted))
        for row, content in zip(found.tolist(), contents_of(rows, found), strict=True):
            holders[content].append(row)
    return holders


def _require_in_step(rows: Source, by_digest: int, by_key: int, sketch: str) -> None:
    is_as_it_was = by_key >= 0 and sketches(rows, np.array([by_key])) == [sketch]
    if is_as_it_was and not _looks_like(rows, by_digest, sketch):
        raise UserError(
            f"The features of {rows.key(by_key)} have moved to another row, and its digest has "
            f"not. Keep {DIGESTS['x_train']} in step with x_train, or delete it."
        )


def _looks_like(rows: Source, row: int, sketch: str) -> bool:
    both = sketch, *sketches(rows, np.array([row]))
    return not differ(*(np.frombuffer(bytes.fromhex(text), "<f2")[None] for text in both))[0]
