"""The unlabelled ids, stored as the few that have been removed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepal.records import Ids


class Remaining:
    """0 … total − 1 without `gone`, in order. Indexed like an array, but never built as one.

    >>> left = Remaining(8, gone=[1, 2, 5])
    >>> len(left), left[1:4].tolist(), left[np.array([4, 0])].tolist()
    (5, [3, 4, 6], [7, 0])
    """

    def __init__(self, total: int, gone: ArrayLike = ()) -> None:
        self.total, self.gone = total, np.unique(np.asarray(gone, dtype=np.int64))
        self._left_before = self.gone - np.arange(len(self.gone))

    def __len__(self) -> int:
        return self.total - len(self.gone)

    def __getitem__(self, rows: slice | Ids) -> Ids:
        if not isinstance(rows, slice):
            return self._at(rows)
        start, stop, step = rows.indices(len(self))
        if step != 1 or start >= stop:
            return self._at(np.arange(start, stop, step))
        # A run of ids with its few holes cut out is far cheaper than a search for each.
        first, last = self._at(np.array([start, stop - 1]))
        holes = self.gone[first - start : last - stop + 1]
        return np.delete(np.arange(first, last + 1), holes - first)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Ids:
        return self[:]

    def _at(self, positions: Ids) -> Ids:
        if np.any((positions < 0) | (positions >= len(self))):
            raise IndexError(f"positions must lie in 0 … {len(self) - 1}")
        return positions + np.searchsorted(self._left_before, positions, side="right")
