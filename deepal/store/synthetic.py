"""rounds/NNN/made.npy: the items that a run has synthesised. Their ids follow the pool's."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepal.data import Source
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime import atomic
from deepal.store.folder import RunFolder
from deepal.store.state import round_folder

_KEY = re.compile(r"made-\d+")


class SyntheticItems(Source):
    """first: the size of the pool. run: what is in the folder `root` already, if anything."""

    def __init__(self, root: Path, first: int, run: RunFolder | None) -> None:
        self.root, self.first = root, first
        self.rounds: list[int] = []  # The round of each item.
        self.items: list[Tensor] = []
        if run is None:
            return
        earlier: set[int] = set()  # Items of a removed class are in two queries.
        for round in range(run.round + 1):
            made = {id for id, key in run.asked(round).items() if _KEY.fullmatch(key)}
            if ids := sorted(made - earlier):
                self._keep(round, self._load(round, ids))
                earlier |= made

    def __len__(self) -> int:
        return len(self.items)

    def fetch(self, ids: Ids) -> Tensor:
        return torch.stack([self.items[id] for id in ids.tolist()])

    def key(self, id: int) -> str:
        return f"made-{self.first + id}"

    def add(self, round: int, items: Tensor) -> Ids:
        """Save the round's items, before its query is. Returns their ids in the run."""
        atomic.make_below(self.root, self._file(round).parent)
        atomic.write_array(self._file(round), items.contiguous().numpy())
        self._keep(round, items)
        return self.first + np.arange(len(self) - len(items), len(self))

    def forget(self, round: int) -> None:
        """Drop the items of that round, if its query was never saved."""
        while self.rounds and self.rounds[-1] == round:
            del self.rounds[-1], self.items[-1]

    def _keep(self, round: int, items: Tensor) -> None:
        self.rounds += [round] * len(items)
        self.items += items.contiguous().unbind()

    def _file(self, round: int) -> Path:
        return round_folder(self.root, round) / "made.npy"

    def _load(self, round: int, ids: list[int]) -> Tensor:
        if ids[0] != self.first + len(self):
            raise UserError(
                f"{self.root} holds synthetic items, whose ids follow the pool's, so the pool "
                "cannot change its size.\n"
                "Use the data that the run started with, or set another out."
            )
        try:
            if len(rows := np.load(self._file(round))) != len(ids):
                raise ValueError(f"it should hold {len(ids)} items")
        except (OSError, ValueError, EOFError, TypeError) as error:
            raise UserError(
                f"{self._file(round)} is missing or damaged ({error}).\n"
                "Restore it from a copy: it holds the items that labels were given for."
            ) from error
        return torch.from_numpy(rows)
