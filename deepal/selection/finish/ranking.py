"""The model's label for every item, fixed on disk before any sample is drawn."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from deepal.evaluation.evaluator import Evaluator
from deepal.inference.predictions import predict
from deepal.inference.task import is_right, overall, task_for
from deepal.records import NONE_OF_THESE, Ids
from deepal.selection.finish.doubts import nearest_items, with_neighbours
from deepal.store.checkpoints import load_weights, save_weights
from deepal.store.writer import Store

RANKING = "finish.safetensors"


@dataclass
class DoubtRanking:
    """ids, guesses, confidence, doubts: by rank, the most doubtful first.

    A doubt is 1 − confidence, unless the item's neighbours have a say too.
    An item that a finish has bought keeps the guess from before the model trained on it.
    classes: the names that the guesses stand for today.
    first_sample, first_round: the run's first sample and query that are about these guesses.
    """

    ids: Ids
    guesses: Ids
    confidence: np.ndarray
    doubts: np.ndarray
    classes: list[str]
    first_sample: int
    first_round: int

    @classmethod
    def of(cls, store: Store, model: Evaluator) -> Self:
        """The one on disk, unless the classes, the images or a later training have outdated it."""
        tensors, notes = load_weights(store.root / RANKING)
        earlier = cls._saved(store, tensors, notes)
        kept = earlier if notes.get("of") == f"{store.finishing} {store.items}" else None
        none_is_mended = kept and store.left_out.keys() >= {*tensors["damaged"].tolist()}
        if kept and none_is_mended and notes["images"] == _images(store):
            return kept
        ranking = cls._predicted(store, model, earlier)
        if kept and ranking._agrees_with(kept, store):  # Files were only moved or touched.
            ranking.first_sample, ranking.first_round = kept.first_sample, kept.first_round
        ranking._save(store)
        return ranking

    @cached_property
    def ranks(self) -> Ids:
        """The rank of each id."""
        ranks = np.empty_like(self.ids)
        ranks[self.ids] = np.arange(len(self.ids))
        return ranks

    def ranks_of(self, ids: Iterable[int]) -> list[int]:
        return self.ranks[np.fromiter(ids, np.int64)].tolist()

    def labels(self, ranks: Ids) -> list[str]:
        return task_for(self.guesses.ndim > 1).decode(self.guesses[ranks], self.classes)

    def gives(self, name: str) -> np.ndarray:
        """[N], by rank: whether the guess has this class."""
        places = [place for place, known in enumerate(self.classes) if known == name]
        if self.guesses.ndim > 1:
            return self.guesses[:, places].sum(1) > 0
        return np.isin(self.guesses, places)

    @classmethod
    def _saved(cls, store: Store, tensors: dict[str, Tensor], notes: dict[str, str]) -> Self | None:
        """The saved ranking, unless a change of classes could alter a sample's answers."""
        if len(tensors.get("ids", ())) != store.items:
            return None
        if (tensors["guesses"].ndim > 1) != store.class_list.multilabel:
            return None
        since = int(notes["changes"])
        names = [store.class_list.after(name, since) for name in notes["classes"].split("\0")]
        if None in names or {*store.classes} - {*names, NONE_OF_THESE}:
            return None
        ids, guesses, confidence = (tensors[n].numpy() for n in ("ids", "guesses", "confidence"))
        firsts = int(notes["first_sample"]), int(notes.get("first_round", 0))
        doubts = tensors["doubts"].numpy() if "doubts" in tensors else 1 - confidence
        return cls(ids, guesses, confidence, doubts, [*map(str, names)], *firsts)

    @classmethod
    def _predicted(cls, store: Store, model: Evaluator, earlier: Self | None) -> Self:
        everything = np.arange(store.items)
        guesses, confidence = predict(model.network, model.source, everything, model.chunker)
        store.leave_out_unreadable(np.flatnonzero(model.source.failed(everything)).tolist())
        confidence = overall(confidence)
        doubts = _doubts(store, model, guesses, confidence)
        if earlier and earlier.classes == [*model.classes]:
            ranks = earlier.ranks[bought := store.bought_to_finish]
            guesses[bought], confidence[bought] = earlier.guesses[ranks], earlier.confidence[ranks]
            doubts[bought] = earlier.doubts[ranks]
        for column in (guesses, confidence, doubts):
            column[[*store.originals]] = column[[*store.originals.values()]]
        ids = np.argsort(-doubts, kind="stable")
        guesses = guesses.astype(np.int8 if guesses.ndim > 1 else np.int32)
        firsts = len(store.samples), store.round + (store.open_query() is not None)
        return cls(ids, guesses[ids], confidence[ids], doubts[ids], [*model.classes], *firsts)

    def _agrees_with(self, other: Self, store: Store) -> bool:
        """Whether both give the same label to every item that is still there."""
        if self.classes != other.classes:
            return False
        same = is_right(self.guesses[self.ranks], other.guesses[other.ranks])
        same[[id for id, why in store.left_out.items() if why != "duplicate"]] = True
        return bool(same.all())

    def _save(self, store: Store) -> None:
        unread = (id for id, why in store.left_out.items() if why not in ("missing", "duplicate"))
        damaged = np.fromiter(unread, np.int64)
        columns = {"ids": self.ids, "guesses": self.guesses, "confidence": self.confidence}
        if not np.array_equal(self.doubts, 1 - self.confidence):
            columns["doubts"] = self.doubts
        save_weights(
            store.root / RANKING,
            {name: torch.from_numpy(x) for name, x in (columns | {"damaged": damaged}).items()},
            of=f"{store.finishing} {store.items}",
            images=_images(store),
            classes="\0".join(self.classes),
            changes=str(len(store.class_list.changes)),
            first_sample=str(self.first_sample),
            first_round=str(self.first_round),
        )


def _doubts(store: Store, model: Evaluator, guesses: Ids, confidence: np.ndarray) -> np.ndarray:
    if (nearest := nearest_items(model)) is None:
        return 1 - confidence
    trained = store.labels_for("train")
    answers = model.task.encode(trained.values(), model.classes)
    return with_neighbours(nearest, guesses, confidence, np.fromiter(trained, np.int64), answers)


def _images(store: Store) -> str:
    return f"{store.data['fingerprint']['pool']} {store.item_table.stamp or None}"
