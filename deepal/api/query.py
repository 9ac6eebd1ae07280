"""One selection, for people with their own training loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from torch import nn

from deepal.config import checks
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.models.network import Network, evaluating, first_weight, laid_out_for
from deepal.pool import Pool, Remaining
from deepal.records import Ids, Query
from deepal.runtime.seeds import derive, draw_seed, seeded
from deepal.strategies import Strategy
from deepal.strategies.choosing import choose
from deepal.wiring.from_python import as_source, as_strategy, is_of_pictures


def query(
    model: nn.Module | Sequence[nn.Module],
    dataset: Any,
    k: int,
    strategy: str | Strategy = "margin",
    *,
    labeled: Any = None,
    features: str | None = None,
    seed: int = 0,
    subset: int | None = None,
    chunk: int | None = None,
    workers: int = 0,
    **options: Any,
) -> Query:
    """Return the `k` items of `dataset` most worth labelling, best first, or all if fewer.

    It runs where the model is, and leaves the model and the global random state as they were.

    model: a trained module, or a list of them as an ensemble.
    dataset: a tensor, an array (memory-mapped too), or a Dataset of tensors, tuples or dicts.
    labeled: the ids that have labels already, or a boolean mask of them.
    features: the layer whose output stands for an item. By default, the last nn.Linear's input.
    subset: choose among this many random items. chunk: items at a time; by default, what fits.
    workers: processes that load a Dataset. options: the strategy's own, such as `members`.
    strategy: a name from conf/strategy, or a `Strategy`. seed: of its random draws.

    >>> import torch
    >>> logits = torch.tensor([[9.0, 0.0], [0.1, 0.0], [0.0, 1.0], [0.0, 0.0]])
    >>> query(nn.Identity(), logits, k=2, labeled=[3]).ids.tolist()
    [1, 2]
    """
    checks.whole("k", k)
    checks.whole("seed", seed, least=0)
    checks.whole("workers", workers, least=0)
    checks.whole("subset", subset, optional=True)
    checks.whole("chunk", chunk, optional=True)
    models: list[Any] = list(model) if isinstance(model, list | tuple | nn.ModuleList) else [model]
    if not models or not all(isinstance(member, nn.Module) for member in models):
        raise UserError(
            f"The model is a {type(model).__name__}. Pass an nn.Module, or a list of them."
        )
    if len(models) > 1 and not isinstance(strategy, Strategy):
        options = {"committee": "ensemble", "members": len(models)} | options
    policy, source = as_strategy(strategy, **options), as_source(dataset, workers, models[0])
    known = _labeled_ids(labeled, len(source))
    unlabeled = Remaining(len(source), gone=known)
    if not len(unlabeled):
        return Query([], [])

    # The number of labels stands in for the round, so each call of a loop draws afresh.
    round = len(known)
    salt = draw_seed(derive(seed, round, "ties"))
    models = [_unwrapped(member) for member in models]
    with seeded(salt, first_weight(models[0]).device), ExitStack() as modes:
        for member in models:
            modes.enter_context(evaluating(member))
        source = laid_out_for(models[0], source)
        given: Any = {"features": features, "gives_bytes": not is_of_pictures(source)}
        network, *others = (Network(m, source.sample(1), **given) for m in models)
        policy.check(network)
        chunker = Chunker(network, chunk)
        pool = Pool(source, network, unlabeled, known, None, salt, chunker, others=others)
        found = choose(policy, pool, min(k, len(pool)), seed=seed, round=round, subset=subset)
    return Query(found.ids, found.scores, found.probabilities)


def _labeled_ids(labeled: Any, total: int) -> Ids:
    if labeled is None:
        return np.empty(0, np.int64)
    ids = np.array(labeled.tolist() if hasattr(labeled, "tolist") else list(labeled))
    if ids.shape == (total,) and (ids.dtype == bool or (total > 2 and np.isin(ids, (0, 1)).all())):
        return np.flatnonzero(ids)
    if ids.size and (
        ids.ndim != 1 or ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= total
    ):
        raise UserError(
            f"labeled must hold item numbers from 0 to {total - 1}, or be a mask of length {total}."
        )
    return np.unique(ids.astype(np.int64))


def _unwrapped(model: nn.Module) -> nn.Module:
    """Strip torch.compile and data-parallel wrappers, which hooks do not reach through."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = getattr(model, "_orig_mod", None)
    return model if compiled is None else _unwrapped(compiled)
