"""What the layout of an image folder says: the pool, the test set, and which labels exist."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median_low
from unicodedata import normalize

import numpy as np

from deepal.data import images
from deepal.data.encoded import ImageSource
from deepal.data.folder import FolderReader, list_images
from deepal.data.source import Data, class_names, spread
from deepal.errors import UserError, suggest
from deepal.records import Ids

OTHER_SPLITS = ("val/", "valid/", "validation/")


def load_folder(path: str | Path | None, classes: Iterable[object] | None = None) -> Data:
    """`test/<class>/…` is the test set, and all else the pool.

    An image there has a label if it lies in `train/<class>/`, or in a top folder that is named
    as one of `classes`. If all do, they are the truth. If some do, the run starts from those.
    """
    if path is None:
        raise UserError("data=folder needs data.path: the folder that holds the images.")
    root = Path(str(path)).expanduser()
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Set data.path to the folder with the images.")
    keys = image_keys(root)
    named = [] if classes is None else class_names(classes)
    tests = {key: name for key in keys if (name := _class_in("test", key))}
    if not (pool := pool_keys(keys)):
        raise UserError(f"{root} holds test images only. Add those to label, outside test/.")
    known = {key: name for key in pool if (name := class_of(key, named))}
    names = named or sorted(set(known.values()) or set(tests.values()))
    numbers, complete = _numbers(known, names), len(known) == len(pool)
    if complete and len(names) > 1 and len(set(known.values())) == 1:
        raise UserError(f"All images in {root} are of one class. Add some of another.")

    size, coloured = _survey(root, pool)
    listed = ImageSource(FolderReader(root, list(tests)), size)
    for id in listed.unreadable(np.arange(len(tests))):
        del tests[listed.keys[id]]
    return Data(
        train=ImageSource(FolderReader(root, pool), size),
        classes=names,
        truth=numbers if complete else None,
        test=ImageSource(FolderReader(root, list(tests)), size) if tests else None,
        test_truth=_numbers(tests, names) if tests else None,
        mirrors=coloured,
        initial_labels={}
        if complete
        else {id: known[key] for id, key in enumerate(pool) if key in known},
    )


def image_keys(root: Path) -> list[str]:
    if not (keys := sorted(list_images(root))):
        raise UserError(
            f"{root} holds no images. Give a folder with files that end in "
            f"{', '.join(sorted(images.SUFFIXES))}."
        )
    if any(key[-5:].lower() in images.HEIC for key in keys):
        images.enable_heic()  # Fail now, and not halfway through the pool.
    return keys


def pool_keys(keys: Iterable[str]) -> list[str]:
    """Those that are neither test images nor, beside `train/`, another split."""
    keys = [key for key in keys if not _class_in("test", key)]
    has_train = any(key.startswith("train/") for key in keys)
    return [key for key in keys if not (has_train and key.startswith(OTHER_SPLITS))]


def class_of(key: str, classes: Sequence[str]) -> str:
    """The class that an image's folder gives it, or nothing."""
    return _class_in("train", key) or _top(key, classes)


def _class_in(split: str, key: str) -> str:
    """`cat` in `train/cat/a.jpg`, and nothing in `train/a.jpg`."""
    parts = key.split("/", 2)
    return normalize("NFC", parts[1]) if len(parts) == 3 and parts[0] == split else ""


def _top(key: str, classes: Sequence[str]) -> str:
    folder, inside, _ = key.partition("/")
    name = normalize("NFC", folder) if inside else ""
    return name if name in classes else next((c for c in classes if c.lower() == name.lower()), "")


def _numbers(labels: dict[str, str], names: Sequence[str]) -> Ids:
    index = {name: number for number, name in enumerate(names)}
    for key, name in labels.items():
        if name not in index:
            raise UserError(
                f'{key}: "{name}" is not a class of the pool. {suggest(name, names)}\n'
                "Rename its folder, or list every class in data.classes."
            )
    return np.array([index[name] for name in labels.values()], np.int64)


def _survey(root: Path, keys: Sequence[str]) -> tuple[tuple[int, int], bool]:
    """From a sample: the size that the images share or a typical square, and if any has colour."""
    sizes, coloured = [], False
    for id in spread(len(keys), 32):
        try:
            image = images.open_image(root / keys[id], least_side=512)
        except images.Damaged as error:
            cause = f"{keys[id]}: {error}"
            continue
        sizes.append(image.size)
        coloured |= bool(np.ptp(np.asarray(image.resize((8, 8))), axis=2).any())
    if not sizes:
        raise UserError(f"No image in {root} can be read ({cause}). Check the files.")
    side = median_low(min(size) for size in sizes)
    return (sizes[0] if len(set(sizes)) == 1 else (side, side)), coloured
