"""The whole loop from Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from torch import nn

from deepal.api.options import Options, compose
from deepal.config import checks
from deepal.runtime import paths
from deepal.store.folder import trust_run
from deepal.strategies import Strategy
from deepal.wiring.builder import RunBuilder
from deepal.wiring.runner import run_loop


@dataclass(frozen=True)
class Result:
    """What a run returns. history: the rows of metrics.csv. labels: each labelled id's class.

    waiting: whether the run stopped for answers that have not come yet.
    """

    model: nn.Module
    history: list[dict[str, Any]]
    labels: dict[int, str]
    out: Path
    waiting: bool
    _objects: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


def folder_of(run: str | PathLike[str] | Result, trust: bool = False) -> Path:
    """Return the run's folder. With `trust`, also record its plug-ins as trusted."""
    checks.flag("trust", trust)
    root = run.out if isinstance(run, Result) else paths.local(run)
    if trust:
        trust_run(root)
    return root


def objects_of(run: str | PathLike[str] | Result) -> Mapping[str, Any]:
    return run._objects if isinstance(run, Result) else {}


def run(
    model: nn.Module | str,
    data: Any,
    *,
    strategy: str | Strategy | None = None,
    **options: Unpack[Options],
) -> Result:
    """Select, label and retrain until `budget` is spent. The same call again resumes the run.

    model: any module that maps a batch to logits, or a name such as "cnn". A module is trained
        in place, and each round starts from the weights that it came with.
    data: `(x, y)`, `(x, y, x_test, y_test)`, a Dataset, a LightningDataModule, the path of an
        image folder or of arrays, a name such as "digits", or a `Data`.
    strategy: a name from conf/strategy, or a `Strategy`. options: see `Options`.
    """
    return _run_to_end(compose(model, data, "run", strategy, options), options)


def stream(
    model: nn.Module | str,
    data: Any,
    *,
    rule: str | None = None,
    rate: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """As `run`, but the items arrive in order, and at most the share `rate` of them is bought.

    model, data, options: as for `run`. rule: a name from conf/rule, which decides what to buy.
    """
    if rate is not None:
        options["settings"] = {"stream.rate": rate} | (options.get("settings") or {})
    return _run_to_end(compose(model, data, "stream", rule, options), options)


def synthesize(
    model: nn.Module | str, data: Any, *, method: str | None = None, **options: Unpack[Options]
) -> Result:
    """As `run`, but the labeler is asked about items that are made on the decision boundary.

    model, data, options: as for `run`. method: a name from conf/method.
    """
    return _run_to_end(compose(model, data, "synthesize", method, options), options)


def _run_to_end(builder: RunBuilder, options: Options) -> Result:
    out = options.get("out")
    folder = builder.folder_in(Path("runs")) if out is None else paths.local(out)
    store, over = run_loop(builder, folder, options.get("verbose", True))
    return Result(
        builder.model_in_use(), store.history, store.log.labels, folder, not over, builder.objects
    )
