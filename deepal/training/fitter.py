"""Fitting one model on one set of labels."""

import copy
import math
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepal.config.run_config import RunConfig
from deepal.data import Source
from deepal.data.augment import Augment
from deepal.errors import UserError
from deepal.inference.task import SINGLE_LABEL
from deepal.models import Classifier, Network
from deepal.models.classifier import recipe_of
from deepal.models.prepare import Prepare
from deepal.records import Ids
from deepal.runtime.devices import PRECISIONS, choose_precision, threads_for
from deepal.runtime.seeds import draw_seed, seeded
from deepal.runtime.team import Team
from deepal.training.examples import Batch, Examples
from deepal.training.fixmatch import FixMatch
from deepal.training.propagation import Propagation


class Fitter:
    """Trains `model` on items of `source`. Between rounds it rests on `device`, in eval mode."""

    def __init__(
        self,
        model: nn.Module,
        source: Source,
        config: RunConfig,
        augment: Augment,
        device: torch.device,
    ) -> None:
        self.model, self.source, self.config, self.augment = model, source, config, augment
        self.recipe, self.settings = recipe_of(model), config.train
        # A user's module may not bear half precision, and its input is not standardised.
        asked = config.train.lightning_precision
        cautious = asked == "auto" and not isinstance(model, Classifier)
        self.precision = choose_precision("32" if cautious else asked, device)
        self.start = _starting_weights(model)
        model.to(device).eval()
        self.network = Network(model, source.sample(1), autocast=PRECISIONS[self.precision])
        convolves = any(isinstance(layer, nn.Conv2d) for layer in model.modules())
        self.guesser: FixMatch | Propagation = (
            FixMatch(source, self.network, augment)
            if convolves and len(source.shape) == 3
            else Propagation(source, self.network)
        )
        self.task = SINGLE_LABEL
        self.team: Team | None = None
        self.unlabeled_loss: Callable[[], Tensor] | None = None

    def reset(self, seed: int) -> None:
        """Draw new weights in place, and restore those that were given to start from."""
        with seeded(seed, self.network.device):
            for layer in self.model.modules():
                if hasattr(layer, "reset_parameters"):
                    layer.reset_parameters()  # type: ignore[operator]
        self.model.load_state_dict(self.start, strict=False)

    def twin(self, seed: int) -> "Fitter":
        """A fitter of a fresh copy of the model, such as an ensemble needs."""
        model, device = copy.deepcopy(self.model), self.network.device
        twin = Fitter(model, self.source, self.config, self.augment, device)
        twin.start = self.start
        twin.reset(seed)
        if twin.network.anatomy.head is not None:  # Or copies of a given model would start alike.
            with seeded(seed, device):
                twin.network.head.reset_parameters()
        return twin

    def fit(self, examples: Examples, rng: Generator, unlabeled: Ids | None = None) -> None:
        """Train on the examples, and on its own guesses for any `unlabeled` items.

        unlabeled: a sample of the pool. Items that were labelled since it was drawn may stay in
        it, so that it is the same from round to round.
        """
        model = self.model
        if self.config.stream and isinstance(model, Classifier) and not model.pretrained:
            # With no pool, the input is standardised by the labelled items alone.
            measured = Prepare.measure(self.source, among=examples.ids)
            model.prepare.load_state_dict(measured.state_dict())
        if self.team:
            self.team.everyone(Fitter._fit, examples, rng, unlabeled)
        else:
            self._fit(examples, rng, unlabeled)

    def _fit(self, examples: Examples, rng: Generator, unlabeled: Ids | None) -> None:
        # Lightning takes seconds to load, and a command that trains nothing should not wait.
        from deepal.training.lightning_fit import run_trainer
        from deepal.training.module import ClassifierModule

        device, weights = self.network.device, list(self.model.parameters())
        rank, ranks = (self.team.rank, self.team.size) if self.team else (0, 1)
        size = min(self.settings.batch or self.recipe.batch, max(len(examples), 2))
        steps = self.settings.steps or self.recipe.steps(len(examples), size)
        if ranks > 1:  # The ranks split the batch, and each draws its part by itself.
            size, rng = max(2, math.ceil(size / ranks)), rng.spawn(ranks)[rank]
        step_bytes = max(size * self.network.anatomy.item_bytes, *(w.nbytes for w in weights))
        lr = self.recipe.lr if self.settings.lr is None else self.settings.lr
        module = ClassifierModule(self.model, self.training_step, lr, self.recipe.weight_decay)
        self.unlabeled_loss = None
        if unlabeled is not None and not np.isin(unlabeled, examples.ids).all():
            self.unlabeled_loss = self.guesser.prepare(examples, unlabeled, rng)
        with seeded(draw_seed(rng), device), threads_for(step_bytes), torch.enable_grad():
            batches = islice(examples.batches(self.source, size, device, rng), steps)
            run_trainer(module, batches, steps, device, self.precision, self.team, bool(self.start))
        if not torch.stack([weight.isfinite().all() for weight in weights]).all():
            raise UserError(
                "Training diverged: the weights hold NaN or infinity. The labels are saved.\n"
                "Lower train.lr, add accept_changes=true, and run again."
            )

    def training_step(self, batch: Batch) -> Tensor:
        items, labels, importance = batch
        logits = self.network.logits(self.augment(items))
        losses = self.task.loss(logits, labels)
        loss = (losses if importance is None else losses * importance).mean()
        return loss + self.unlabeled_loss() if self.unlabeled_loss else loss


def _starting_weights(model: nn.Module) -> dict[str, Tensor]:
    """All of a user's model, a pretrained trunk, or nothing."""
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UserError("The model has no weights to train. Let at least its last layer learn.")
    state = model.state_dict()
    if isinstance(model, Classifier):
        state = {k: v for k, v in state.items() if model.pretrained and k.startswith("trunk.")}
    return {name: value.detach().to("cpu", copy=True) for name, value in state.items()}
