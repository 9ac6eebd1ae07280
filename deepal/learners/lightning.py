"""The learner that takes gradient steps, under Lightning's Trainer."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepal.data.source import spread
from deepal.data.training_set import with_input
from deepal.data.transfer import load, send
from deepal.errors import UserError
from deepal.learners.early_stopping import EarlyStopping
from deepal.learners.examples import Examples, shuffled
from deepal.learners.fixmatch import FixMatch
from deepal.learners.learner import Learner
from deepal.learners.lightning_fit import FitPlan, run_trainer
from deepal.learners.optimisation import loss_function, optimisers, try_loss
from deepal.learners.own_module import Epochs, overrides, require_honoured
from deepal.learners.propagation import Propagation
from deepal.learners.trainer_options import built, require_known
from deepal.models import Classifier
from deepal.models.classifier import recipe_of
from deepal.models.names import NameVectors, Prior
from deepal.models.prepare import Prepare
from deepal.records import Ids
from deepal.runtime.devices import threads_for
from deepal.runtime.seeds import draw_seed, seeded

if TYPE_CHECKING:
    from deepal.learners.module import ClassifierModule


class LightningLearner(Learner):
    """One `ClassifierModule` lasts across all the fits, unless the model has its own step."""

    def check(self) -> None:
        """Refuse settings that would fail, before any label is bought."""
        config, train = self.config, self.config.train
        if config.data.multilabel and config.semi_supervised and config.learner != "probe":
            raise UserError(
                "With data.multilabel, only the closed-form head learns from the pool. "
                "Leave semi_supervised out, or set it to false."
            )
        if self.has_own_step:
            require_honoured(config, self.model)
        elif train.optimizer or train.scheduler:
            optimisers(self.model, train, steps=1, epoch=1)
        if self.training_set:
            self.training_set.require_usable(self.has_own_step)
        if self.trainer_arguments:
            require_known(self.trainer_arguments)
        if train.loss:
            loss, network = self._loss_function(each=False), self.network
            try_loss(loss, network.anatomy.classes, network.multilabel, network.device)

    def fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None = None,
        validation: Examples | None = None,
        fresh: bool = True,
    ) -> dict[str, float]:
        model, prior = self.model, None
        measures: dict[str, float] = {}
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
        found = (
            self.team.everyone(LightningLearner._fit, *order)[0] if self.team else self._fit(*order)
        )
        return measures | found

    @cached_property
    def module(self) -> "ClassifierModule":
        # Lightning takes seconds to load, and a command that trains nothing should not wait.
        from deepal.learners.module import ClassifierModule

        return ClassifierModule(self.network, self.augment, self.config.train)

    @cached_property
    def guesser(self) -> FixMatch | Propagation:
        """What gives the loss on unlabelled items."""
        convolves = any(isinstance(layer, nn.Conv2d) for layer in self.model.modules())
        if convolves and len(self.source.shape) == 3:
            return FixMatch(self.source, self.network, self.augment)
        return Propagation(self.source, self.network)

    def _fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None,
        validation: Examples | None,
        prior: Prior | None,
    ) -> dict[str, float]:
        train, device, weights = (
            self.config.train,
            self.network.device,
            list(self.model.parameters()),
        )
        recipe = recipe_of(self.model)
        size, arguments = (
            min(self._batch_size, max(len(examples), 2)),
            built(self.trainer_arguments),
        )
        each = arguments.get("accumulate_grad_batches", 1)  # Batches to a step of the optimiser.
        epoch = math.ceil(len(examples) / size / each)
        steps = (
            train.steps or (train.epochs or 0) * epoch or recipe.steps(len(examples), size * each)
        )
        if self.team and self.team.size > 1:  # The ranks split the batch. Each draws its own part.
            ranks, rank = self.team.size, self.team.rank
            size, rng = max(2, math.ceil(size / ranks)), rng.spawn(ranks)[rank]
        step_bytes = max(size * self.network.anatomy.item_bytes, *(w.nbytes for w in weights))
        loss = self._loss_function(examples.importance is not None)
        penalties = [prior.penalty(self.network.head, len(examples))] if prior else []
        if unlabeled is not None and not np.isin(unlabeled, examples.ids).all():
            penalties.append(self.guesser.prepare(examples, unlabeled, rng))

        with seeded(draw_seed(rng), device), threads_for(step_bytes), torch.enable_grad():
            if self.has_own_step:
                batches = self._own_batches(examples, size, rng)
                plan = self._own_plan(batches, steps * each, epoch * each, validation)
            else:
                self.module.set_objective(loss, penalties, epoch)
                batches = examples.batches(self.training_set or self.source, size, device, rng)
                loaders, limits = (islice(batches, steps * each),), {"max_steps": steps}
                plan = FitPlan(self.module.train(), loaders, steps * each, limits)
            plan.arguments = arguments
            if self.has_own_step or self.trainer_arguments:
                plan.has_logger, plan.log_folder = True, self.log_folder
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

    @property
    def _batch_size(self) -> int:
        own = self.training_set.batch_size if self.training_set else None
        return self.config.train.batch or own or recipe_of(self.model).batch

    def _own_batches(self, examples: Examples, size: int, rng: Generator) -> Iterator[Any]:
        """Without end, in the form of the data set's items, or else as (x, y)."""
        device, inputs = self.network.device, self.network.inputs
        if (data := self.training_set) is None:
            pairs = examples.batches(self.source, size, device, rng)
            return ((inputs(self.augment(x)), y) for x, y, _ in pairs)
        order = shuffled(len(examples), size, rng.spawn(1)[0])
        batches = data.labelled((examples.ids[rows], examples.targets[rows]) for rows in order)
        if data.collate:  # Only its owner knows that form.
            return batches
        return (with_input(x, lambda x: inputs(self.augment(x.to(device)))) for x in batches)

    def _validation_batches(self, held: Examples) -> list[Any]:
        """In the same form, but of the plain items."""
        size, inputs = self._batch_size, self.network.inputs
        if self.training_set is None:
            return [
                (inputs(x), y) for x, y in held.in_order(self.source, size, self.network.device)
            ]
        parts = np.split(np.arange(len(held)), range(size, len(held), size))
        batches = self.training_set.labelled((held.ids[rows], held.targets[rows]) for rows in parts)
        if self.training_set.collate:
            return [*batches]
        plain = (inputs(self.source.fetch(held.ids[rows])) for rows in parts)
        return [with_input(batch, lambda _: next(plain)) for batch in batches]

    def _own_plan(
        self, batches: Iterator[Any], steps: int, epoch: int, validation: Examples | None
    ) -> FitPlan:
        """Whole epochs, unless `train.steps` says otherwise. steps, epoch: in batches."""
        epochs, loaders = math.ceil(steps / epoch), [Epochs(batches, epoch)]
        if validation and overrides(self.model, "validation_step"):
            parts = self._validation_batches(validation)
            loaders.append(Epochs(map(deepcopy, cycle(parts)), len(parts)))
        self.modes.put_back(self.model)
        limits = {"max_epochs": epochs}
        if self.config.train.steps and self.model.automatic_optimization:
            limits["max_steps"] = self.config.train.steps
        if len(loaders) == 1:  # Lightning would take the module's own, whose labels are not bought.
            limits["limit_val_batches"] = 0
        length = steps if self.config.train.steps else epochs * epoch
        return FitPlan(self.model, tuple(loaders), length, limits)

    def _loss_function(self, each: bool) -> Callable[[Tensor, Tensor], Tensor]:
        given = self.config.train.loss
        return self.task.loss if given is None else loss_function(given, each, self.network.device)


@torch.no_grad()
def _silence_unseen(head: nn.Linear, labels: Ids) -> None:
    """A class that no label has would be learnt as all that is unlike the labelled items."""
    unseen = send(labels.sum(0) == 0, head.weight.device)
    head.weight.masked_fill_(unseen[:, None], 0)
    head.bias.masked_fill_(unseen, -math.log(2 * len(labels) + 1))
