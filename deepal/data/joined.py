"""A pool, and after it the items that a run has synthesised."""

import numpy as np
import torch
from torch import Tensor

from deepal.data.source import Source, StoredFile, View
from deepal.records import Ids


class Joined(View):
    """The ids of `late`, which may grow, follow those of the pool."""

    def __init__(self, pool: Source, late: Source) -> None:
        super().__init__(pool)
        self.late, self.varies = late, pool.varies

    def __len__(self) -> int:
        return len(self.base) + len(self.late)

    def fetch(self, ids: Ids) -> Tensor:
        is_late = ids >= len(self.base)
        if not is_late.any():
            return self.base.fetch(ids)
        late = self.late.fetch(ids[is_late] - len(self.base)).to(self.dtype)
        if is_late.all():
            return late
        items = late.new_empty(len(ids), *late.shape[1:])
        mask = torch.from_numpy(is_late)
        items[mask], items[~mask] = late, self.base.fetch(ids[~is_late]).to(late.device)
        return items

    def key(self, id: int) -> str:
        return self.base.key(id) if id < len(self.base) else self.late.key(id - len(self.base))

    def file(self, id: int) -> StoredFile | None:
        return self.base.file(id) if id < len(self.base) else None

    def expect(self, ids: Ids) -> None:
        self.base.expect(ids[ids < len(self.base)])

    def outdated(self, ids: Ids) -> np.ndarray:
        mask = ids < len(self.base)
        mask[mask] = self.base.outdated(ids[mask])
        return mask
