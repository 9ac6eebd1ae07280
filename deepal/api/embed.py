"""A pool's features as arrays, from Python."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from deepal.config import presets
from deepal.config.run_config import RunConfig
from deepal.data.source import class_names
from deepal.errors import UserError
from deepal.runtime import paths
from deepal.store.folder import trust_config
from deepal.wiring.embedded_arrays import write_features
from deepal.wiring.from_python import data_preset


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
    stored = data_preset(data)
    groups = {"data": stored or ("python", {}), "model": (model, presets.preset("model", model))}
    named = {"data.classes": None if classes is None else class_names(classes)}
    given = named | {"out": paths.checked(out), "device": str(device)} | (settings or {})
    config = RunConfig.parse(presets.overridden(presets.chosen("run", groups), given))
    write_features(trust_config(config), None if stored else data)
    return paths.local(out)
