"""The picks of another run, as when a cheap model chooses the labels for a costly one."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

from deepal.data import Source
from deepal.errors import UserError
from deepal.pool import Pool
from deepal.records import Ids, Query
from deepal.store import RunFolder
from deepal.store.figures import is_training
from deepal.strategies.base import ANY_TASK, Strategy


@dataclass
class Replay(Strategy):
    """Asks for what trained the model of `run`, round by round. Items are matched by key."""

    picks_start = True
    supported_tasks = ANY_TASK
    spreads_over_groups = False
    run: str | None

    def __post_init__(self) -> None:
        if self.run is None:
            raise UserError("strategy=replay needs strategy.run: the folder of the run to follow.")

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        picks = self.owed(pool.source, [], len(self._rounds))
        return Query(ids := picks[pool.offered(picks)][:k], np.zeros(len(ids)))

    def owed(self, source: Source, gone: list[int], round: int) -> Ids:
        """The other run's picks that are not `gone`: up to `round`, or else the next ones."""
        if "_ids" not in vars(self):
            self._ids = [_ids_in(source, picks, str(self.run)) for picks in self._rounds]
        left = [ids[~np.isin(ids, gone)] for ids in self._ids]
        first = next((at for at, ids in enumerate(left) if len(ids)), 0)
        return np.concatenate(left[: max(round, first) + 1])

    def require_same_rows(self, own: RunFolder) -> None:
        """Row numbers fit any array, so there the size and the labels must agree too."""
        runs = own.data, self._other.data
        marks = {(data["items"], data["fingerprint"]["labelling of the pool"]) for data in runs}
        if not own.item_table.count and len(marks) > 1:
            raise UserError(f"{self.run} is of other data. Replay it on the same rows and labels.")

    @cached_property
    def _other(self) -> RunFolder:
        return RunFolder(Path(str(self.run)).expanduser())

    @cached_property
    def _rounds(self) -> list[dict[int, str]]:
        run = self._other
        trained, seen, rounds = run.labels_for("train"), set[int](), []
        for number in (row["round"] for row in run.history if is_training(row)):
            picks = {id: run.key(id) for id in run.asked(number) if id in trained}
            picks = {id: key for id, key in picks.items() if id not in seen}
            seen |= picks.keys()
            rounds.append(picks)
        if not seen:
            raise UserError(f"{self.run} has no finished round to replay. Run it first.")
        return rounds


def _ids_in(source: Source, picks: dict[int, str], run: str) -> Ids:
    if all(id < len(source) and source.key(id) == key for id, key in picks.items()):
        return np.array([*picks], np.int64)
    wanted = {*picks.values()}
    found = {key: id for id in range(len(source)) if (key := source.key(id)) in wanted}
    for key in sorted(wanted - found.keys()):
        raise UserError(f"{run} picked {key}, which this data lacks. Replay it on the same items.")
    return np.array([found[key] for key in picks.values()], np.int64)
