"""What fits a model: the closed-form head, or Lightning."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepal.config.run_config import RunConfig
from deepal.data import Source
from deepal.data.augment import Augment
from deepal.data.training_set import TrainingSet
from deepal.errors import UserError
from deepal.inference.task import task_for
from deepal.learners.examples import Examples
from deepal.learners.own_module import Modes, overrides
from deepal.models import Classifier, Network
from deepal.models.names import NameVectors
from deepal.models.users_module import copy_of
from deepal.records import Ids
from deepal.runtime.devices import PRECISIONS, choose_precision
from deepal.runtime.seeds import seeded
from deepal.runtime.team import Team


class Learner(ABC):
    """Fits `model` in place, on items of `source`. Between fits it is on `device`, in eval mode.

    names: the class names' vectors, where the model is linear and they are to guide it.
    start: the weights that each fresh fit begins with, as far as they were given.
    training_set: gives the batches in place of `source`, where the data is a data set.
    log_folder: for what a module or a callback gives Lightning's logger.
    """

    training_set: TrainingSet | None = None
    log_folder: Path | None = None

    def __init__(
        self,
        model: nn.Module,
        source: Source,
        config: RunConfig,
        augment: Augment,
        device: torch.device,
        names: NameVectors | None = None,
    ) -> None:
        self.model, self.source, self.config = model, source, config
        self.augment, self.names = augment, names
        # A user's module may not bear half precision, and its input is not standardised.
        asked = config.train.lightning_precision
        cautious = asked == "auto" and not isinstance(model, Classifier)
        self.precision = choose_precision("32" if cautious else asked, device)
        self.start, self.modes = _starting_weights(model), Modes(model)
        model.to(device).eval()
        several, autocast = config.data.multilabel, PRECISIONS[self.precision]
        example, raw = source.sample(1), bool(config.data.bytes)
        self.network = Network(
            model, example, autocast=autocast, multilabel=several, gives_bytes=raw
        )
        self.trainer_arguments: Mapping[str, Any] = config.train.trainer or {}
        self.task, self.has_own_step = task_for(several), overrides(model, "training_step")
        self.team: Team | None = None

    @abstractmethod
    def fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None = None,
        validation: Examples | None = None,
        fresh: bool = True,
    ) -> dict[str, float]:
        """Returns further columns for metrics.csv.

        unlabeled: a sample of the pool to learn from. Items that were labelled since it was drawn
        may stay in it, so that it is the same from round to round.
        validation: labels to stop early on. fresh: false for a warm start.
        """

    def prepare(self, ids: Ids, labels: int) -> None:  # noqa: B027 (most need nothing)
        """Work ahead for items whose labels are awaited. labels: how many there are already."""

    def reset(self, seed: int) -> None:
        """Draw new weights in place, and restore those that were given to start from."""
        with seeded(seed, self.network.device):
            for layer in self.model.modules():
                if hasattr(layer, "reset_parameters"):
                    layer.reset_parameters()  # type: ignore[operator]
        self.model.load_state_dict(self.start, strict=False)

    def twin(self, seed: int) -> Self:
        """A learner with a fresh copy of the model, such as an ensemble needs."""
        model, device = copy_of(self.model), self.network.device
        twin = type(self)(model, self.source, self.config, self.augment, device, self.names)
        twin.start, twin.modes = self.start, self.modes
        twin.training_set, twin.trainer_arguments = self.training_set, self.trainer_arguments
        twin.reset(seed)
        if twin.network.anatomy.head is not None:  # Or copies of a given model would start alike.
            with seeded(seed, device):
                twin.network.head.reset_parameters()
        return twin


def _starting_weights(model: nn.Module) -> dict[str, Tensor]:
    """All of a user's model, a pretrained trunk, or nothing."""
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UserError("The model has no weights to train. Let at least its last layer learn.")
    state = model.state_dict()
    if isinstance(model, Classifier):
        state = {k: v for k, v in state.items() if model.pretrained and k.startswith("trunk.")}
    return {name: value.detach().to("cpu", copy=True) for name, value in state.items()}
