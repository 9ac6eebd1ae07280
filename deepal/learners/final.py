"""`train.final`: fine-tuning a frozen trunk once, from the trained head, when training is over."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from deepal.config.run_config import RunConfig
from deepal.data import Source
from deepal.data.augment import Augment
from deepal.data.groups import held_by_group
from deepal.data.source import View
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import predict
from deepal.inference.task import is_right
from deepal.learners.examples import Examples
from deepal.learners.lightning import LightningLearner
from deepal.learners.round_trainer import RoundTrainer
from deepal.models import Classifier, Network, Recipe
from deepal.models.classifier import FINE_TUNE_TRANSFORMER, LORA
from deepal.models.confidence import Confidence
from deepal.models.layer_mix import LayerMix
from deepal.models.tuning import add_lora
from deepal.models.weights import under_present_names
from deepal.records import Ids
from deepal.runtime import extras
from deepal.runtime.seeds import derive, draw_seed, seeded

log = logging.getLogger(__name__)

# The head is trained already, so the trunk moves less than under a new one.
RECIPES = {"lora": replace(LORA, lr=2e-4), "full": replace(FINE_TUNE_TRANSFORMER, lr=2e-5)}
KEPT_ACCURACY = 0.85  # Poses train the trunk if the head keeps this share of its accuracy in them.
NO_AUGMENT = Augment()
HELD_SHARE, LEAST_LABELS = 0.2, 20


def require_tunable(config: RunConfig) -> None:
    if config.train.final and not (config.model.frozen and config.strategy):
        raise UserError(
            "train.final fine-tunes a trunk that was frozen for the rounds of `deepal run`. "
            "Use it with images and a model such as dinov2 or siglip2, or leave it out."
        )
    if config.train.final == "lora":
        extras.require("peft", "lora", "train.final=lora")


@dataclass
class FinalTuning:
    """published: the pretrained model. pool, test: the images, as it takes them.

    copies: a mask of some ids, true for those that are copies of some other ids.
    """

    trainer: RoundTrainer
    published: Any
    pool: Source
    test: Source | None
    copies: Callable[[Ids, Ids], np.ndarray]
    _loaded: tuple[object, Network] | None = field(default=None, init=False)

    @property
    def is_due(self) -> bool:
        """Whether the saved model is not yet what `train.final` asks for, or still is without."""
        tried = [name for name in RECIPES if self.trainer.measures.get(f"final_{name}")]
        return tried != [*filter(None, [self._config.train.final])]

    def kept(self) -> tuple[Network, Source, Source | None] | None:
        if not (weights := self.trainer.tuned):
            return None
        if self._loaded is None or self._loaded[0] is not weights:
            model = copy.deepcopy(self.published)
            if (usable := under_present_names(weights, model)) is None:
                raise UserError(
                    "The fine-tuned weights do not fit the model as the installed libraries build "
                    "it. Install the versions that trained it, or delete model.safetensors."
                )
            model.load_state_dict(usable)
            self._loaded = weights, self._learner(model).network
            self._loaded[1].confidence = self.trainer.tuned_confidence
        return self._loaded[1], self.pool, self.test

    def tune(self) -> None:
        """A head and a tuned model that both lack some labels are judged on those."""
        method, examples = self._config.train.final, self.trainer.filled_examples()
        if method is None or len(examples) < LEAST_LABELS:
            if method:
                log.warning(
                    "train.final needs %d training labels. Raise loop.budget.", LEAST_LABELS
                )
            self.trainer.save_tuned(None, {f"final_{method}": 1} if method else {})
            return
        started, rng = perf_counter(), derive(self.trainer.seed, 0, "final")
        head, examples, held_out = self._split(examples, rng)
        log.info("Fine-tuning the trunk (%s) on %d labels.", method, len(examples))
        model = _joined(self.published, head.model, RECIPES[method])
        before = _right(head, self.trainer.learner.source, held_out)
        augment = self._augment(self._learner(model).network, held_out, before.mean(), rng)
        tuned = self._tuned(model, examples, augment, rng)
        after = _right(tuned, self.pool, held_out)
        gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
        is_better = gained - lost > (gained + lost) ** 0.5  # By more than a standard error.
        log.info(
            "Of %d held-out labels, fine-tuning gains %d and loses %d. %s",
            *(len(held_out), gained, lost),
            "It is kept." if is_better else "That shows no gain, so the trunk stays as it was.",
        )
        measures: dict[str, float] = {f"final_{method}": 1, "final_kept": int(is_better)}
        if is_better:
            familiarity = self.trainer.familiarity(tuned, self.pool, self.trainer.store.round - 1)
            tuned.confidence = Confidence(head.confidence.lift, familiarity)
        measures["final_s"] = perf_counter() - started
        self.trainer.save_tuned(tuned if is_better else None, measures)

    @property
    def _config(self) -> RunConfig:
        return self.trainer.learner.config

    def _split(self, examples: Examples, rng: Generator) -> tuple[Network, Examples, Examples]:
        """The head, the labels that it was trained on, and some that it was not."""
        if validation := self.trainer.examples("validation"):
            return self.trainer.learner.network, examples, validation
        groups = self.trainer.store.pool_groups
        own = None if groups is None else groups[examples.ids]
        held = held_by_group(own, len(examples), HELD_SHARE, rng)
        judged = held.copy()
        judged[held] = ~self.copies(examples.ids[held], examples.ids[~held])
        judged = judged if judged.any() else held
        return self.trainer.train_without(held, rng), examples.take(~held), examples.take(judged)

    def _augment(
        self, model: Network, held_out: Examples, upright: float, rng: Generator
    ) -> Augment:
        """`data.augment`, or else the most poses that do not change the classes, as a 6 to a 9."""
        if (given := self._config.data.augment) is not None:
            return Augment.choose(given, self.pool.shape, mirrors=False)
        for name in ("turn", "flip"):
            augment = Augment.choose(name, self.pool.shape, mirrors=False)
            with seeded(draw_seed(rng), model.device):
                posed = _right(model, _Augmented(self.pool, augment), held_out).mean()
            if posed >= KEPT_ACCURACY * upright:
                log.info("The labels allow data.augment=%s.", name)
                return augment
        return Augment.choose("shift", self.pool.shape, mirrors=False)

    def _tuned(
        self, model: Classifier, examples: Examples, augment: Augment, rng: Generator
    ) -> Network:
        adapted = None
        if self._config.train.final == "lora":
            with seeded(draw_seed(rng), torch.device("cpu")):
                adapted = add_lora(model.trunk.cpu(), "train.final=lora")
        self._learner(model, augment).fit(examples, rng)
        if adapted:
            adapted.merge_and_unload().requires_grad_(True)
        return self._learner(model).network

    def _learner(self, model: Classifier, augment: Augment = NO_AUGMENT) -> LightningLearner:
        """The other `train` settings are those of the head's rounds."""
        usual = "lr", "steps", "epochs", "optimizer", "scheduler", "batch"
        settings = {f"train.{key}": None for key in usual}
        config = self._config.changed(settings | {"learner": "lightning", "semi_supervised": False})
        return LightningLearner(
            model, self.pool, config, augment, self.trainer.learner.network.device
        )


@dataclass
class _Augmented(View):
    base: Source
    augment: Augment

    def fetch(self, ids: Ids) -> torch.Tensor:
        return self.augment(self.base.fetch(ids))


@torch.no_grad()
def _joined(published: Classifier, linear: Any, recipe: Recipe) -> Classifier:
    """A copy of the trunk under a fixed head, which takes in the scaling of `linear`'s input."""
    model, scaling = copy.deepcopy(published).requires_grad_(True), linear.prepare
    weight, mix = linear.head.weight, linear.trunk
    weight = (mix.folded_into(weight) if isinstance(mix, LayerMix) else weight) / scaling.std
    model.head.weight.copy_(weight)
    model.head.bias.copy_(linear.head.bias - weight @ scaling.mean)
    model.head.requires_grad_(False)
    model.recipe, model.dropout.p = recipe, 0.0
    for layer in model.modules():  # A few labels would spoil the published statistics.
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.requires_grad_(False)
    return model


def _right(network: Network, source: Source, examples: Examples) -> np.ndarray:
    return is_right(predict(network, source, examples.ids, Chunker(network))[0], examples.labels)
