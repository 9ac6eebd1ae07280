"""How to read a run from before `null` and `auto` were recorded: as its release behaved."""

from typing import Any

Settings = dict[str, Any]

# The models whose preprocessing comes from their publisher.
PUBLISHED = ("deepal.models.from_hub", "deepal.models.from_timm", "deepal.models.resnet18")


def config_as_released(config: Settings) -> Settings:
    data = config.get("data")
    if not isinstance(data, dict) or "fit" in data:
        return config
    return config | {"data": data | {"fit": "crop"}} | _unrecorded(config.get("model"))


def setup_as_released(setup: Settings) -> Settings:
    """setup: the settings that weights were saved with."""
    return setup if "fit" in setup else setup | {"fit": "crop"} | _unrecorded(setup["model"])


def _unrecorded(model: object) -> Settings:
    if not isinstance(model, dict):
        return {}
    implied = {"preprocessing": "central"} if model.get("_target_") in PUBLISHED else {}
    return implied | ({"embedding": "by device"} if model.get("frozen") else {})
