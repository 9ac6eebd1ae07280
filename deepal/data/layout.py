"""What the layout of an image folder says: the pool, the test set, and which labels exist."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from deepal.data import images, storage
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource
from deepal.data.fetching import RemoteFolderReader
from deepal.data.folder import FolderReader, ending, image_keys
from deepal.data.reader import Reader
from deepal.data.source import Data, class_names
from deepal.data.splits import Splits, split_named
from deepal.data.survey import deep_range, kinds_of, passed_over, survey
from deepal.errors import MOST_SHOWN, UserError, suggest
from deepal.records import Ids


def load_folder(
    path: str | Path | None, classes: Iterable[object] | None = None, decoder: Decoder | None = None
) -> Data:
    """`test/<class>/…` is the test set, and all else the pool, but for other splits.

    An image there has a label if it lies in `train/<class>/`, or in a top folder that is named
    as one of `classes`. If all do, they are the truth. If some do, the run starts from those.
    decoder: without a range, it gets that of the pool.
    """
    if path is None:
        raise UserError("data=folder needs data.path: the folder that holds the images.")
    root, decoder = str(path), decoder or Decoder()
    keys, others, reader = images_under(root)
    splits = Splits([] if classes is None else class_names(classes)).among(keys)
    tests = {key: name for key in keys if (name := splits.test_class(key))}
    if not (pool := splits.pool(keys)):
        raise UserError(f"{root} holds test images only. Add those to label, outside test/.")
    known = {key: name for key in pool if (name := splits.class_of(key))}
    names = splits.classes or sorted(set(known.values()) or set(tests.values()))
    numbers, complete = _numbers(known, names), len(known) == len(pool)
    if complete and len(names) > 1 and len(set(known.values())) == 1:
        raise UserError(f"All images in {root} are of one class. Add some of another.")

    if not decoder.range:
        decoder = Decoder(deep_range(reader(pool)))
    seen, remarks = survey(reader(pool), decoder, root), _taken_as(keys, pool, tests, splits)

    def source(keys: Iterable[str]) -> ImageSource:
        return ImageSource(reader(list(keys)), seen.size, decoder=decoder, seen=seen)

    checked = np.arange(0 if storage.is_url(root) else len(tests))  # Or each start would fetch all.
    for id in (listed := source(tests)).unreadable(checked):
        del tests[listed.keys[id]]
    given = {id: known[key] for id, key in enumerate(pool) if key in known}
    return Data(
        train=source(pool),
        classes=names,
        truth=numbers if complete else None,
        test=source(tests) if tests else None,
        test_truth=_numbers(tests, names) if tests else None,
        mirrors=seen.coloured,
        initial_labels={} if complete else given,
        remarks=[*remarks, passed_over(kinds_of(others))] if others else remarks,
    )


def images_under(root: str) -> tuple[list[str], list[str], Callable[[list[str]], Reader]]:
    """The keys of a folder's images and of its other files, and a reader for any of the first."""
    if not storage.is_url(place := storage.absolute(root).rstrip("/") or "/"):
        if not (folder := Path(root.removeprefix("file://")).expanduser()).is_dir():
            raise UserError(
                f"{folder} is not a folder. Set data.path to the folder with the images."
            )
        return *image_keys(folder), partial(FolderReader, folder)
    place, files = storage.find(place)
    listed = {file.name: file for file in files if ending(file.name) in images.SUFFIXES}
    if not listed:
        raise UserError(f"{root} holds no images. Give a folder of JPEG, PNG or other image files.")
    others = [file.name for file in files if file.name not in listed]
    return [*listed], others, partial(RemoteFolderReader, place, listed=listed)


def _taken_as(
    keys: Sequence[str], pool: Sequence[str], tests: Collection[str], splits: Splits
) -> list[str]:
    """What became of each top folder, where any is named as a split."""
    offered = set(pool)
    counts = Counter(
        (
            key.partition("/")[0],
            "the test set" if key in tests else "in the pool" if key in offered else "not used",
        )
        for key in keys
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


def _numbers(labels: dict[str, str], names: Sequence[str]) -> Ids:
    index = {name: number for number, name in enumerate(names)}
    for key, name in labels.items():
        if name not in index:
            raise UserError(
                f'{key}: "{name}" is not a class of the pool. {suggest(name, names)}\n'
                "Rename its folder, or list every class in data.classes."
            )
    return np.array([index[name] for name in labels.values()], np.int64)
