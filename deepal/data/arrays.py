"""Items that are the rows of an array, in memory or memory-mapped."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepal.data.cache import differ
from deepal.data.decoder import Decoder
from deepal.data.downloads import on_this_disk
from deepal.data.embedded import (
    DIGESTS,
    INDEXES,
    INNER,
    KEYS,
    NOTE,
    Embedded,
    EmbeddedImages,
    read_embedded,
)
from deepal.data.groups import of_array
from deepal.data.labels import with_labels
from deepal.data.source import Data, Source, StoredFile, View, as_number, digest
from deepal.data.transfer import send
from deepal.errors import UserError
from deepal.records import Identity, Ids
from deepal.runtime.keys import Keys

NAMES = ("x_train", "y_train", "x_test", "y_test")
GROUPS = ("group_train", "group_test")
_BESIDE = (*KEYS.values(), *INDEXES.values(), *DIGESTS.values(), *INNER.values(), NOTE)
SKETCHED = 32  # So many of a row's features are its look.
FILES = (*(f"{name}.npy" for name in NAMES + GROUPS), *_BESIDE)


class ArraySource(Source):
    """Rows of an array or a tensor. Images come out channels first, unless `as_given`.

    inner: [N, …], the features of a trunk's inner layers, where the rows are those of its output.
    """

    inner: np.ndarray | None = None

    def __init__(
        self, rows: NDArray[Any] | Tensor, *, as_given: bool = False, stamp: str | None = None
    ) -> None:
        self.rows, self.as_given, self._stamp = rows, as_given, stamp

    def __len__(self) -> int:
        return len(self.rows)

    def fetch(self, ids: Ids) -> Tensor:
        if isinstance(self.rows, Tensor):
            items = self.rows.detach()[send(ids, self.rows.device)]
        else:
            items = _gather(self.rows, ids)
        if self.as_given:
            return items
        if items.dtype not in (torch.uint8, torch.float16, torch.float32):
            items = items.float()
        return channels_first(items)

    def stored(self, ids: Ids) -> list[tuple[np.ndarray, Ids]]:
        rows = self.rows
        is_plain = isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.flags.c_contiguous
        return [(np.asarray(rows), ids)] if is_plain and rows.dtype in (np.half, np.single) else []

    def identities(self, ids: Ids) -> list[Identity]:
        parts = (self.fetch(ids[start : start + 256]) for start in range(0, len(ids), 256))
        rows = (row for part in parts for row in part.float().cpu().numpy())
        return [Identity(0, digest(row.tobytes())[:12], "") for row in rows]

    def stamp(self) -> str | None:
        if self._stamp is None and type(self.rows) is np.ndarray and self.rows.flags.c_contiguous:
            return hashlib.sha256(self.rows.data).hexdigest()
        return self._stamp

    def with_inner_layers(self) -> Source:
        return self if self.inner is None else _WithInnerRows(self, self.inner)

    def unconverted(self) -> Self:
        """With the rows just as they were given."""
        other = copy(self)
        other.as_given = True
        vars(other).pop("_first", None)
        return other


@dataclass(eq=False)
class EmbeddedRows(ArraySource):
    """Features that `deepal embed` wrote. digests: [N], of their images, unless that file is gone.

    encoder: what tells these features from those of another model.
    """

    rows: NDArray[Any] | Tensor
    keys: Keys
    digests: np.ndarray | None
    images: EmbeddedImages | None
    encoder: dict[str, Any]
    as_given = False
    is_listed = True

    def key(self, id: int) -> str:
        return self.keys[id]

    def file(self, id: int) -> StoredFile | None:
        return self.images.file(id) if self.images else None

    @property
    def decoder(self) -> Decoder:
        return self.images.decoder if self.images else Decoder()

    def stamp(self) -> str:
        names = self.keys.digest if self.keys.is_index else "\n".join(self.keys)
        images = "" if self.digests is None else hashlib.sha256(self.digests.data).hexdigest()
        return digest(names, self.fingerprint(), images)

    def contents(self, ids: Ids) -> list[str]:
        if self.digests is None:
            return [""] * len(ids)
        return [f"{number:016x}" for number in self.digests[ids].tolist()]

    def looks(self, ids: Ids) -> list[str]:
        rows = self.fetch(ids)[:, :SKETCHED].float().cpu().numpy()
        return [row.astype("<f2").tobytes().hex() for row in rows]

    def versions(self, ids: Ids) -> Ids:
        return np.array([identity.version for identity in self.identities(ids)], np.int64)

    def identities(self, ids: Ids) -> list[Identity]:
        pairs = zip(self.contents(ids), self.looks(ids), strict=True)
        return [Identity(as_number(digest(*pair)), *pair) for pair in pairs]

    def is_alike(self, look: str, other: str) -> bool:
        """Up to the rounding of another precision."""
        rows = (np.frombuffer(bytes.fromhex(text), "<f2")[None] for text in (look, other))
        return len(look) == len(other) and not differ(*rows)[0]

    def may_hold(self, contents: Iterable[str]) -> Ids:
        wanted = np.array([int(content, 16) for content in contents if content], np.uint64)
        return np.flatnonzero(np.isin([] if self.digests is None else self.digests, wanted))


class _WithInnerRows(View):
    def __init__(self, base: Source, inner: np.ndarray) -> None:
        super().__init__(base)
        self.inner = inner

    def fetch(self, ids: Ids) -> Tensor:
        output = self.base.fetch(ids)
        return torch.cat([output, _gather(self.inner, ids).to(output.dtype)], 1)


class ChannelsFirst(View):
    """Channels first, whatever the layout of `base`."""

    def fetch(self, ids: Ids) -> Tensor:
        return channels_first(self.base.fetch(ids))


def channels_first(items: Tensor) -> Tensor:
    """[B, H, W] and [B, H, W, C] become [B, C, H, W]. The shorter end holds the channels."""
    if items.ndim == 3:
        return items.unsqueeze(1)
    if items.ndim == 4 and items.shape[3] < items.shape[1]:
        return items.permute(0, 3, 1, 2)
    return items


def load_arrays(
    path: str | Path | None,
    classes: Iterable[object] | None = None,
    images: str | None = None,
    cache: str | None = None,
) -> Data:
    """Read an .npz file, or map a folder of .npy files. images: where embedded ones lie now."""
    if path is None:
        raise UserError("data=arrays needs data.path: an .npz file or a folder of .npy files.")
    path = on_this_disk(path, cache, FILES)
    if not path.exists():
        raise UserError(
            f"{path} does not exist. Set data.path to an .npz file or a folder of .npy."
        )
    if path.suffix == ".npy":
        raise UserError(
            f"{path} is a single array. Name it x_train.npy, and set data.path to its folder."
        )
    embedded = read_embedded(path)
    beside = (path / f"{name}.npy" for name in NAMES + GROUPS)
    files = [path] if path.is_file() else [*filter(Path.exists, beside)]
    arrays: dict[str, NDArray[Any]] = {}
    for file in files:
        arrays |= read_arrays(file, NAMES + GROUPS)
    if "x_train" not in arrays:
        raise UserError(f"{path} holds no x_train. Name the arrays {', '.join(NAMES)}.")
    stamp = digest(*(f"{f.stat().st_size} {f.stat().st_mtime_ns}" for f in files))
    if embedded.classes and classes is not None:  # By name, since these may be in another order.
        arrays |= {n: embedded.names_of(arrays[n]) for n in ("y_train", "y_test") if n in arrays}
    data = from_arrays(arrays, embedded.classes if classes is None else classes, stamp=stamp)
    train = with_keys(data.train, embedded, "x_train", images)
    test = data.test and with_keys(data.test, embedded, "x_test", images)
    return replace(data, train=train, test=test, encoder=embedded.model, layers=embedded.layers)


def with_keys(source: Source, embedded: Embedded, name: str, images: str | None = None) -> Source:
    """The array `name`, with what `deepal embed` has written beside it."""
    assert isinstance(source, ArraySource)
    keys = embedded.keys_of(name, len(source))
    found = embedded.images_of(name, keys, images)
    if keys is not None:
        digests = embedded.digests_of(name, len(keys))
        source = EmbeddedRows(source.rows, keys, digests, found, embedded.encoder)
    source.inner = embedded.inner_of(name, tuple(source.rows.shape))
    return source


def from_arrays(
    arrays: Mapping[str, Any], classes: Iterable[object] | None = None, stamp: str | None = None
) -> Data:
    """Check arrays that are named as in `NAMES` and `GROUPS`, of which only x_train is required."""
    x_train, y_train, x_test, y_test = (arrays.get(name) for name in NAMES)
    if (x_test is None) != (y_test is None):
        raise UserError("A test set needs both x_test and y_test. Give both, or neither.")
    train = _source("x_train", x_train, stamp)
    test = None if x_test is None else _source("x_test", x_test, stamp)
    if test and test.shape != train.shape:
        raise UserError(
            f"x_train holds items of shape {train.shape}, but x_test of shape {test.shape}. "
            "Prepare both in the same way."
        )
    if test and (test.dtype == torch.uint8) != (train.dtype == torch.uint8):
        raise UserError("Only one of x_train and x_test is uint8. Give both the same dtype.")
    pool, tested = (
        of_array(name, arrays.get(name), len(source)) if source else None
        for name, source in zip(GROUPS, (train, test), strict=True)
    )
    data = with_labels(train, y_train, test, y_test, classes)
    return replace(data, groups=pool, test_groups=tested)


def _gather(rows: NDArray[Any], ids: Ids) -> Tensor:
    # `take` is the faster way, but it would first copy the whole of a strided array.
    taken = np.asarray(rows).take(ids, axis=0) if rows.flags.c_contiguous else rows[ids]
    return torch.from_numpy(taken.astype(taken.dtype.newbyteorder("="), copy=False))


def read_arrays(file: Path, names: Sequence[str] = NAMES) -> dict[str, NDArray[Any]]:
    """The file's one array, or those of `names` that it has."""
    try:
        if file.suffix == ".npy":
            return {file.stem: np.lib.format.open_memmap(file, "r")}
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            wanted = (name for name in archive if name in names or len(archive) == 1)
            return {name: np.asarray(archive[name]) for name in wanted}
    except MemoryError as error:  # NumPy asks for what the header states, before it reads.
        raise UserError(
            f"{file} states more data than fits in memory ({error}).\n"
            "If it is that large, unzip it into a folder, whose .npy files are read from disk. "
            "If not, it is damaged: save it again."
        ) from error
    except Exception as error:  # Between them, zipfile and NumPy raise nearly every kind.
        raise UserError(
            f"{file} cannot be read as NumPy data ({error}).\n"
            "Save it with numpy.savez or numpy.save, as numbers and not as Python objects."
        ) from error


def _source(name: str, rows: Any, stamp: str | None) -> ArraySource:
    if not isinstance(rows, Tensor):
        rows = np.asarray(rows)
        if rows.dtype.kind not in "buif":
            raise UserError(f"{name} holds {rows.dtype}. Give it numbers: uint8 or float.")
    if not 2 <= rows.ndim <= 4 or 0 in rows.shape:
        raise UserError(
            f"{name} has shape {tuple(rows.shape)}. Give one or more feature vectors as [N, D], "
            "or images as [N, H, W], [N, H, W, C] or [N, C, H, W]."
        )
    return ArraySource(rows, stamp=stamp and f"{name} {stamp}")
