"""The contract that every strategy must keep, as a test that plug-ins can run too."""

import numpy as np
import torch
from torch import nn

from deepal.data import ArraySource
from deepal.inference.chunks import Chunker
from deepal.models import Network
from deepal.pool import Pool, Remaining
from deepal.runtime.seeds import draw_seed, seeded
from deepal.strategies import Strategy
from deepal.strategies.choosing import choose
from deepal.wiring.from_python import as_strategy

ITEMS, WIDTH, CLASSES, K = 60, 5, 3, 7


def check_strategy(strategy: Strategy | str, device: str | torch.device = "cpu") -> None:
    """Raise an AssertionError, naming the case, unless `strategy` always gives k distinct
    unlabelled ids with a score each, and the same ones for one seed, with a model on `device`.
    """
    strategy, device = as_strategy(strategy), torch.device(device)
    items = np.random.default_rng(0).normal(size=(ITEMS, WIDTH)).astype(np.float32)
    cases = {  # items, how many are labelled, how many classes those show, k
        "an ordinary pool": (items, 12, CLASSES, K),
        "a batch of one": (items, 12, CLASSES, 1),
        "identical items": (np.ones_like(items), 12, CLASSES, K),
        "the last k items": (items, ITEMS - K, CLASSES, K),
        "the last item": (items, ITEMS - 1, CLASSES, 1),
        "no labels": (items, 0, CLASSES, K),
        "one label": (items, 1, 1, K),
        "one class seen": (items, 12, 1, K),
    }
    for case, (rows, labeled, classes, k) in cases.items():
        pool = _pool(rows, labeled, classes, device)
        try:
            first, again = (choose(strategy, pool, k, seed=0, round=1) for _ in range(2))
        except Exception as error:
            raise AssertionError(f"With {case}: {error}") from error
        if first.ids.tolist() != again.ids.tolist():
            raise AssertionError(f"With {case}, one seed gave two answers. Draw from `rng` only.")
        if np.isnan(first.scores).any():
            raise AssertionError(f"With {case}, a score is NaN.")


def _pool(rows: np.ndarray, labeled: int, classes: int, device: torch.device) -> Pool:
    source = ArraySource(rows)

    def network(seed: int) -> Network:
        with seeded(seed, torch.device("cpu")):
            layers = nn.Linear(WIDTH, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, CLASSES)
        layers[-1].bias.data[classes:] = -50  # As training leaves a class that it never saw.
        return Network(nn.Sequential(*layers).to(device).eval(), source.sample(1))

    ids, model = np.sort(np.random.default_rng(0).permutation(ITEMS)[:labeled]), network(0)
    return Pool(
        source=source,
        network=model,
        unlabeled=Remaining(ITEMS, gone=ids),
        labeled=ids,
        labels=np.arange(labeled) % classes,
        salt=0,
        chunker=Chunker(model, size=16),
        trained=labeled > 0,
        classes=[str(number) for number in range(CLASSES)],
        train_another=lambda ids, labels, rng: network(draw_seed(rng)),
    )
