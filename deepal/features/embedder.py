"""Making feature rows. Those that the cache holds for the same bytes are taken over."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from deepal.data import Source, nvjpeg
from deepal.data.cache import checksums
from deepal.data.encoded import ImageSource
from deepal.data.nvjpeg import GpuDecoder
from deepal.data.source import View, spread
from deepal.data.transfer import send
from deepal.features.encoder import TRIED_IMAGES, Encoder
from deepal.records import Ids
from deepal.runtime.ahead import map_ahead

PIECE, PIECE_BYTES = 256, 256 << 20  # The most files that are read into memory together.
# How close the features of images that the GPU decodes must come to those of Pillow's.
LEAST_COSINE = 0.997
CONTENTS = "contents.txt"
# How much of other entries' lists is searched for an unchanged file: about 1.5 million files.
MOST_INDEX_BYTES = 64 << 20


def as_digests(contents: Mapping[int, str], ids: Ids) -> np.ndarray:
    """64 bits of each file's contents, or 0 where those are not known."""
    held = (contents.get(id, "").partition("-")[2] for id in ids.tolist())
    return np.array([int(x[:16], 16) if len(x) > 16 else 0 for x in held], np.uint64)


class Prefetched(View):
    """The items `ids` of `base`, which are at hand as `items`."""

    def __init__(self, base: Source, ids: Ids, items: Tensor) -> None:
        super().__init__(base)
        self.items, self.rows = items, {id: row for row, id in enumerate(ids.tolist())}

    def fetch(self, ids: Ids) -> Tensor:
        return self.items[send(np.array([self.rows[id] for id in ids.tolist()]), self.items.device)]


class Piece(NamedTuple):
    """Some items, ready for the model. new: a mask of the `rows` that it must fill from `items`."""

    ids: Ids
    rows: np.ndarray
    contents: dict[int, str]
    new: np.ndarray
    items: Source


@dataclass
class Embedder:
    """entry: the folder on the encoder's shelf that the rows are for."""

    source: Source
    encoder: Encoder
    entry: Path

    def rows(self, ids: Ids) -> tuple[np.ndarray, dict[int, str]]:
        """[n, D], with zeros for a damaged file; and the contents of the files.

        While the model works on one piece of the files, the next two are being prepared.
        """
        if isinstance(self.source, ImageSource):
            pieces = map_ahead(
                partial(self._prepared, self.gpu_decoder), self._pieces(ids), depth=2
            )
        else:  # A Dataset may expect to be read on the caller's thread.
            pieces = iter([self._prepared(None, ids)])
        rows: list[np.ndarray] = []
        contents: dict[int, str] = {}
        for piece in pieces:
            if piece.new.any():
                features = self.encoder.embed_images(piece.items, piece.ids[piece.new])
                piece.rows[piece.new] = features.numpy()
            if isinstance(self.source, ImageSource):
                piece.rows[self.source.failed(piece.ids)] = 0
            rows.append(piece.rows)
            contents |= piece.contents
        return np.concatenate(rows), contents

    def afresh(self, ids: Ids) -> np.ndarray:
        """[n, D], decoded as in `rows`, with none taken over."""
        source, decoder, embed = self.source, self.gpu_decoder, self.encoder.embed_images
        if not (decoder and isinstance(source, ImageSource)):
            return embed(source, ids).numpy()
        pieces = ((part, decoder.fetch(source.in_memory(part), part)) for part in self._pieces(ids))
        return torch.cat([embed(Prefetched(source, *piece), piece[0]) for piece in pieces]).numpy()

    def rewritten(self, ids: Ids, digests: np.ndarray) -> np.ndarray:
        """A mask of the files whose bytes are not known to have these `digests`.

        Features that differ do not show that alone, since another decoder may have made them.
        """
        contents = dict(zip(ids.tolist(), self.source.contents(ids) or [], strict=False))
        return (as_digests(contents, ids) != digests) | (digests == 0)

    @cached_property
    def gpu_decoder(self) -> GpuDecoder | None:
        """One that has passed a trial on a few of the images. Float32 keeps to Pillow."""
        source, device, embed = self.source, self.encoder.device, self.encoder.embed_images
        if not isinstance(source, ImageSource) or self.encoder.precision == "32":
            return None
        with suppress(Exception):  # If the fault is not the decoder's, the plain path reports it.
            if nvjpeg.suits(source, device):
                ids, decoder = spread(len(source), TRIED_IMAGES), GpuDecoder(device)
                pixels = decoder.fetch(source := source.in_memory(ids), ids)
                if decoder.decoded and not decoder.has_failed:
                    fast, plain = embed(Prefetched(source, ids, pixels), ids), embed(source, ids)
                    if cosine_similarity(fast.float(), plain.float()).min() >= LEAST_COSINE:
                        return decoder
        return None

    def _pieces(self, ids: Ids) -> list[Ids]:
        """At least two to a batch, so that reading overlaps the model."""
        assert isinstance(self.source, ImageSource)
        size = max(1, min(PIECE, PIECE_BYTES // self.source.usual_bytes, self.encoder.batch // 2))
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def _prepared(self, decoder: GpuDecoder | None, ids: Ids) -> Piece:
        """Read and hash the files, and take over the rows that exist. For a GPU, decode too."""
        source, there = self.source, np.ones(len(ids), bool)
        if isinstance(source, ImageSource):
            source = source.in_memory(ids)
            there = source.present(ids)  # People tidy their photos while they label.
        rows = np.zeros((len(ids), self.encoder.width), np.float16)
        contents = source.contents(ids[there]) or []
        self._take_over(zip(np.flatnonzero(there).tolist(), contents, strict=False), rows)
        new = there & ~rows.any(1)
        if isinstance(source, ImageSource) and self.encoder.device.type == "cuda" and new.any():
            pixels = decoder.fetch(source, ids[new]) if decoder else source.fetch(ids[new])
            source = Prefetched(self.source, ids[new], pixels)
        return Piece(ids, rows, dict(zip(ids[there].tolist(), contents, strict=False)), new, source)

    def _take_over(self, contents: Iterator[tuple[int, str]], rows: np.ndarray) -> None:
        """Fill in the `rows` that other entries hold. A damaged one only costs time."""
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, content in contents:
            if place := self._cached_rows.get(content):
                wanted.setdefault(place[0], []).append((position, place[1]))
        for entry, pairs in wanted.items():
            here, there = np.array(pairs).T
            with suppress(OSError, ValueError, EOFError, IndexError):
                found, done = (np.load(entry / f"{n}.npy", "r")[there] for n in ("rows", "done"))
                sound = checksums(found) == done
                rows[here[sound]] = found[sound]

    @cached_property
    def _cached_rows(self) -> dict[str, tuple[Path, int]]:
        """The entry and the row that hold the features of a file, by its contents."""
        known: dict[str, tuple[Path, int]] = {}
        for index in reversed(list(self._other_lists())):
            with suppress(OSError, ValueError):
                entry, lines = index.parent, index.read_text(encoding="ascii").splitlines()
                pairs = map(str.split, lines)
                known |= {pair[1]: (entry, int(pair[0])) for pair in pairs if len(pair) == 2}
        return known

    def _other_lists(self) -> Iterator[Path]:
        """Newest first."""
        stats, room = {}, MOST_INDEX_BYTES
        for index in self.entry.parent.glob(f"*/{CONTENTS}"):
            with suppress(OSError):
                stats[index] = index.stat()
        for index in sorted(stats, key=lambda index: -stats[index].st_mtime):
            if index.parent != self.entry and room > 0:
                room -= stats[index].st_size
                yield index

    @property
    def batch(self) -> int:
        """No more than a reader holds ready, so that each image is fetched once."""
        held = self.source.reader.batch if isinstance(self.source, ImageSource) else None
        return min(self.encoder.batch, held or self.encoder.batch)
