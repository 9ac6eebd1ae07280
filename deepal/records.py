"""What passes between strategies, labelers and the run folder."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

# What a label is bought for. Only "train" labels are trained on.
Purpose = Literal["train", "audit", "validation", "check", "finish", "unused"]

NONE_OF_THESE = "none of these"  # The class for junk images. Its first use adds it to a run.
NO_CLASS = "none"  # In a multilabel run, the label of an image that has no class.


def as_label(names: Iterable[str]) -> str:
    """Join the classes of one image into its label, in a multilabel run.

    >>> as_label(["rust", "miner"]), as_label([])
    ('miner|rust', 'none')
    """
    return "|".join(sorted(set(names))) or NO_CLASS


def classes_in(label: str) -> list[str]:
    return [] if label in (NO_CLASS, NONE_OF_THESE) else label.split("|")


class Identity(NamedTuple):
    """What an item held when it was asked for.

    version: while that is the same, so is the item. digest: of its bytes, which survives a rename.
    look: of its pixels or its features, which survives an edit of a file's tags.
    """

    version: int
    digest: str
    look: str


@dataclass(eq=False, init=False)
class Query:
    """Items to label, best first.

    ids: [k], permanent item numbers. scores: [k], higher is more worth labelling.
    probabilities: [k], where the items were sampled: each draw's chance, given those before it.
    importance: [k], how much each label counts in the loss, where they count unequally.
    round: the number of the round that asks for these items.
    population: in a round of active testing, how many items there were to draw from.
    finishing: whether `deepal finish` asks, and not the strategy.
    """

    ids: Ids
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float64] | None
    importance: NDArray[np.float64] | None
    round: int
    population: int
    finishing: bool

    def __init__(
        self,
        ids: Any,
        scores: Any,
        probabilities: Any = None,
        *,
        importance: Any = None,
        round: int = 0,
        population: int = 0,
        finishing: bool = False,
    ) -> None:
        self.ids, self.scores = _array(ids, np.int64), _array(scores, np.float32)
        self.probabilities = None if probabilities is None else _array(probabilities, np.float64)
        self.importance = None if importance is None else _array(importance, np.float64)
        self.round, self.population, self.finishing = round, population, finishing

    @property
    def is_check(self) -> bool:
        return self.population > 0

    def __len__(self) -> int:
        return len(self.ids)

    def joined(self, other: "Query") -> "Query":
        """These items and then the `other`'s. They are no longer draws of known chances."""
        return Query(np.r_[self.ids, other.ids], np.r_[self.scores, other.scores], round=self.round)

    def take(self, rows: Any) -> Self:
        """The part of the query that a slice, a mask or a list of positions picks."""
        columns = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **columns)


@dataclass(frozen=True)
class Answer:
    """A class name for an item. Without one, `status` says why: a skip, or an answer undone.

    source: names a place that is read again and again, such as a sheet. Its answer is logged
    only when it changes there, so a stale one cannot overrule a later correction.

    id: the item's permanent number. label: one of the run's classes, or None. With
    `data.multilabel`, it is several joined by "|", or "none".
    by: the person who gave it. searched: whether they found the item in a search.
    seat: the browser that gave it. undone_by: who restored it, by undoing their correction.
    """

    id: int
    label: str | None
    _: KW_ONLY
    status: Literal["skipped", "undone"] = "skipped"
    source: str | None = None
    by: str | None = None
    searched: bool = False
    seat: str | None = None
    undone_by: str | None = None


class SimulatedAnswer(Answer):
    """An answer taken from the data's own labels. It is corrected if those labels change."""


# The source of a log line that withdraws a label, so that it is asked for again with no guess.
ASKED_AGAIN = "audit"


@dataclass(frozen=True)
class Prediction:
    """The model's label for an item. likely: the likeliest few classes, each with its chance."""

    label: str
    confidence: float
    likely: list[tuple[str, float]]


@dataclass(frozen=True)
class Trust:
    """How well each source of information predicts the labels so far, from 0 to 1.

    names: the weight of the zero-shot predictions from the class names.
    neighbours: the share of the remaining signal that an item's neighbours in the pool explain.
    coverage: the share that the features explain at all, which sets how far one label reaches.
    """

    names: float
    neighbours: float
    coverage: float


def _array(values: Any, dtype: type) -> NDArray[Any]:
    """Strategies hand over lists, arrays or tensors on any device."""
    return np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=dtype)
