"""Labelling a whole pool, from Python."""

from collections.abc import Callable
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from deepal.api.run import Result, folder_of, objects_of
from deepal.errors import UserError
from deepal.labelers import Labeler
from deepal.runtime import paths
from deepal.wiring.finish import finish_pool
from deepal.wiring.reopen import builder_of


def finish(
    run: str | PathLike[str] | Result,
    *,
    error: float,
    out: str | PathLike[str],
    labeler: Labeler | Callable[[Tensor], Any] | None = None,
    verbose: bool = True,
    trust: bool = False,
) -> Path | None:
    """Label the whole pool. Returns the path of labels.csv, or None while it waits for answers.

    run: the run folder, or what `deepal.run` returned. The same call again resumes.
    error: with 95% confidence, at most this share of the labels differs from the labeler's own.
    out: the folder to write. labeler: in place of the run's own.
    trust: also call the plug-ins that the run folder names.
    """
    if isinstance(error, bool) or not isinstance(error, Real) or not 0 <= float(error) < 1:
        raise UserError(f"--error is {error!r}. Give a fraction below 1, such as 0.03 for 3%.")
    root, folder = folder_of(run, trust), paths.local(out)
    builder = builder_of(root, labeler, objects_of(run))
    return folder / "labels.csv" if finish_pool(builder, root, error, folder, verbose) else None
