"""Making feature rows. Those that the cache holds for the same bytes are taken over."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.data import Source
from deepal.data.cache import checksums
from deepal.data.encoded import ImageSource
from deepal.inference.embedding.encoder import Encoder
from deepal.records import Ids

CONTENTS = "contents.txt"
# How much of other entries' lists is searched for an unchanged file: about 1.5 million files.
DONOR_BYTES = 64 << 20


def as_digests(contents: Mapping[int, str], ids: Ids) -> np.ndarray:
    """64 bits of each file's contents, or 0 where those are not known."""
    held = (contents.get(id, "").partition("-")[2] for id in ids.tolist())
    return np.array([int(x[:16], 16) if len(x) > 16 else 0 for x in held], np.uint64)


@dataclass
class Embedder:
    """entry: the folder on the encoder's shelf that the rows are for."""

    source: Source
    encoder: Encoder
    entry: Path

    def rows(self, ids: Ids) -> tuple[np.ndarray, dict[int, str]]:
        """[n, D], with zeros for a damaged file; and the contents of the files."""
        source, rows = self.source, np.zeros((len(ids), self.encoder.width), np.float16)
        # People tidy their photos while they label.
        there = source.present(ids) if isinstance(source, ImageSource) else np.ones(len(ids), bool)
        contents = source.contents(ids[there]) or []
        self._take_over(zip(np.flatnonzero(there).tolist(), contents, strict=False), rows)
        if (new := there & ~rows.any(1)).any():
            rows[new] = self.encoder.embed_images(source, ids[new]).numpy()
        if isinstance(source, ImageSource):
            rows[source.failed(ids)] = 0
        return rows, dict(zip(ids[there].tolist(), contents, strict=False))

    def _take_over(self, contents: Iterator[tuple[int, str]], rows: np.ndarray) -> None:
        """Fill in the `rows` that other entries hold. A damaged one only costs time."""
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, content in contents:
            if place := self._donated.get(content):
                wanted.setdefault(place[0], []).append((position, place[1]))
        for entry, pairs in wanted.items():
            here, there = np.array(pairs).T
            with suppress(OSError, ValueError, EOFError, IndexError):
                found, done = (np.load(entry / f"{n}.npy", "r")[there] for n in ("rows", "done"))
                sound = checksums(found) == done
                rows[here[sound]] = found[sound]

    @cached_property
    def _donated(self) -> dict[str, tuple[Path, int]]:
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
        stats, room = {}, DONOR_BYTES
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
