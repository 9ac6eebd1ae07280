"""The scanner of an image folder, whose layout gives the splits and the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deepal.data import images, storage
from deepal.data.index import index_rows
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits, split_named
from deepal.data.survey import kinds_of, passed_over
from deepal.errors import MOST_SHOWN, UserError
from deepal.runtime.keys import Columns, as_column


def scan_folder(place: str, classes: Sequence[str] = ()) -> Scan:
    """`test/<class>/…` is the test set, and all else the pool, but for other splits.

    An image there has a label if it lies in `train/<class>/`, or in a top folder that is named
    as one of `classes`.
    """
    root, keys, others, columns = _listed(place.rstrip("/") or "/")
    splits = Splits(classes).among(keys)
    rows = [splits.row_of(key) for key in keys]
    labels, kinds = [label for label, _ in rows], [kind for _, kind in rows]
    index = index_rows(as_column(keys), label=labels, split=kinds, **columns)
    named = {label for label, kind in rows if label and kind != "test"} or {*filter(None, labels)}
    scan = Scan("folder", root, Columns([pa.table(index)]), classes or sorted(named))
    remarks = _taken_as(keys, scan, splits)
    return replace(scan, remarks=[*remarks, passed_over(kinds_of(others))] if others else remarks)


def _listed(place: str) -> tuple[str, list[str], list[str], dict[str, Any]]:
    """The folder, its images in order, its other files, and what a listing says of the images."""
    if storage.is_url(place):
        root, files = storage.find(place)
        found = [file for file in files if storage.ending(file.name) in images.SUFFIXES]
        columns = {"size": [file.size for file in found], "checksum": [f.mark for f in found]}
        keys, names = [file.name for file in found], [file.name for file in files]
    elif Path(place).is_dir():
        root, names, columns = place, sorted(storage.list_files(Path(place))), {}
        keys = [name for name in names if images.is_image(name, Path(place).joinpath)]
    else:
        raise UserError(f"{place} is not a folder. Set data.path to the folder with the images.")
    if any(key[-5:].lower() in images.HEIC for key in keys):
        images.enable_heic()  # Fail now, and not halfway through the pool.
    return root, keys, sorted({*names} - {*keys}), columns


def _taken_as(keys: Sequence[str], scan: Scan, splits: Splits) -> list[str]:
    """What became of each top folder, where any is named as a split."""
    tested = scan.tested(scan.labels.where(scan.labels.values))
    roles = np.select(
        [tested, scan.offered()], ["the test set", "in the pool"], "not used"
    ).tolist()
    pool = [key for key, role in zip(keys, roles, strict=True) if role == "in the pool"]
    counts = Counter(
        (key.partition("/")[0], role)
        for key, role in zip(keys, roles, strict=True)
        if splits.of(key) or (splits.loose and "/" in key)
    )
    said = [f"{folder}/ is {role} ({count:,})" for (folder, role), count in counts.items()]
    said[MOST_SHOWN:] = ["and others"] * (len(said) > MOST_SHOWN)
    remarks = [f"Images: {', '.join(said)}."] if said else []
    remarks += splits.doubts({key.partition("/")[0] for key in pool if "/" in key})
    deeper = {key.rpartition("/")[0] for key in pool if splits.of(key) != "train"}
    for parts in (folder.split("/") for folder in sorted(deeper)):
        for depth in (n for n in range(1, len(parts)) if split_named(parts[n]) == "test"):
            folder = "/".join(parts[: depth + 1])
            cure = f"For a test set, set data.path to the folder that holds {parts[depth]}/."
            return [*remarks, f"{folder}/ is in the pool, as it is no top folder. {cure}"]
    return remarks
