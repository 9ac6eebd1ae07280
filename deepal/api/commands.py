"""The commands classes, embed, finish, report and search, as Python functions."""

import logging
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepal.api.run import Result, folder_of, objects_of
from deepal.config import checks, presets
from deepal.config.run_config import RunConfig
from deepal.data.source import class_names
from deepal.errors import UserError
from deepal.labelers import Labeler
from deepal.labelers.base import NullLabeler
from deepal.runtime import paths
from deepal.store import RunFolder
from deepal.store.committing import change_classes
from deepal.store.folder import trust_config
from deepal.wiring.embedded_arrays import write_features
from deepal.wiring.finish import finish_pool
from deepal.wiring.from_python import data_preset
from deepal.wiring.reopen import builder_of

log = logging.getLogger(__name__)


def classes(
    run: str | PathLike[str] | Result,
    *,
    add: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    remove: str | Iterable[str] = (),
    trust: bool = False,
) -> dict[str, int]:
    """Apply any changes to the run's classes, and return each class's count of labels.

    run: the run folder, or what `deepal.run` returned.
    add: new names. rename: old names to new ones; a name that exists merges the two.
    remove: classes whose images are asked for again. Additions come first, and removals last.
    trust: also call the plug-ins that the run folder names.
    """
    root = folder_of(run, trust)
    renamed = [*map(class_names, dict(rename or {}).items())]
    added, removed = (class_names([x] if isinstance(x, str | int) else x) for x in (add, remove))
    if added or renamed or removed:
        log.info(change_classes(root, added, renamed, removed))
    return dict(RunFolder(root).class_counts())


def embed(
    model: str,
    data: Any,
    *,
    out: str | PathLike[str],
    classes: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    settings: dict[str, Any] | None = None,
) -> Path:
    """Write the features of `data` to the folder `out`. The same call again resumes.

    model: the name of a pretrained trunk, such as "siglip2".
    data: as `deepal.run` takes it. It needs no labels.
    out: the folder to write. device: as on the command line.
    classes: the class names, where top folders carry them.
    settings: any other config keys, as in `{"data.fit": "pad"}`.
    """
    if not isinstance(model, str):
        raise UserError(f'The model is a {type(model).__name__}. Pass a name, such as "siglip2".')
    preset = data_preset(data)
    groups = {"data": preset or ("python", {}), "model": (model, presets.preset("model", model))}
    named = {"data.classes": None if classes is None else class_names(classes)}
    given = named | {"out": paths.checked(out), "device": str(device)} | (settings or {})
    config = RunConfig.parse(presets.overridden(presets.chosen("run", groups), given))
    write_features(trust_config(config), None if preset else data)
    return paths.local(out)


def finish(
    run: str | PathLike[str] | Result,
    *,
    error: float,
    out: str | PathLike[str],
    recall: Mapping[str, float] | None = None,
    labeler: Labeler | Callable[[Tensor], Any] | None = None,
    verbose: bool = True,
    trust: bool = False,
) -> Path | None:
    """Label the whole pool. Returns the path of labels.csv, or None while it waits for answers.

    run: the run folder, or what `deepal.run` returned. The same call again resumes.
    error: with 95% confidence, at most this share of the labels differs from the labeler's own.
    recall: for each class in it, also at least this share of its images carries its label.
    out: the folder to write. labeler: replaces the run's own labeler.
    trust: also call the plug-ins that the run folder names.
    """
    if isinstance(error, bool) or not isinstance(error, Real) or not 0 <= float(error) < 1:
        raise UserError(f"--error is {error!r}. Give a fraction below 1, such as 0.03 for 3%.")
    for name, least in (recall or {}).items():
        if isinstance(least, bool) or not isinstance(least, Real) or not 0 < float(least) <= 1:
            raise UserError(f'--recall is {least!r} for "{name}". Give a fraction, such as 0.95.')
    least_of = {str(name): float(least) for name, least in (recall or {}).items()}
    root, folder = folder_of(run, trust), paths.local(out)
    builder = builder_of(root, labeler, objects_of(run))
    is_done = finish_pool(builder, root, error, least_of, folder, verbose)
    return folder / "labels.csv" if is_done else None


def report(
    folder: str | PathLike[str] | Result,
    *,
    target: float | None = None,
    baseline: str | None = None,
    trust: bool = False,
) -> Path:
    """Write report.html and summary.csv for the runs in `folder`. Returns the path of the first.

    target: count the labels needed for this accuracy, in place of the baseline's final one.
    baseline: the strategy or the group that the others are set against, in place of random.
    trust: also call the plug-ins that the runs name, to load their data for thumbnails.
    """
    from deepal.reporting.report import build_report  # Its plots are slow to import.

    checks.flag("trust", trust)
    root = folder_of(folder)
    log.info(build_report(root, target, trust, baseline))
    return root / "report.html"


def search(
    run: str | PathLike[str] | Result,
    text: str | None = None,
    *,
    like: str | PathLike[str] | None = None,
    top: int = 100,
    trust: bool = False,
) -> list[tuple[int, str, float]]:
    """Return (id, key, score) of the items most like `text`, `like` or both, best first.

    run: the run folder, or what `deepal.run` returned. Held-out items are never returned.
    text: words, for an encoder that reads them. like: an image file, or the key of an item.
    top: how many to return. A score is the cosine of the two embeddings.
    trust: also call the plug-ins that the run folder names.
    """
    checks.whole("top", top)
    root = folder_of(run, trust)
    builder = builder_of(root, NullLabeler(), objects_of(run))
    with builder.open(root) as loop:
        finder, key = builder.finder, loop.store.source.key
        loop.trainer.weigh_layers()
        if not finder.has_fixed_features:
            loop.trainer.catch_up()
            if not loop.trainer.trained_on:
                raise UserError(f"{root} has no model to search with yet. Label its first query.")
        name = fspath(like) if isinstance(like, PathLike) else str(like)
        example = None if like is None else finder.example_named(name)
        found = finder.find(text, example, top, wait=True)
        return [(id, key(id), score) for id, score in found]
