"""Fitting one model on one set of labels."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepal.config.run_config import RunConfig
from deepal.data import Source
from deepal.data.augment import Augment
from deepal.data.source import spread
from deepal.data.transfer import load, send
from deepal.errors import UserError
from deepal.inference.task import task_for
from deepal.learners.early_stopping import EarlyStopping
from deepal.learners.examples import Batch, Examples
from deepal.learners.fixmatch import FixMatch
from deepal.learners.lightning_fit import FitPlan, run_trainer
from deepal.learners.multilabel_probe import MultiLabelProbe
from deepal.learners.optimisation import loss_function, optimisers, try_loss
from deepal.learners.own_module import Epochs, Modes, overrides, require_honoured
from deepal.learners.probe import LEAST_NODES, Probe
from deepal.learners.propagation import Propagation
from deepal.models import Classifier, Network
from deepal.models.classifier import recipe_of
from deepal.models.names import NameVectors, Prior
from deepal.models.prepare import Prepare
from deepal.records import Ids
from deepal.runtime.devices import PRECISIONS, choose_precision, threads_for
from deepal.runtime.seeds import draw_seed, seeded
from deepal.runtime.team import Team

if TYPE_CHECKING:
    from deepal.learners.module import ClassifierModule


class Fitter:
    """Trains `model` on items of `source`. Between rounds it rests on `device`, in eval mode.

    names: the class names' vectors, where the model is linear and they are to guide it.
    """

    def __init__(
        self,
        model: nn.Module,
        source: Source,
        config: RunConfig,
        augment: Augment,
        device: torch.device,
        names: NameVectors | None = None,
    ) -> None:
        self.model, self.source, self.config, self.augment = model, source, config, augment
        self.recipe, self.settings = recipe_of(model), config.train
        # A user's module may not bear half precision, and its input is not standardised.
        asked = config.train.lightning_precision
        cautious = asked == "auto" and not isinstance(model, Classifier)
        self.precision = choose_precision("32" if cautious else asked, device)
        self.start, self.modes = _starting_weights(model), Modes(model)
        model.to(device).eval()
        several, autocast = config.data.multilabel, PRECISIONS[self.precision]
        self.network = Network(model, source.sample(1), autocast=autocast, multilabel=several)
        convolves = any(isinstance(layer, nn.Conv2d) for layer in model.modules())
        self.guesser: FixMatch | Propagation = (
            FixMatch(source, self.network, augment)
            if convolves and len(source.shape) == 3
            else Propagation(source, self.network)
        )
        self.names = names
        kind = MultiLabelProbe if several else Probe
        self.probe = kind(source, self.network, names) if config.learner == "probe" else None
        self.task = task_for(several)
        if several and config.semi_supervised and not self.probe:
            raise UserError(
                "With data.multilabel, only the closed-form head learns from the pool. "
                "Leave semi_supervised out, or set it to false."
            )
        self.team: Team | None = None
        self.has_own_step = overrides(model, "training_step")
        if self.has_own_step:
            require_honoured(config, model)
        elif config.train.optimizer or config.train.scheduler:  # A mistake shows before any label.
            optimisers(list(model.parameters()), config.train, self.recipe, steps=1, epoch=1)
        if config.train.loss:
            try_loss(self._loss_function(each=False), self.network.anatomy.classes, several, device)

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
        twin = Fitter(model, self.source, self.config, self.augment, device, self.names)
        twin.start, twin.modes = self.start, self.modes
        if self.probe:  # It shares the graph.
            twin.probe = copy.copy(self.probe)
            twin.probe.network = twin.network
        twin.reset(seed)
        if twin.network.anatomy.head is not None:  # Or copies of a given model would start alike.
            with seeded(seed, device):
                twin.network.head.reset_parameters()
        return twin

    def fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None = None,
        validation: Examples | None = None,
        fresh: bool = True,
    ) -> dict[str, float]:
        """Train on the examples, and on its own guesses for any `unlabeled` items.

        unlabeled: a sample of the pool. Items that were labelled since it was drawn may stay in
        it, so that it is the same from round to round.
        validation: labels to stop early on. fresh: false for a warm start.
        Returns further columns for metrics.csv.
        """
        model, prior = self.model, None
        measures: dict[str, float] = {}
        if self.probe and unlabeled is not None and len(unlabeled) >= LEAST_NODES:
            return self.probe.fit(examples, unlabeled, rng)
        if (
            self.config.stream
            and examples
            and isinstance(model, Classifier)
            and not model.pretrained
        ):
            # With no pool, the input is standardised by the labelled items alone.
            measured = Prepare.measure(self.source, among=examples.ids)
            model.prepare.load_state_dict(measured.state_dict())
        if self.names:
            prior, measures = self._prior(self.names, examples)
            if fresh:
                prior.start(self.network.head)
            if measures["trust_names"] and len(np.unique(examples.labels)) < len(prior.bias):
                unlabeled = None  # Spread labels would fill the classes that only the names know.
        if not examples:
            return measures
        if self.network.multilabel:  # Its pool was too small for the closed form.
            unlabeled = None
        order = examples, rng, unlabeled, validation, prior
        found = self.team.everyone(Fitter._fit, *order)[0] if self.team else self._fit(*order)
        return measures | found

    @cached_property
    def module(self) -> "ClassifierModule":
        # Lightning takes seconds to load, and a command that trains nothing should not wait.
        from deepal.learners.module import ClassifierModule

        return ClassifierModule(self.network, self.augment, self.settings)

    def _fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None,
        validation: Examples | None,
        prior: Prior | None,
    ) -> dict[str, float]:
        train, device, weights = self.settings, self.network.device, list(self.model.parameters())
        size = min(train.batch or self.recipe.batch, max(len(examples), 2))
        epoch = math.ceil(len(examples) / size)
        steps = train.steps or (train.epochs or 0) * epoch or self.recipe.steps(len(examples), size)
        if self.team and self.team.size > 1:  # The ranks split the batch. Each draws its own part.
            ranks, rank = self.team.size, self.team.rank
            size, rng = max(2, math.ceil(size / ranks)), rng.spawn(ranks)[rank]
        step_bytes = max(size * self.network.anatomy.item_bytes, *(w.nbytes for w in weights))
        loss = self._loss_function(examples.importance is not None)
        penalties = [prior.penalty(self.network.head, len(examples))] if prior else []
        if unlabeled is not None and not np.isin(unlabeled, examples.ids).all():
            penalties.append(self.guesser.prepare(examples, unlabeled, rng))

        with seeded(draw_seed(rng), device), threads_for(step_bytes), torch.enable_grad():
            batches = examples.batches(self.source, size, device, rng)
            if self.has_own_step:
                plan = self._own_plan(batches, steps, epoch, validation)
            else:
                self.module.set_objective(loss, penalties, epoch)
                plan = FitPlan(
                    self.module.train(), (islice(batches, steps),), steps, {"max_steps": steps}
                )
            watch = None
            if validation:
                watch = EarlyStopping(self.network, self.task, self.source, validation, plan.steps)
            logged = run_trainer(plan, device, self.precision, self.team, bool(self.start), watch)
        if self.has_own_step:  # Its hooks may have frozen or thawed weights.
            self.modes.put_back(self.model)
            self.model.eval()
        measures = {f"logged/{name}": value for name, value in logged.items()}
        if watch:
            watch.restore()
            measures["best_step"] = watch.best_step
        if self.network.multilabel and not prior and isinstance(self.model, Classifier):
            _silence_unseen(self.network.head, examples.labels)
        if not torch.stack([weight.isfinite().all() for weight in weights]).all():
            raise UserError(
                "Training diverged: the weights hold NaN or infinity. The labels are saved.\n"
                "Lower train.lr, add accept_changes=true, and run again."
            )
        return measures

    def _prior(self, names: NameVectors, examples: Examples) -> tuple[Prior, dict[str, float]]:
        device, rows = self.network.device, spread(len(examples), 2000)
        items = load(self.source, examples.ids[rows] if examples else np.arange(1), device)
        features, labels = self.network.features(items), send(examples.labels[rows], device)
        prior = names.prior_per_class if self.network.multilabel else names.prior
        return prior(self.model, features, labels)

    def _own_plan(
        self, batches: Iterator[Batch], steps: int, epoch: int, validation: Examples | None
    ) -> FitPlan:
        """Whole epochs of (x, y), unless `train.steps` says otherwise."""
        inputs, epochs = self.network.inputs, math.ceil(steps / epoch)
        loaders = [Epochs(((inputs(self.augment(x)), y) for x, y, _ in batches), epoch)]
        if validation and overrides(self.model, "validation_step"):
            size = self.settings.batch or self.recipe.batch
            parts = [*validation.in_order(self.source, size, self.network.device)]
            loaders.append(Epochs(((inputs(x.clone()), y) for x, y in cycle(parts)), len(parts)))
        self.modes.put_back(self.model)
        limits = {"max_epochs": epochs}
        if self.settings.steps and self.model.automatic_optimization:
            limits["max_steps"] = self.settings.steps
        if len(loaders) == 1:  # Lightning would take the module's own, whose labels are not bought.
            limits["limit_val_batches"] = 0
        return FitPlan(self.model, tuple(loaders), self.settings.steps or epochs * epoch, limits)

    def _loss_function(self, each: bool) -> Callable[[Tensor, Tensor], Tensor]:
        given = self.settings.loss
        return self.task.loss if given is None else loss_function(given, each, self.network.device)


def _starting_weights(model: nn.Module) -> dict[str, Tensor]:
    """All of a user's model, a pretrained trunk, or nothing."""
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UserError("The model has no weights to train. Let at least its last layer learn.")
    state = model.state_dict()
    if isinstance(model, Classifier):
        state = {k: v for k, v in state.items() if model.pretrained and k.startswith("trunk.")}
    return {name: value.detach().to("cpu", copy=True) for name, value in state.items()}


@torch.no_grad()
def _silence_unseen(head: nn.Linear, labels: Ids) -> None:
    """A class that no label has would be learnt as all that is unlike the labelled items."""
    unseen = send(labels.sum(0) == 0, head.weight.device)
    head.weight.masked_fill_(unseen[:, None], 0)
    head.bias.masked_fill_(unseen, -math.log(2 * len(labels) + 1))
