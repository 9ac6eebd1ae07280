"""`data=table` and `data=webdataset`: the pool, the test set and the labels that exist."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from deepal.data import storage
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource
from deepal.data.folder import ending
from deepal.data.scanners.labels import class_numbers, names_said, remarks_on_labels, rows_to_test
from deepal.data.scanners.rows import Rows
from deepal.data.scanners.table_files import PARQUET, open_table
from deepal.data.source import Data, class_names
from deepal.data.survey import deep_range, survey
from deepal.errors import UserError
from deepal.runtime.paths import cache_folder


def load_table(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    decoder: Decoder | None = None,
    multilabel: bool = False,
    cache: str | None = None,
) -> Data:
    if path is None:
        raise UserError("data=table needs data.path: a CSV, Parquet or JSON Lines file.")
    names, place = [] if classes is None else class_names(classes), storage.absolute(path)
    rows = Rows.of_tables(place, cache_folder(cache), image_column, label_column, names)
    return as_data(rows, names or _stated_classes(rows, place), decoder, multilabel)


def load_webdataset(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    decoder: Decoder | None = None,
    multilabel: bool = False,
    cache: str | None = None,
) -> Data:
    if path is None:
        raise UserError("data=webdataset needs data.path: a folder of tar files, or a pattern.")
    names = [] if classes is None else class_names(classes)
    rows = Rows.of_shards(storage.absolute(path), cache_folder(cache), names)
    return as_data(rows, names, decoder, multilabel)


def as_data(rows: Rows, classes: list[str], decoder: Decoder | None, multilabel: bool) -> Data:
    """As in a folder: labelled test rows are the test set, and other splits are not used."""
    names, numbers = class_numbers(rows, classes, multilabel)
    kinds = [value or "" for value in rows.splits.values]
    labelled, distinct = rows.labels.where(numbers >= 0), rows.distinct()
    tested = rows_to_test(rows, numbers) & distinct
    offered = [kind in ("", "pool", "train") or "train" not in kinds for kind in kinds]
    pooled = rows.splits.where(offered) & ~tested & distinct
    if not pooled.any():  # One split, given by itself, is there to be labelled.
        pooled, tested = distinct, tested & False
    pool, decoder = rows.reader(pooled), decoder or Decoder()
    decoder = decoder if decoder.range else Decoder(deep_range(pool))
    seen = survey(pool, decoder, rows.root)
    known = numbers[rows.labels.codes[pooled]] if labelled[pooled].any() else np.full(1, -1)
    is_whole = known.min() >= 0
    if is_whole and len(names) > 1 and known.min() == known.max() and not multilabel:
        raise UserError(f"All images in {rows.root} are of one class. Add some of another.")
    given = [] if is_whole else np.flatnonzero(known >= 0).tolist()
    counts = {"in the pool": pooled.sum(), "in the test set": tested.sum()}
    counts |= {
        "of other splits": (distinct & ~pooled & ~tested).sum(),
        "repeated": (~distinct).sum(),
    }
    said = ", ".join(f"{count:,} {role}" for role, count in counts.items() if count)
    test = (
        ImageSource(rows.reader(tested), seen.size, decoder=decoder, seen=seen)
        if tested.any()
        else None
    )
    doubts = rows.folders.remarks if "" in kinds else []
    if "pool" in kinds:
        doubts.append("Rows whose split is not train, val or test are in the pool.")
    return Data(
        train=ImageSource(pool, seen.size, decoder=decoder, seen=seen),
        classes=names,
        truth=known if is_whole else None,
        test=test,
        test_truth=numbers[rows.labels.codes[tested]] if test else None,
        mirrors=seen.coloured,
        initial_labels={id: names[known[id]] for id in given},
        has_label_cells=rows.has_label_column,
        remarks=[
            *rows.remarks,
            *doubts,
            *remarks_on_labels(rows, names, numbers),
            f"Rows: {said}.",
        ],
    )


def _stated_classes(rows: Rows, path: str) -> list[str]:
    """Those that a Parquet file names for its labels, in their order, used or not."""
    first = next((file for file in storage.find(path)[1] if ending(file.name) in PARQUET), None)
    stated = open_table(first, bool).classes.values() if first else ()
    used = {name for some in names_said(rows, (), True) for name in some or ()} if stated else set()
    fitting = (class_names(names) for names in stated if used <= {*class_names(names)})
    return next(fitting, [])
