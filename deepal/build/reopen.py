"""A run's config from its folder and a few settings, with no Hydra."""

from typing import Any

from deepal.config.run_config import RunConfig
from deepal.config.secrets import MARK
from deepal.errors import UserError
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights


def saved_config(run: RunFolder, settings: dict[str, Any]) -> RunConfig:
    """With `settings`, such as {"loop.budget": 500}, laid over it."""
    saved = run.config
    parts = {"data": saved.data, "model": saved.model, saved.choices.policy_group: saved.policy}
    for group in (group for group, part in parts.items() if part.import_path is None):
        raise UserError(
            f"The {group} of {run.root} was an object in a Python program, so this command cannot "
            "rebuild it. Run that program again."
        )
    config = saved.changed({"zero_shot": None} | _kept_with_weights(run) | settings).with_secrets()
    keeps_fit = "data.fit" in settings or config.model.is_same_trunk(saved.model)
    return config if keeps_fit else config.changed({"data.fit": None})  # It was the last model's.


def _kept_with_weights(run: RunFolder) -> dict[str, Any]:
    """An earlier release took some flags for secrets, and saved both only with the weights."""
    hidden = [key for key, value in run.config.model.plain().items() if MARK.search(str(value))]
    record = run.model_record(load_weights(run.weights_file())[1]) if hidden else None
    found = {key: record.model.option(key) for key in hidden} if record else {}
    return {f"model.{key}": value for key, value in found.items() if value is not None}
