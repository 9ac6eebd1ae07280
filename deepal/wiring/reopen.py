"""A run from its folder and a few settings, with no Hydra."""

import logging
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from deepal.config.run_config import DataConfig, RunConfig
from deepal.config.secrets import with_secrets
from deepal.data import Data
from deepal.data.configured import load_configured
from deepal.errors import UserError
from deepal.labelers import Labeler
from deepal.labelers.base import NullLabeler
from deepal.loop import Loop
from deepal.runtime.devices import choose_device
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights
from deepal.wiring.builder import RunBuilder

log = logging.getLogger(__name__)


def builder_of(
    root: Path,
    labeler: Labeler | Callable[[Tensor], Any] | None = None,
    objects: Mapping[str, Any] = {},
) -> RunBuilder:
    """For work between rounds, on any machine. labeler: in place of the run's own.

    objects: what a Python program gave the run, for the parts that its config cannot rebuild.
    """
    run = RunFolder(root)
    given = {
        name: x
        for name, x in objects.items()
        if x is not None and (name == "trainer" or getattr(run.config, name).import_path is None)
    }
    config, labeler = saved_config(run, {}, given), labeler or given.get("labeler")
    if labeler is None and config.labeler.import_path is None:
        raise UserError(
            f"The labeler of {root} was an object in a Python program. Call deepal.finish there, "
            "with the run's result or with labeler=."
        )
    if labeler is None:
        config = config.parse(
            config.plain() | {"labeler": with_secrets(config.labeler.plain(), "labeler")}
        )
    try:
        device = choose_device(config.device)
    except UserError:  # This is another machine, without the run's GPU.
        device = choose_device("auto")
    given["labeler"] = labeler
    return RunBuilder(config, **given, device=device)


@contextmanager
def reopened(root: Path, objects: Mapping[str, Any] = {}) -> Iterator[Loop]:
    """With nobody to ask for labels."""
    with builder_of(root, NullLabeler(), objects).open(root) as loop:
        yield loop


def retrain_if_outdated(root: Path, objects: Mapping[str, Any]) -> None:
    """Train the saved model again, after a change of its classes, labels or images' reading."""
    run = RunFolder(root)
    record = run.model_record(notes := load_weights(run.weights_file())[1])
    if record is None:
        return
    if not record.has_classes(run.classes, len(run.class_list.changes)):
        log.info("The classes have changed since the model was trained. Retraining it first.")
    elif run.history and run.is_corrected(notes):
        log.info("Labels were corrected since the model was trained. Retraining it first.")
    elif not run.stale_weights:
        return
    try:
        with reopened(root, objects) as loop:
            loop.trainer.start_from_names()
            loop.bring_up_to_date()
    except UserError as error:
        if record.class_changes != len(run.class_list.changes):
            raise
        log.warning("It could not be retrained, so it stays as it was saved. %s", error)


def saved_data(run: RunFolder) -> Data:
    run.require_trust()
    settings = DataConfig.checked(with_secrets(run.config.data.plain(), "data"))
    if settings.import_path is None:
        raise UserError(
            f"The data of {run.root} was an object in a Python program, and is needed here. "
            "In that program, pass on the result that deepal.run returns."
        )
    return load_configured(settings, run.config.cache)


def saved_config(run: RunFolder, settings: dict[str, Any], given: Container[str] = ()) -> RunConfig:
    """With `settings`, such as {"loop.budget": 500}, laid over it. given: the objects at hand."""
    run.require_trust()
    saved = run.config
    groups = {"data": "data", "model": "model", "policy": saved.choices.policy_group}
    for group in (
        groups[x] for x in groups if getattr(saved, x).import_path is None and x not in given
    ):
        raise UserError(
            f"The {group} of {run.root} was an object in a Python program, so this command cannot "
            "rebuild it. Run that program again. There, pass on what deepal.run returns."
        )
    config = saved.changed({"zero_shot": None, "learner": "auto"} | settings).with_secrets()
    keeps_fit = "data.fit" in settings or config.model.is_same_trunk(saved.model)
    return config if keeps_fit else config.changed({"data.fit": None})  # It was the last model's.
