"""Knowing the rows that `deepal embed` wrote again, after it has written them in another order."""

import logging
import re
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from deepal.data import ArraySource, Source
from deepal.errors import UserError
from deepal.inference.geometry import spans
from deepal.records import Ids
from deepal.runtime.keys import positions_among
from deepal.store.catalog import Catalog

log = logging.getLogger(__name__)

WIDTH = 32
# How far one image's sketch may move, as a share of its length: at one precision, and across two.
NEAR, NEAR_ACROSS = 0.05, 0.25


def sketches(source: Source, ids: Ids) -> list[str]:
    """The first features of each row, as text."""
    return [row.astype("<f2").tobytes().hex() for row in _starts(source, ids).numpy()]


def follow_rows(rows: ArraySource, old: Catalog) -> tuple[Ids, dict[int, str]]:
    """Where each of the old ids lies now, and the sketches of those that were asked for."""
    assert rows.keys and rows.encoder and old.encoder
    found, asked = positions_among(old.keys, rows.keys), np.array([*old.contents], np.int64)
    differing = {name for name, value in rows.encoder.items() if old.encoder.get(name) != value}
    are_numbered = bool(re.search(r"#\d+$", old.keys[0]))  # Such a key says where, and not what.
    lost = [id for id, why in old.left_out.items() if why == "missing"]
    if differing <= {"precision"}:
        named, found[asked] = found[asked], -1
        others = found[:0] if are_numbered else found
        near = NEAR_ACROSS if differing else NEAR
        places = _places(rows, [*old.contents.values()], named, others, near)
        found[np.isin(found, places)] = -1
        found[asked] = places
    elif len(asked):
        if are_numbered and len(old.keys) - len(lost) != len(rows):
            raise UserError(
                "These features were made in another way, and rows without names have moved, so "
                "the labels cannot follow. First embed the changed table as before."
            )
        log.warning("These features were made in another way, so labels follow the keys alone.")
        found[lost] = -1
    order = np.argsort(np.isin(np.arange(len(found)), lost), kind="stable")  # For a shared row.
    found[np.delete(order, np.unique(found[order], return_index=True)[1])] = -1
    there = asked[found[asked] >= 0]
    now = zip(there.tolist(), sketches(rows, found[there]), strict=True)
    return found, old.contents | dict(now)


def _places(rows: Source, wanted: list[str], named: Ids, others: Ids, near: float) -> Ids:
    """The row of each sketch: the `named` one if it is the very same, or else the nearest.

    others: rows that are known to be other images.
    """
    now = sketches(rows, named % len(rows))
    places = np.where(np.array(now) == np.array(wanted), named, -1)
    if not len(lost := np.flatnonzero(places < 0)):
        return places
    sought = _parsed(wanted[n] for n in lost)
    least = near * sought.norm(dim=1)
    free = np.setdiff1d(np.arange(len(rows)), np.r_[others, places])
    for ids in (free[part] for part in spans(len(free), 4 * len(lost) + rows.item_bytes)):
        distances, nearest = torch.cdist(sought, _starts(rows, ids)).min(1)
        closer = (distances < least).numpy()
        places[lost[closer]], least = ids[nearest.numpy()[closer]], least.minimum(distances)
    return places


def _starts(source: Source, ids: Ids) -> Tensor:
    return source.fetch(ids)[:, :WIDTH].float().cpu()


def _parsed(texts: Iterable[str]) -> Tensor:
    return torch.tensor(np.stack([np.frombuffer(bytes.fromhex(t), "<f2") for t in texts])).float()
