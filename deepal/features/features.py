"""An encoder's features as a source: made once, and kept in the cache."""

import logging
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import cosine_similarity

from deepal.data import Data, Source, nvjpeg
from deepal.data.cache import Cached
from deepal.data.eviction import writing
from deepal.data.nvjpeg import GpuDecoder
from deepal.data.parts import UNKNOWN, RowsByDigest
from deepal.data.remote import Outage
from deepal.data.source import View
from deepal.data.transfer import send
from deepal.features.encoder import TRIED_IMAGES, Encoder
from deepal.records import Ids
from deepal.runtime import atomic
from deepal.runtime.ahead import map_ahead
from deepal.runtime.team import Team

log = logging.getLogger(__name__)

PIECE, PIECE_BYTES = 256, 256 << 20  # The most files that are read into memory together.
# How close the features of images that the GPU decodes must come to those of Pillow's.
LEAST_COSINE = 0.997
# Devices and libraries round differently, but far less than this.
SIGNATURE_TOLERANCE = 0.01


class Prefetched(View):
    """The items `ids` of `base`, which are at hand as `items`."""

    def __init__(self, base: Source, ids: Ids, items: Tensor) -> None:
        super().__init__(base)
        self.items, self.rows = items, {id: row for row, id in enumerate(ids.tolist())}

    def fetch(self, ids: Ids) -> Tensor:
        return self.items[send(np.array([self.rows[id] for id in ids.tolist()]), self.items.device)]


class Piece(NamedTuple):
    """Some files, ready for the model. new: a mask of the `rows` that it must fill from `items`."""

    ids: Ids
    rows: np.ndarray
    digests: np.ndarray
    new: np.ndarray
    items: Source


class Features(Cached):
    """A file takes over the row of any in the cache that had the same bytes, under any name."""

    title = "Embedding"

    def __init__(self, base: Source, encoder: Encoder, cache: Path) -> None:
        with writing(cache):
            shelf = shelf_of(encoder, cache)
        super().__init__(base, shelf, (encoder.width,), np.float16)
        self.encoder = encoder

    @property
    def batch(self) -> int:
        """No more than a reader holds ready, so that each image is fetched once."""
        held = self.files.reader.batch if self.files else None
        return min(self.encoder.batch, held or self.encoder.batch)

    def make(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """While the model works on one piece of the files, the next two are being prepared."""
        if self.files is None:
            rows = self.encoder.embed_images(self.base, ids).numpy()
            return rows, np.full(len(ids), UNKNOWN, np.uint64)
        size = max(1, min(self._most_in_piece, self.encoder.batch // 2))
        prepare, done = partial(self._prepared, self.gpu_decoder, self._by_digest), []
        for piece in map_ahead(prepare, np.split(ids, range(size, len(ids), size)), depth=2):
            if piece.new.any():
                features = self.encoder.embed_images(piece.items, piece.ids[piece.new])
                piece.rows[piece.new] = features.numpy()
            piece.rows[self.files.failed(piece.ids)] = 0
            done.append((piece.rows, piece.digests))
        rows, digests = map(np.concatenate, zip(*done, strict=True))
        return rows, digests

    @cached_property
    def gpu_decoder(self) -> GpuDecoder | None:
        """One that has passed a trial on a few of the images. Float32 keeps to Pillow."""
        source, device, embed = self.files, self.encoder.device, self.encoder.embed_images
        if source is None or self.encoder.precision == "32":
            return None
        with suppress(Exception):  # If the fault is not the decoder's, the plain path reports it.
            if nvjpeg.suits(source, device):
                ids, decoder = source.sample_ids(TRIED_IMAGES), GpuDecoder(device)
                pixels = decoder.fetch(source := source.in_memory(ids), ids)
                if decoder.decoded and not decoder.has_failed:
                    fast, plain = embed(Prefetched(source, ids, pixels), ids), embed(source, ids)
                    if cosine_similarity(fast.float(), plain.float()).min() >= LEAST_COSINE:
                        return decoder
        return None

    @cached_property
    def _most_in_piece(self) -> int:
        assert self.files
        return min(PIECE, PIECE_BYTES // self.files.usual_bytes)

    @cached_property
    def _by_digest(self) -> RowsByDigest:
        return RowsByDigest(self.folder.parent, (self.encoder.width,), np.float16)

    def _prepared(self, decoder: GpuDecoder | None, cached: RowsByDigest, ids: Ids) -> Piece:
        """Read and hash the files, and take over the rows that exist. For a GPU, decode too."""
        assert self.files
        files = self.files.in_memory(ids)
        there = files.present(ids)  # People tidy their photos while they label.
        digests = np.full(len(ids), UNKNOWN, np.uint64)
        digests[there] = [_as_number(content) for content in files.contents(ids[there])]
        rows = cached.rows_of(digests)
        new = there & ~rows.any(1)
        if self.encoder.device.type == "cuda" and new.any():
            pixels = decoder.fetch(files, ids[new]) if decoder else files.fetch(ids[new])
            return Piece(ids, rows, digests, new, Prefetched(self.files, ids[new], pixels))
        return Piece(ids, rows, digests, new, files)


def shelf_of(encoder: Encoder, cache: Path) -> Path:
    """The first shelf under the encoder's key whose signature is its own."""
    for number in count():
        shelf = cache / f"features-{encoder.key}-{number}"
        note, own = shelf / "signature.npy", encoder.signature
        if not shelf.exists() or not any(shelf.glob("[!.]*")):
            shelf.mkdir(parents=True, exist_ok=True)
            atomic.write_array(note, own)
        with suppress(FileNotFoundError, ValueError, EOFError):
            if np.linalg.norm(np.load(note) - own) <= SIGNATURE_TOLERANCE * np.linalg.norm(own):
                break
    return shelf


def embed_share(data: Data, team: Team | None) -> int:
    """Embed this process's own share, and wait for those of its team. Returns what is missing."""
    if missing := sum(features.missing for features in splits_of(data)):
        log.info("Embedding %d images, once. An interrupted pass goes on later.", missing)
    try:
        for features in splits_of(data):
            features.fill_all(only_own_share=True)
    except Outage:
        if team:
            team.in_step = False  # The others would not listen until their shares are done.
        raise
    if team:
        team.meet()
    for features in splits_of(data):
        features.refresh()
    return sum(features.missing for features in splits_of(data))


def embed_all(data: Data, team: Team | None = None) -> None:
    if embed_share(data, team) and team:
        log.warning(
            "Parts that other processes should have embedded are not in this one's cache, so it "
            "embeds them too. Set cache= to a folder that all the machines share."
        )
    for features in splits_of(data):
        features.fill_all()


def splits_of(data: Data) -> list[Features]:
    return [split for split in (data.train, data.test) if isinstance(split, Features)]


def _as_number(content: str) -> int:
    """64 bits of the digest in `<size>-<digest>`."""
    digest = content.partition("-")[2]
    return int(digest[:16], 16) if len(digest) > 16 else UNKNOWN
