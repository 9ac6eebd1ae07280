"""Answers from the data's own labels, for experiments."""

import logging

import numpy as np

from deepal.config import checks
from deepal.data import Data
from deepal.data.relabel import REMOVED
from deepal.errors import UserError
from deepal.inference.task import is_right, task_for
from deepal.labelers.base import Labeler
from deepal.records import Answer, Query, SimulatedAnswer
from deepal.store import RunFolder

log = logging.getLogger(__name__)


class Simulated(Labeler):
    """noise: the chance that an answer is another class, or with several has one class wrong."""

    sees_guesses = False

    def __init__(self, data: Data, noise: float | None = None) -> None:
        self.noise = noise or 0
        checks.number("labeler.noise", self.noise, below=1)
        if data.initial_labels:
            stray = next(id for id in range(len(data.train)) if id not in data.initial_labels)
            raise UserError(
                f"The simulated labeler needs a label for every image, and {data.train.key(stray)} "
                "is in no class folder.\nMove it into one, or use labeler=files."
            )
        if data.truth is None:
            raise UserError(
                "The simulated labeler answers from the data's labels, and this data has none.\n"
                "Give y_train, or put the images in train/<class>/, or use labeler=files."
            )
        self.truth, self.classes = data.truth, data.classes
        self.asked: list[int] = []

    def submit(self, query: Query) -> None:
        if query.ids.max() >= len(self.truth):
            raise UserError(
                "The open query is of synthetic items, which the data has no labels for. "
                "Add loop.proceed=true with labeler=files to pass over it."
            )
        self.asked = query.ids.tolist()

    def poll(self) -> list[Answer]:
        return self._answers(self.asked, self.desk.run)

    def corrections(self, run: RunFolder, warn: bool) -> list[Answer]:
        """Return new answers for those of its earlier ones whose labels changed in the data.

        warn: log a warning if other labelers' answers differ from the data's labels.
        """
        labels, lines = run.log.labels, run.log.latest
        ids = [id for id in labels if id not in run.left_out and id < len(self.truth)]
        differing = [new for new in self._answers(ids, run) if new.label != labels[new.id]]
        if own := [new for new in differing if lines[new.id].get("simulated")]:
            log.info("%d labels now differ in the data, and are corrected.", len(own))
        if warn and (kept := [new.id for new in differing if "simulated" not in lines[new.id]]):
            log.warning(
                "%d labels differ from the data's and are kept, such as that of %s. To change "
                "them, list them in data.labels.",
                *(len(kept), run.key(kept[0])),
            )
        return own

    def _answers(self, ids: list[int], run: RunFolder) -> list[Answer]:
        said, count = self.truth[ids], len(self.classes)
        removed = is_right(said, np.array(REMOVED))
        for row, id in enumerate(ids if self.noise else ()):
            rng = np.random.default_rng([run.config.seed, id, run.log.asked_again[id]])
            if rng.random() >= self.noise:
                continue
            if said.ndim > 1:
                said[row, rng.integers(count)] ^= 1
            else:
                said[row] = (said[row] + rng.integers(1, count)) % count
        labels = task_for(said.ndim > 1).decode(said, self.classes)
        answers = (
            None if is_gone else label for label, is_gone in zip(labels, removed, strict=True)
        )
        return [*map(SimulatedAnswer, ids, answers)]
