"""Encoded images as a source, decoded on all cores."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from deepal.data import images, remote
from deepal.data.decoder import Decoder
from deepal.data.framing import CENTRE, Framing, Size
from deepal.data.reader import GONE_VERSION, Reader
from deepal.data.source import Source, StoredFile, digest
from deepal.data.storage import InMemory
from deepal.data.survey import Survey
from deepal.records import Identity, Ids
from deepal.runtime.ahead import map_ahead
from deepal.runtime.launched import available_cores

log = logging.getLogger(__name__)
T = TypeVar("T")

SAMPLED_FILES = 64
MOST_BYTES_IN_MEMORY = 8 << 20  # of one file
GONE = "0-gone"  # The contents of a file that is not there.
_DAMAGED = "%s is damaged (%s), and is left out."
_GONE = "%s is gone or cannot be reached, and is left out."
_TOO_LARGE = "%s has %s. It is left out until you scale it down."


class ImageSource(Source):
    """The images of `reader`, decoded to one `size` (W, H)."""

    def __init__(
        self,
        reader: Reader,
        size: Size,
        framing: Framing = CENTRE,
        decoder: Decoder = images.USUAL,
        seen: Survey | None = None,
    ) -> None:
        self.reader, self.size, self.framing = reader, size, framing
        self._decoder, self.seen = decoder, seen
        self._warned_of = set(seen.notes if seen else ())  # The survey's notes are logged already.
        self._sampled: list[str] = []
        self._in_memory: dict[int, StoredFile] = {}
        self.damaged: set[int] = set()  # Found so far, and named once each.

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def keys(self) -> Sequence[str]:
        return self.reader.keys

    @property
    def is_listed(self) -> bool:
        """Whether `stamp` shows it when an image is replaced under its name."""
        return self.reader.listing is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, self.size[1], self.size[0])

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    def key(self, id: int) -> str:
        return self.keys[id]

    def file(self, id: int) -> StoredFile:
        return self._in_memory.get(id) or self.reader.file(id)

    def in_memory(self, ids: Ids) -> Self:
        """The same images, with these files read now, so that one read serves all that follows."""
        other = copy(self)
        other._in_memory = dict(zip(ids.tolist(), self._of_each_file(_read, ids), strict=True))
        return other

    @property
    def decoder(self) -> Decoder:
        return self._decoder

    def fetch(self, ids: Ids) -> Tensor:
        pixels = np.zeros((len(ids), *self.shape[1:], 3), np.uint8)

        def fill(rows: Ids) -> None:
            for row, id in zip(rows.tolist(), ids[rows].tolist(), strict=True):
                try:
                    pixels[row] = self._decoded(id)
                except images.Gone:
                    self._leave_out(id, _GONE)
                except images.Damaged as error:
                    too_large = isinstance(error, images.TooLarge)
                    self._leave_out(id, _TOO_LARGE if too_large else _DAMAGED, error)

        self._on_all_cores(fill, ids)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        """Each chunk is decoded while the one before it is in use."""
        return map_ahead(lambda ids: (ids, self.fetch(ids)), chunks)

    def unreadable(self, ids: Ids) -> list[int]:
        for rows in self.reader.batches(ids):
            self.at((8, 8), CENTRE).fetch(ids[rows][self.present(ids[rows])])
        return [id for id in ids.tolist() if id in self.damaged]

    def present(self, ids: Ids) -> np.ndarray:
        """A mask of the files that exist. The others count as damaged."""
        files = (self.file(id) for rows in self.reader.batches(ids) for id in ids[rows].tolist())
        there = np.array([file.exists() for file in files], bool)
        for id in ids[~there].tolist():
            self._leave_out(id, _GONE)
        return there

    def failed(self, ids: Ids) -> np.ndarray:
        return np.isin(ids, list(self.damaged))

    def versions(self, ids: Ids) -> Ids:
        """Look the files up now. See `Reader.versions`."""
        versions = self.reader.versions(ids)
        if not all(map(self.reader.is_missing, ids[versions == GONE_VERSION])):
            self._require_images()
        return versions

    def _require_images(self) -> None:
        """If all the images are gone, as with an unplugged disk, none of them is left out."""
        if not self.reader.is_there():
            raise remote.Outage(
                f"The images of {self.reader.root} are gone, such as {self.keys[0]}. Restore them, "
                "correct data.path, or take them out of the data. Nothing is lost."
            )

    def expect(self, ids: Ids) -> None:
        self.reader.expect(ids)

    def _of_each_file(self, function: Callable[[StoredFile], T], ids: Ids) -> list[T]:
        parts = self._on_all_cores(lambda rows: [function(self.file(id)) for id in ids[rows]], ids)
        return [found for part in parts for found in part]

    def _on_all_cores(self, work: Callable[[Ids], T], ids: Ids) -> list[T]:
        """`work` for each part of the rows of `ids`."""
        if len(ids) < 2:
            return [work(np.arange(len(ids)))]
        with ThreadPoolExecutor(threads := available_cores()) as pool:
            parts = (
                np.array_split(rows, min(len(rows), 4 * threads))
                for rows in self.reader.batches(ids)
            )
            return [done for some in parts for done in pool.map(work, some)]

    def _decoded(self, id: int) -> np.ndarray:
        def tell(note: str) -> None:
            if note not in self._warned_of:
                self._warned_of.add(note)
                log.warning(remark_on(self.keys[id], note))

        return images.decode(self.file(id), self.size, self.framing, self.decoder, tell)

    def _leave_out(self, id: int, message: str, *causes: Exception) -> None:
        if id not in self.damaged:
            if not self.reader.is_missing(id):
                self._require_images()
                log.warning(message, self.file(id), *causes)
            self.damaged.add(id)

    def fit(self, side: int) -> Self:
        return self.at(self.size if max(self.size) <= side else (min(*self.size, side),) * 2)

    def at(self, size: Size, framing: Framing | None = None) -> Self:
        other = copy(self)
        other.size, other.framing = size, framing or self.framing
        return other

    def contents(self, ids: Ids) -> list[str]:
        """Each is `<size>-<digest>`."""
        return self._of_each_file(_content, ids)

    def looks(self, ids: Ids) -> list[str]:
        return self._of_each_file(images.look, ids)

    def identities(self, ids: Ids) -> list[Identity]:
        found: list[Identity] = []
        for some in (ids[rows] for rows in self.reader.batches(ids)):  # Each is fetched once.
            found += map(
                Identity, self.versions(some).tolist(), self.contents(some), self.looks(some)
            )
        return found

    def is_alike(self, look: str, other: str) -> bool:
        return look == other

    def may_hold(self, contents: Iterable[str]) -> Ids | None:
        """The files that have the size of any of `contents`. None if their sizes are not known."""
        sizes = self.reader.sizes()
        return None if sizes is None else np.flatnonzero(np.isin(sizes, _sizes_in(contents)))

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> Self:
        return self.reading(self.reader.take(positions, keys))

    def reading(self, reader: Reader) -> Self:
        """Other images, decoded in the same way."""
        return type(self)(reader, self.size, self.framing, self.decoder, self.seen)

    def sample_ids(self, count: int) -> Ids:
        return self.reader.sample_ids(count)

    def fingerprint(self) -> str:
        return digest(self.reader.names, *self._sampled_contents())

    @property
    def usual_bytes(self) -> int:
        """The mean size of the files, or of a sample."""
        if (sizes := self.reader.sizes()) is None:
            sizes = _sizes_in(self._sampled_contents())
        return 1 + int(sizes.mean())

    def _sampled_contents(self) -> list[str]:
        """Read once and then kept, like the reader's listing."""
        if not self._sampled:
            self._sampled += self.contents(self.sample_ids(SAMPLED_FILES))
        return self._sampled

    def stamp(self) -> str:
        listing = self.reader.listing
        return digest(self.reader.names, self.reader.root if listing is None else listing.tobytes())

    @property
    def decoding(self) -> str:
        values = self.decoder.range, self.decoder.alpha is not False
        return f"{images.DECODER_VERSION} {values} {self.size} {self.framing}"


def remark_on(key: str, note: str) -> str:
    return f"{key} {note}. Other such files are not named."


def _sizes_in(contents: Iterable[str]) -> Ids:
    return np.array([int(content.partition("-")[0]) for content in contents], np.int64)


def _read(stored: StoredFile) -> StoredFile:
    """A file that is large, or gone, stays as it is."""
    with suppress(*images.GONE_ERRORS), stored.open("rb") as file:
        if file.seek(0, os.SEEK_END) <= MOST_BYTES_IN_MEMORY:
            file.seek(0)
            return InMemory(stored, file.read())
    return stored


def _content(stored: StoredFile) -> str:
    """`<size>-<digest>`, hashed in pieces, or `GONE`."""
    with suppress(*images.GONE_ERRORS), stored.open("rb") as file:
        hasher = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        hasher.update(b"\0")
        return f"{file.seek(0, os.SEEK_END)}-{hasher.hexdigest()[:24]}"
    return GONE


def decoder_of(span: list[float] | None, alpha: bool | None) -> Decoder:
    return Decoder((span[0], span[1]) if span else None, alpha)
