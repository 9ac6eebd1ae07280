"""How to read a run from before `null` and `auto` were recorded: as its release behaved."""

import re
from typing import Any

Settings = dict[str, Any]

FORMER_ENCODER = "dinov2"  # What `model=auto` took for photos.
FORMER = "former"
_BEFORE_NAMES = {"zero_shot": False, "solver": "steps"}
_NEVER_PUBLISHED = (None, "deepal.models.linear", "deepal.models.mlp", "deepal.models.cnn")


def may_be_published(import_path: str | None) -> bool:
    """Whether its preprocessing may come from a publisher. A plug-in may wrap such a model."""
    return import_path not in _NEVER_PUBLISHED


def may_decode(data: Settings) -> bool:
    """Whether it is a folder, or came from Python and so may hold Pillow's images."""
    return "_target_" not in data or str(data["_target_"]).endswith(".load_folder")


def config_as_released(config: Settings) -> Settings:
    config = config if "zero_shot" in config else config | _BEFORE_NAMES
    data = config.get("data")
    if isinstance(data, dict) and "range" not in data and may_decode(data):
        config = config | {"reading": FORMER}
    if not isinstance(data, dict) or "fit" in data:
        return config
    return config | {"data": data | {"fit": "crop"}} | _unrecorded(config.get("model"))


def setup_as_released(setup: Settings, on_files: bool) -> Settings:
    """setup: the settings that weights were saved with."""
    if on_files and "range" not in setup:
        setup = setup | {"reading": FORMER}
    if "zero_shot" not in setup:
        setup = setup | _BEFORE_NAMES | {"descriptions": None, "encoder": None}
    setup = {"range": None, "multilabel": False, "class_changes": 0} | setup
    return setup if "fit" in setup else setup | {"fit": "crop"} | _unrecorded(setup["model"])


def override_as_released(override: str) -> str:
    """As it stood in the name of a sweep's folder."""
    key = override.partition("=")[0]
    if re.search(r"(token|password|secret|api_?key)$", key, re.I):
        return f"{key}=<secret>"
    return re.sub(r"://[^/@\s]+@", "://<secret>@", override)


def _unrecorded(model: object) -> Settings:
    if not isinstance(model, dict):
        return {}
    implied = {"preprocessing": "central"} if may_be_published(model.get("_target_")) else {}
    if not str(model.get("_target_")).startswith("deepal."):
        implied["training_step"] = "built in"
    return implied | ({"embedding": "by device"} if model.get("frozen") else {})
