"""Knowing the rows that `deepal embed` wrote again, after it has written them in another order."""

import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from deepal.data import ArraySource, Source
from deepal.inference.geometry import spans
from deepal.records import Ids
from deepal.runtime.keys import positions_among
from deepal.store.catalog import Catalog

log = logging.getLogger(__name__)

WIDTH = 32
NEAR = 0.05  # Rounding moves one image's sketch by less than this share of its length.


def sketches(source: Source, ids: Ids) -> list[str]:
    """The first features of each row, as text."""
    return [row.astype("<f2").tobytes().hex() for row in _starts(source, ids).numpy()]


def follow_rows(rows: ArraySource, old: Catalog) -> tuple[Ids, dict[int, str]]:
    """Where each of the old ids lies now, and the sketches of those that were asked for."""
    assert rows.keys is not None
    found, asked = positions_among(old.keys, rows.keys), np.array([*old.contents], np.int64)
    if old.encoder == rows.encoder:
        named = found[asked]
        found[asked] = -1
        places = _places(rows, [*old.contents.values()], named)
        found[np.isin(found, places)] = -1
        found[asked] = places
    elif len(asked):
        log.warning("These features were made in another way, so labels follow the keys alone.")
    # A key that was lost, and came again, has two ids. One that was asked for comes first.
    order = np.r_[asked, np.delete(np.arange(len(found)), asked)]
    found[np.delete(order, np.unique(found[order], return_index=True)[1])] = -1
    there = asked[found[asked] >= 0]
    return found, old.contents | dict(
        zip(there.tolist(), sketches(rows, found[there]), strict=True)
    )


def _places(rows: Source, wanted: list[str], named: Ids) -> Ids:
    """The row of each sketch: that under its key if it is the very same, or else the nearest."""
    now = sketches(rows, named % len(rows))
    places = np.where(np.array(now) == np.array(wanted), named, -1)
    if not len(lost := np.flatnonzero(places < 0)):
        return places
    sought = _parsed(wanted[n] for n in lost)
    least, taken = NEAR * sought.norm(dim=1), places[places >= 0]
    for part in spans(len(rows), 4 * len(lost) + rows.item_bytes):
        if len(ids := np.setdiff1d(np.arange(*part.indices(len(rows))), taken)):
            distances, nearest = torch.cdist(sought, _starts(rows, ids)).min(1)
            closer = (distances < least).numpy()
            places[lost[closer]], least = ids[nearest.numpy()[closer]], least.minimum(distances)
    return places


def _starts(source: Source, ids: Ids) -> Tensor:
    return source.fetch(ids)[:, :WIDTH].float().cpu()


def _parsed(texts: Iterable[str]) -> Tensor:
    return torch.tensor(np.stack([np.frombuffer(bytes.fromhex(t), "<f2") for t in texts])).float()
