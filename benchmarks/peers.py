"""scikit-activeml's and Baal's strategies on a deepal pool: the same features and classifier."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from skactiveml import pool as skactiveml
from skactiveml.base import SkactivemlClassifier

from deepal import Pool, Query, Strategy
from deepal.inference.geometry import on_sphere

# How to make each strategy, and whether it asks the classifier.
SKACTIVEML: dict[str, tuple[Callable[..., Any], dict[str, Any], bool]] = {
    "margin": (skactiveml.UncertaintySampling, {"method": "margin_sampling"}, True),
    "badge": (skactiveml.Badge, {}, True),
    "drop_query": (skactiveml.DropQuery, {"n_dropout_samples": 3}, True),
    "typiclust": (skactiveml.TypiClust, {"k": 20}, False),
    "max_herding": (skactiveml.MaxHerding, {"metric_dict": {"gamma": 1.0}}, False),
    "prob_cover": (skactiveml.ProbCover, {}, False),
    "k_center": (skactiveml.CoreSet, {}, False),
}


class Head(SkactivemlClassifier):
    """Our trained last layer, in their interface."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__(classes=np.arange(len(bias)))
        self.weight, self.bias = weight, bias
        self.classes_ = np.arange(len(bias))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Head":
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return torch.from_numpy(X @ self.weight.T + self.bias).softmax(1).numpy()

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Their DropQuery zeroes features and does not scale up the rest, as dropout does."""
        kept = np.count_nonzero(X) / X.size
        return (X / (kept if kept < 0.5 else 1) @ self.weight.T + self.bias).argmax(1)


@dataclass
class Skactiveml(Strategy):
    name: str

    def __post_init__(self) -> None:
        self.picks_start = self.name not in ("margin", "badge")

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        # With no model yet, no guess changes, and their DropQuery would take the last k rows.
        name = "typiclust" if self.name == "drop_query" and not pool.trained else self.name
        make, options, asks = SKACTIVEML[name]
        if name == "prob_cover":
            options = {"n_classes": pool.network.anatomy.classes}
        ids = np.concatenate([pool.unlabeled[:], pool.labeled])
        features = pool.features(ids)
        if name in ("typiclust", "max_herding", "prob_cover"):  # As their papers ask.
            features = on_sphere(features[: len(pool)], features)[1]
        labels = np.full(len(ids), np.nan)
        labels[len(pool) :] = 0 if pool.labels is None else pool.labels
        head = Head(*(part.detach().numpy() for part in (pool.head.weight, pool.head.bias)))
        more = {"clf": head, "fit_clf": False} if asks else {}
        with warnings.catch_warnings(action="ignore"):
            strategy = make(random_state=int(rng.integers(2**31)), **options)
            rows = strategy.query(features.numpy(), labels, batch_size=k, **more)
        return Query(ids[rows], np.zeros(k))


@dataclass
class Baal(Strategy):
    """Its heuristic on our MC-dropout samples. `skactiveml_batch_bald` is the other peer's."""

    name: str

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        from baal.active.heuristics import BALD, EPIG, BatchBALD
        from baal.active.heuristics.stochastics import PowerSampling

        ids, committee = pool.unlabeled[:], pool.committee(20, rng)
        p = pool.samples(ids, committee).softmax(2).permute(1, 2, 0).numpy()
        with warnings.catch_warnings(action="ignore"):
            if self.name == "epig":
                rows = EPIG().compute_score(p, p[:100]).argsort()[::-1]
            elif self.name == "power":
                rows = PowerSampling(BALD(), k).get_ranks(p)[0]
            elif self.name == "batch_bald":
                rows = BatchBALD(k, num_draw=300)(p)
            else:
                from skactiveml.pool._bald import batch_bald

                utilities = batch_bald(p.transpose(2, 0, 1), k, n_MC_samples=300, random_state=0)
                rows = np.nanargmax(utilities, axis=1)
        return Query(ids[rows[:k]], np.zeros(k))
