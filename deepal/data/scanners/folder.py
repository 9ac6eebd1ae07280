"""The scanner of an image folder, whose layout gives the splits and the labels."""

from collections import Counter
from collections.abc import Sequence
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
    folders = [key[: key.rfind("/") + 1] for key in keys]
    splits = Splits(classes).among(folders)
    rows = {folder: splits.label_and_split(folder) for folder in {*folders}}
    columns["label"] = [rows[folder][0] for folder in folders]
    columns["split"] = [rows[folder][1] for folder in folders]
    index = Columns([pa.table(index_rows(as_column(keys), **columns))])
    in_pool = {label for label, split in rows.values() if label and split != "test"}
    named = in_pool or {label for label, _ in rows.values() if label}
    scan = Scan("folder", root, index, classes or sorted(named))
    scan.remarks = _remarks_on_splits(folders, scan, splits)
    scan.remarks += [passed_over(kinds_of(others))] if others else []
    return scan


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


def _remarks_on_splits(folders: Sequence[str], scan: Scan, splits: Splits) -> list[str]:
    """What became of each top folder, where any is named as a split. folders: of the images."""
    tested = scan.tested(scan.labels.where(scan.labels.values))
    roles = np.select([tested, scan.offered()], ["the test set", "in the pool"], "not used")
    by_folder = Counter(zip(folders, roles.tolist(), strict=True))
    by_top: Counter[tuple[str, str]] = Counter()
    for (folder, role), count in by_folder.items():
        if splits.of(folder) or (splits.loose and folder):
            by_top[folder.partition("/")[0], role] += count
    shown = [f"{top}/ is {role} ({count:,})" for (top, role), count in by_top.items()]
    shown[MOST_SHOWN:] = ["and others"] * (len(shown) > MOST_SHOWN)
    remarks = [f"Images: {', '.join(shown)}."] if shown else []
    pool = [folder for folder, role in by_folder if folder and role == "in the pool"]
    remarks += splits.doubts({folder.partition("/")[0] for folder in pool})
    deeper = (folder[:-1] for folder in pool if splits.of(folder) != "train")
    for parts in (folder.split("/") for folder in sorted(deeper)):
        for depth in (n for n in range(1, len(parts)) if split_named(parts[n]) == "test"):
            folder = "/".join(parts[: depth + 1])
            cure = f"For a test set, set data.path to the folder that holds {parts[depth]}/."
            return [*remarks, f"{folder}/ is in the pool, as it is no top folder. {cure}"]
    return remarks
