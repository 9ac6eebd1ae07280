"""The scanner of an image folder, whose layout gives the splits and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deepal.data import images, storage
from deepal.data.archives import is_zip, unpacked
from deepal.data.index import index_rows
from deepal.data.scanners.columns import Named
from deepal.data.scanners.labels import names_in
from deepal.data.scanners.locating import Locator
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits, split_mentioned, split_named
from deepal.data.scanners.table_files import CSV, NoSuchColumn
from deepal.data.scanners.tables import scan_files
from deepal.data.survey import kinds_of, passed_over
from deepal.errors import MOST_SHOWN, UserError
from deepal.runtime.keys import Columns, Keys, as_column

METADATA = r"(^|/)(metadata\.(csv|jsonl|parquet)|_classes\.csv)$"
_DESCRIBED = ["key", "label", "split", "group"]
UNNAMED = Named()


def scan_folder(
    place: str, classes: Sequence[str] = (), cache: Path | None = None, named: Named = UNNAMED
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
    described = cache and _metadata(root, others, keys, classes, cache, named)
    if described:
        _lay_over(columns, keys, described)
    index = Columns([pa.table(index_rows(as_column(keys), **columns))])
    in_pool = {label for label, split in rows.values() if label and split != "test"}
    found = in_pool or {label for label, _ in rows.values() if label}
    scan = Scan("folder", root, index, classes or sorted(found))
    if described:
        scan.classes, scan.grouped_by = described.classes, described.grouped_by
        scan.has_label_cells, scan.remarks = True, described.remarks
        others = [name for name in others if not re.search(METADATA, name)]
    scan.remarks += _remarks_on_splits(folders, scan, splits)
    tables = [name for name in others if storage.ending(name) in CSV and "/" not in name]
    if tables and not any(scan.labels.values):
        scan.remarks.append(
            f"If {tables[0]} has labels, give it as data.labels, or set data=table."
        )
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
    root: str, names: list[str], keys: list[str], classes: Sequence[str], cache: Path, named: Named
) -> Scan | None:
    """The files in which Hugging Face and Roboflow keep a folder's labels, if any clearly has."""
    found = (storage.described(f"{root}/{x}", x) for x in names if re.search(METADATA, x))
    if str(named.label).lower() == "false" or not (tables := [*filter(None, found)]):
        return None
    with suppress(*[NoSuchColumn] * (named.label is None)):
        clear = replace(named, may_guess=False)
        scan = scan_files(root, tables, classes, cache, clear, Locator(root, None))
        if any(scan.labels.values) and not {*keys}.isdisjoint(Keys(scan.index)):
            scan.require_consistent()
            return scan
    return None


def _lay_over(columns: dict[str, Any], keys: list[str], described: Scan) -> None:
    """What the metadata says of an image counts. Its folder labels it only if that is a class."""
    said = {row["key"]: row for row in described.index.table.select(_DESCRIBED).to_pylist()}
    classes = {*described.classes, *(x for y in described.labels.values if y for x in names_in(y))}
    columns["group"] = [said.get(key, {}).get("group") for key in keys]
    for at, (key, folder) in enumerate(zip(keys, columns["label"], strict=True)):
        row, folder = said.get(key, {}), folder if folder in classes else None
        given = row.get("label")
        if folder and given and not given.isdecimal() and folder not in names_in(given):
            raise UserError(
                f'{key} lies in the folder of "{folder}", and the metadata says "{given}". Correct '
                "one of them, or to go by the folders, set data.label_column=false."
            )
        columns["label"][at] = given or folder
        columns["split"][at] = row.get("split") or columns["split"][at]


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
