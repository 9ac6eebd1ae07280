"""From a scan to a data set: the pool, the test set, and the labels that exist."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from deepal.data import storage
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource
from deepal.data.scanners.columns import Named
from deepal.data.scanners.folder import scan_folder
from deepal.data.scanners.labels import class_numbers, remarks_on_labels
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.shards import scan_shards
from deepal.data.scanners.tables import scan_tables
from deepal.data.source import Data, class_names
from deepal.data.survey import decoder_for, survey
from deepal.errors import UserError
from deepal.runtime.paths import cache_folder


def load_folder(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    decoder: Decoder | None = None,
    multilabel: bool = False,
    cache: str | None = None,
    group: str | None = None,
    first_label: int | None = None,
    label_column: str | None = None,
) -> Data:
    if path is None:
        raise UserError("data=folder needs data.path: the folder that holds the images.")
    named = Named(label=label_column, group=group)
    scan = scan_folder(storage.absolute(path), _names(classes), cache_folder(cache), named)
    return dataset_of(scan, decoder, multilabel, first_label)


def load_table(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    decoder: Decoder | None = None,
    multilabel: bool = False,
    cache: str | None = None,
    group: str | None = None,
    first_label: int | None = None,
    images: str | None = None,
) -> Data:
    if path is None:
        raise UserError("data=table needs data.path: a CSV, Parquet or JSON Lines file.")
    named, within = Named(image_column, label_column, group), images and storage.absolute(images)
    scan = scan_tables(storage.absolute(path), _names(classes), cache_folder(cache), named, within)
    return dataset_of(scan, decoder, multilabel, first_label)


def load_webdataset(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    decoder: Decoder | None = None,
    multilabel: bool = False,
    cache: str | None = None,
    group: str | None = None,
    first_label: int | None = None,
    image_column: str | None = None,
) -> Data:
    if path is None:
        raise UserError("data=webdataset needs data.path: a folder of tar files, or a pattern.")
    named = Named(image_column, group=group)
    scan = scan_shards(storage.absolute(path), _names(classes), cache_folder(cache), named)
    return dataset_of(scan, decoder, multilabel, first_label)


def dataset_of(
    scan: Scan, decoder: Decoder | None, multilabel: bool, first_label: int | None = None
) -> Data:
    """If all of the pool has labels, they are the truth. If some has, the run starts from those.

    decoder: what it leaves open is taken from the pool.
    """
    scan.require_images()
    scan.first_label = first_label
    names, numbers = class_numbers(scan, multilabel)
    labelled, distinct = scan.labels.where(numbers >= 0), scan.distinct()
    tested = scan.tested(labelled) & distinct
    pooled = scan.offered() & distinct & ~tested
    if not pooled.any():  # A test split that is given by itself is the pool.
        pooled, tested = distinct, tested & False
    known = numbers[scan.labels.codes[pooled]] if labelled[pooled].any() else np.full(1, -1)
    is_fully_labelled = known.min() >= 0
    if is_fully_labelled and len(names) > 1 and known.min() == known.max() and not multilabel:
        raise UserError(f"All images in {scan.root} are of one class. Add some of another.")

    pool = scan.reader(pooled)
    decoder = decoder_for(pool, decoder or Decoder())
    seen = survey(pool, decoder, scan.root)
    train = ImageSource(pool, seen.size, decoder=decoder, seen=seen)
    if scan.is_folder and pool.is_local:  # Elsewhere, each start would fetch all the test images.
        damaged = train.reading(scan.reader(tested)).unreadable(np.arange(tested.sum()))
        tested[np.flatnonzero(tested)[damaged]] = False
    test = train.reading(scan.reader(tested)) if tested.any() else None
    given = [] if is_fully_labelled else np.flatnonzero(known >= 0).tolist()
    remarks = [] if scan.is_folder else _remarks_on_rows(scan, pooled, tested, distinct)
    return Data(
        train=train,
        classes=names,
        truth=known if is_fully_labelled else None,
        test=test,
        test_truth=numbers[scan.labels.codes[tested]] if test else None,
        mirrors=seen.coloured,
        initial_labels={id: names[known[id]] for id in given},
        groups=scan.groups(pooled),
        test_groups=scan.groups(tested),
        first_label=scan.first_label,
        has_label_cells=scan.has_label_cells,
        remarks=[*scan.remarks, *remarks_on_labels(scan, names, numbers), *remarks],
    )


def _remarks_on_rows(
    scan: Scan, pooled: np.ndarray, tested: np.ndarray, distinct: np.ndarray
) -> list[str]:
    remarks = scan.folders.remarks if scan.folders and None in scan.splits.values else []
    if "pool" in scan.splits.values:
        remarks.append("Rows whose split is not train, val or test are in the pool.")
    roles = {
        "in the pool": pooled,
        "in the test set": tested,
        "of other splits": distinct & ~pooled & ~tested,
        "repeated": ~distinct,
    }
    said = ", ".join(f"{rows.sum():,} {role}" for role, rows in roles.items() if rows.any())
    return [*remarks, f"Rows: {said}."]


def _names(classes: Iterable[object] | None) -> list[str]:
    return [] if classes is None else class_names(classes)
