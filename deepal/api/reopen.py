"""Taking up a run from its folder alone."""

from pathlib import Path
from typing import Any

from deepal import presets
from deepal.api.assemble import Assembly
from deepal.api.compose import override
from deepal.errors import UserError
from deepal.labelers import Labeler
from deepal.store import RunFolder


def reopen(
    root: Path, settings: dict[str, Any] | None = None, labeler: Labeler | None = None
) -> Assembly:
    """The run's saved config, with `settings` such as {"loop.budget": 500} laid over it."""
    config = RunFolder(root).config
    for group in ("data", "model", presets.chooser(config), *(() if labeler else ("labeler",))):
        if "_target_" not in config[group]:
            raise UserError(
                f"The {group} of {root} was an object in a Python program, so this command cannot "
                "rebuild it. Run that program again."
            )
    if "model.name" in (settings or {}):
        config["data"]["fit"] = None  # It may have been the last model's own.
    for key, value in (settings or {}).items():
        override(config, key, value)
    return Assembly(config, labeler=labeler)
