"""The scanner of an image folder, whose layout gives the splits and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deepal.data import images, storage
from deepal.data.archives import is_zip, unpacked
from deepal.data.index import index_rows
from deepal.data.scanners.columns import Named
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits, split_mentioned, split_named
from deepal.data.scanners.table_files import NoSuchColumn
from deepal.data.scanners.tables import scan_files
from deepal.data.survey import kinds_of, passed_over
from deepal.errors import MOST_SHOWN, UserError
from deepal.runtime.keys import Columns, as_column

METADATA = r"(^|/)(metadata\.(csv|jsonl|parquet)|_classes\.csv)$"
_DESCRIBED = ["key", "label", "split", "group"]


def scan_folder(
    place: str, classes: Sequence[str] = (), cache: Path | None = None, group: str | None = None
) -> Scan:
    """`test/<class>/…` is the test set, and all else the pool, but for other splits.

    An image there has a label if it lies in `train/<class>/`, or in a top folder that is named
    as one of `classes`. With a `cache`, `place` may be a zip, and metadata files give labels too.
    """
    place, dead = _unzipped(place, classes, cache) if cache else place, list[str]()
    root, keys, others, columns = _listed(place.rstrip("/") or "/", dead)
    folders = [key[: key.rfind("/") + 1] for key in keys]
    splits = Splits(classes).among(folders)
    rows = {folder: splits.label_and_split(folder) for folder in {*folders}}
    columns["label"] = [rows[folder][0] for folder in folders]
    columns["split"] = [rows[folder][1] for folder in folders]
    described = cache and _metadata(root, others, classes, cache, group)
    if described:
        _lay_over(columns, keys, described)
    index = Columns([pa.table(index_rows(as_column(keys), **columns))])
    in_pool = {label for label, split in rows.values() if label and split != "test"}
    named = in_pool or {label for label, _ in rows.values() if label}
    scan = Scan("folder", root, index, classes or sorted(named))
    if described:
        scan.classes, scan.grouped_by = described.classes, described.grouped_by
        scan.has_label_cells, scan.remarks = True, described.remarks
        others = [name for name in others if not re.search(METADATA, name)]
    scan.remarks += _remarks_on_splits(folders, scan, splits)
    if dead:
        shown = ", ".join(sorted(dead)[:3])
        scan.remarks.append(f"{len(dead):,} links lead nowhere, and are left out, such as {shown}.")
    scan.remarks += [passed_over(kinds_of(others))] if others else []
    return scan


def _unzipped(place: str, classes: Sequence[str], cache: Path) -> str:
    if not is_zip(place):
        return place
    folder = unpacked(place, cache)
    is_meant = folder.name in classes or split_mentioned(folder.name)
    return str(folder.parent if is_meant else folder)


def _metadata(
    root: str, names: list[str], classes: Sequence[str], cache: Path, group: str | None
) -> Scan | None:
    """The files in which Hugging Face and Roboflow keep a folder's labels, if any has labels."""
    found = (storage.described(f"{root}/{x}", x) for x in names if re.search(METADATA, x))
    with suppress(NoSuchColumn):
        if tables := [*filter(None, found)]:
            scan = scan_files(root, tables, classes, cache, Named(group=group), None)
            return scan if any(scan.labels.values) else None
    return None


def _lay_over(columns: dict[str, Any], keys: list[str], described: Scan) -> None:
    """What the metadata says of an image counts. One that it does not list has no label."""
    said = {row["key"]: row for row in described.index.table.select(_DESCRIBED).to_pylist()}
    if not said.keys() & keys:
        raise UserError(
            f"The metadata in {described.root} names none of its images, such as {min(said)}. "
            "Correct it, or give that file with data=table."
        )
    rows = [said.get(key, {}) for key in keys]
    columns["label"], columns["group"] = ([row.get(x) for row in rows] for x in ("label", "group"))
    columns["split"] = [
        x.get("split") or own for x, own in zip(rows, columns["split"], strict=True)
    ]


def _listed(place: str, dead: list[str]) -> tuple[str, list[str], list[str], dict[str, Any]]:
    """The folder, its images in order, its other files, and what a listing says of the images."""
    if storage.is_url(place):
        root, files = storage.find(place)
        found = [file for file in files if storage.ending(file.name) in images.SUFFIXES]
        columns = {"size": [file.size for file in found], "checksum": [f.mark for f in found]}
        keys, names = [file.name for file in found], [file.name for file in files]
    elif Path(place).is_dir():
        root, names, columns = place, sorted(storage.list_files(Path(place), dead=dead)), {}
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
