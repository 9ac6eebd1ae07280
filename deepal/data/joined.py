"""A pool, and after it the items that came while the run went on."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from deepal.data.decoder import Decoder
from deepal.data.reader import StoredFile
from deepal.data.source import Source
from deepal.records import Ids


class Joined(Source):
    """The ids of `late`, which may grow, follow those of `pool`."""

    def __init__(self, pool: Source, late: Source) -> None:
        self.pool, self.late, self.varies = pool, late, pool.varies
        self.example = pool.sample(1)  # Taken now, since a stream may delete that file.

    def __len__(self) -> int:
        return len(self.pool) + len(self.late)

    def fetch(self, ids: Ids) -> Tensor:
        is_late = ids >= len(self.pool)
        if not is_late.any():
            return self.pool.fetch(ids)
        late = self.late.fetch(ids[is_late] - len(self.pool)).to(self.dtype)
        if is_late.all():
            return late
        items = late.new_empty(len(ids), *late.shape[1:])
        mask = torch.from_numpy(is_late)
        items[mask], items[~mask] = late, self.pool.fetch(ids[~is_late]).to(late.device)
        return items

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        return super().stream(chunks) if len(self.late) else self.pool.stream(chunks)

    def sample(self, count: int) -> Tensor:
        return self.example.clone() if count == 1 else super().sample(count)

    def key(self, id: int) -> str:
        source, own = self._find(id)
        return source.key(own)

    def file(self, id: int) -> StoredFile | None:
        source, own = self._find(id)
        return source.file(own)

    def contents(self, ids: Ids) -> list[str] | None:
        found = [source.contents(np.array([own])) for source, own in map(self._find, ids.tolist())]
        return [one[0] for one in found if one] if all(found) else None

    def unreadable(self, ids: Ids) -> list[int]:
        first = len(self.pool)
        late = self.late.unreadable(ids[ids >= first] - first)
        return self.pool.unreadable(ids[ids < first]) + [first + id for id in late]

    def touched(self, ids: Ids) -> np.ndarray:
        """Whoever watches the late ones follows them."""
        mask = ids < len(self.pool)
        mask[mask] = self.pool.touched(ids[mask])
        return mask

    def outdated(self, ids: Ids) -> np.ndarray:
        mask = ids < len(self.pool)
        mask[mask] = self.pool.outdated(ids[mask])
        return mask

    @property
    def decoder(self) -> Decoder:
        return self.pool.decoder

    def _find(self, id: int) -> tuple[Source, int]:
        return (self.pool, id) if id < len(self.pool) else (self.late, id - len(self.pool))
