"""From a `RunConfig` to a loop. Everything is checked before any work."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepal.config import presets
from deepal.config.run_config import EVERY_ITEM, ModelRecord, RunConfig
from deepal.data import Data, storage
from deepal.data.encoded import ImageSource
from deepal.data.groups import NO_GROUP
from deepal.data.relabel import for_task, renamed
from deepal.deploy.teacher import as_teacher
from deepal.errors import UserError
from deepal.evaluation.evaluator import Evaluator
from deepal.evaluation.overlap import Overlap
from deepal.inference.chunks import Chunker
from deepal.labelers import Function, Labeler, LabelerContext, Simulated, Teacher
from deepal.labelers.existing import labels_file, take_existing_labels
from deepal.learners.final import FinalTuning, require_tunable
from deepal.learners.learner import Learner
from deepal.learners.round_trainer import RoundTrainer
from deepal.loop import Loop
from deepal.models import Classifier
from deepal.models.network import first_weight
from deepal.models.users_module import from_first_weights
from deepal.pool.ready import EmbeddedCandidates
from deepal.records import Ids
from deepal.runtime.devices import choose_device, determinism
from deepal.runtime.paths import cache_folder
from deepal.runtime.processes import team_of
from deepal.selection.finish.finisher import Finisher
from deepal.selection.planner import Planner
from deepal.store.classes import Classes
from deepal.store.events import DataRead
from deepal.store.folder import RunFolder, is_run
from deepal.store.items import ITEMS, ItemTable
from deepal.store.opening import described, existing_run, open_store
from deepal.store.reconcile import reconcile
from deepal.store.writer import Items, Store
from deepal.wiring import reading
from deepal.wiring.class_names import embed_names
from deepal.wiring.finder import Finder
from deepal.wiring.from_python import is_of_pictures
from deepal.wiring.model_setup import ModelSetup, keep_resolved, set_up_model, usual_encoder
from deepal.wiring.run_data import RunData, make_learner, prepare_data
from deepal.wiring.scenarios import scenario_of

log = logging.getLogger(__name__)


class RunBuilder:
    """Loads the data, and makes the config's `auto` choices. Objects replace their groups.

    policy: the strategy, rule or method. device: in place of the config's, which stays as it is.
    trainer: `train.trainer` with any objects, which the config only names.
    """

    config: RunConfig
    model_in_use: Callable[[], nn.Module]
    """Once a run is open: from items to logits, through any frozen or fine-tuned trunk."""
    finder: Finder

    def __init__(
        self,
        config: RunConfig,
        *,
        data: Data | None = None,
        model: nn.Module | None = None,
        policy: Any = None,
        labeler: Labeler | Callable[[Tensor], Any] | None = None,
        device: torch.device | None = None,
        trainer: Mapping[str, Any] | None = None,
    ) -> None:
        if config.devices > 1 and (data is not None or model is not None):
            raise UserError(
                "Each of several devices builds its own data and model, so these cannot be Python "
                "objects. Give a path and a model's name, or use _target_ on the command line."
            )
        self.model, self.labeler = model, labeler
        self.objects = {"data": data, "model": model, "policy": policy, "labeler": labeler}
        self.objects["trainer"] = self.trainer = trainer
        self.device = device or choose_device(config.device)
        self.scenario = scenario_of(config, policy)
        self.labels_file = labels_file(config.data.labels, config.cache)
        if self.scenario.inbox and config.data.classes:
            self.scenario.inbox.await_first()
        self.loader = reading.Loader(config, data, model)
        self._take(self.loader.config, self.loader.data)

    def folder_in(self, root: Path, suffix: str = "") -> Path:
        """The run's usual folder. `model=auto` also finds a run that it gave another model."""
        usual = root / (self.config.name + suffix)
        if self.asked.choices.model != "auto" or is_run(usual):
            return usual
        for model in presets.names("model"):
            choices = self.config.choices.model_copy(update={"model": model})
            folder = root / (choices.run_name(self.config.seed, self.config.data.name) + suffix)
            if is_run(folder) and self._with_model_of(RunFolder(folder)):
                return folder
        return usual

    @contextmanager
    def open(self, out: Path) -> Iterator[Loop]:
        """The loop, with `out` locked. The folder is touched only after the last check."""
        with ExitStack() as held:
            if self.model is not None:  # The user's own module goes back to where it was.
                held.callback(self.model.to, first_weight(self.model).device)
            before = held.enter_context(existing_run(out))
            if self.loader.read_as(before.config if before else None):
                self._take(self.loader.config, self.loader.data)
            if before and (kept := self._with_model_of(before)):
                self.config = kept.changed({"loop.budget": self.config.loop.budget})
            if before and before.keeps_raise(self.config.loop.budget):
                budget = before.config.loop.budget
                log.info("The budget stays at %d, as it was raised on the page.", budget)
                self.config = self.config.changed({"loop.budget": budget})
            as_read = self.scenario.adapt(self.data, before)
            known = before.class_list if before else Classes(as_read.classes)
            classes = known.with_data(as_read.classes, self.config.data.multilabel)
            data = renamed(as_read, classes.of_data(as_read.classes), classes.names)
            self.scenario.check_classes(data)
            match = reconcile(before.item_table if before else ItemTable(out / ITEMS), data.train)
            numbered = match.renumber(data)
            config = keep_resolved(self.config, before.config if before else None)
            if config.data.bytes is None:
                config = config.changed({"data.bytes": not is_of_pictures(data.train)})
            labeler = self._labeler(numbered, bool(config.data.bytes))

            held.enter_context(determinism(self.config.deterministic))
            if self.model is not None:
                held.enter_context(from_first_weights(self.model))
            setup = set_up_model(config, data, self.device, self.model)
            config = setup.config
            reading.tell_of(data, setup)
            if team := held.enter_context(team_of(config.devices, self.device)):
                job = config.changed({"strategy": "random"})  # The others neither choose nor label.
                held.enter_context(team.working_on((job, data.classes, match.positions)))

            names = None
            if config.zero_shot and setup.tower and isinstance(setup.model, Classifier):
                width = (config.layer_widths or [setup.model.head.in_features])[0]
                names = embed_names(config, data, setup.tower, width)
            synthetic = self.scenario.synthetic_items(out, before, len(numbered.train))
            forms = prepare_data(setup, numbered, synthetic, _is_gradual(config), team)
            learner = make_learner(setup, forms, names, team, self.trainer)
            self.scenario.check_model(learner)

            same_model = before and before.auto_model and before.config.model.is_same(config.model)
            auto_model = self.asked.choices.model == "auto" or bool(same_model)
            read = DataRead(described(as_read), auto_model)
            items = Items(numbered.train, forms.shown.train, as_read.classes, _codes(numbered))
            store = held.enter_context(open_store(out, before, config, read, classes, match, items))
            as_said = match.renumber(as_read if self.scenario.inbox else self.loader.data)
            take_existing_labels(store, as_said, self.labels_file)
            if isinstance(labeler, Simulated):
                store.append(labeler.corrections(store, warn=config.accept_changes))
            self.finder = Finder(store, setup, forms, learner.network)
            overlap = Overlap(store, numbered, cache_folder(config.cache))
            loop = self._loop(store, setup, forms, learner, labeler, overlap)
            self.model_in_use = partial(_whole_model, setup, loop)
            yield loop

    def finisher(self, loop: Loop) -> Finisher:
        same = {field.name: getattr(loop.planner, field.name) for field in fields(Planner)}
        return Finisher(**same, model=lambda: loop.model)

    def _take(self, config: RunConfig, data: Data) -> None:
        if config.loop.budget == EVERY_ITEM:
            config = config.changed(dict.fromkeys(("loop.budget", "loop.initial"), len(data.train)))
        self.asked, self.data = config, for_task(data, config.data.multilabel)
        self.config = self._settled(config, _suited_model(config, data))
        self.scenario.check(self.config)
        require_tunable(self.config)

    def _with_model_of(self, run: RunFolder) -> RunConfig | None:
        """The config with the model that `auto` came to in `run`, if it asks for the same again."""
        if not (self.asked.choices.model == "auto" and run.auto_model):
            return None
        config = self._settled(self.asked, run.config.choices.model)
        same_kind = bool(run.data["images"]) == isinstance(self.data.train, ImageSource)
        return config if same_kind and config.model.is_same(run.config.model) else None

    def _settled(self, config: RunConfig, model: str) -> RunConfig:
        """Paths are absolute, so that other commands find them from anywhere."""
        given = {"data.path": config.data.path, "data.labels": config.data.labels}
        config = config.changed({key: at and storage.absolute(at) for key, at in given.items()})
        if (
            images := config.data.option("images")
            if config.choices.data in ("arrays", "table")
            else None
        ):
            config = config.changed({"data.images": storage.absolute(images)})
        if config.choices.strategy == "replay" and (other := config.policy.option("run")):
            config = config.changed({"strategy.run": storage.absolute(other)})
        config = config.settled("model", model)
        config = config.settled("labeler", self.scenario.default_labeler(self.data))
        if config.semi_supervised is not None:
            return config
        on_features = config.choices.model == "linear" and len(self.data.train.shape) == 1
        gains = bool(on_features or config.model.frozen) and not config.stream
        gains &= not (config.data.multilabel and config.asks_for_steps)
        return config.changed({"semi_supervised": gains})

    def _labeler(self, data: Data, gives_bytes: bool) -> Labeler:
        given = self.labeler
        if given is None:
            return self.config.labeler.create("labeler", Labeler, data=data, device=self.device)
        if isinstance(given, Labeler):
            return given
        if isinstance(given, nn.Module):
            return as_teacher(given, data, self.config.data.multilabel, gives_bytes)
        return Function(given)

    def _loop(
        self,
        store: Store,
        setup: ModelSetup,
        data: RunData,
        learner: Learner,
        labeler: Labeler,
        overlap: Overlap,
    ) -> Loop:
        config, inputs, network = setup.config, data.inputs, learner.network
        if config.loop.budget > len(self.data.train) and config.strategy:
            sizes = config.loop.budget, len(self.data.train)
            log.warning("The budget is %d, so the whole pool of %d gets labelled.", *sizes)
        chunker = Chunker(network, config.loop.chunk)
        backlog = data.backlog
        ready = None if backlog is None else EmbeddedCandidates(store, backlog, config.loop.size)
        changes = len(store.class_list.changes)
        record = ModelRecord.of(config, data.real.shape, data.real.dtype, inputs.classes, changes)
        trainer = RoundTrainer(learner, store, record, ready)
        selector = self.scenario.selector(store, setup, data)
        tested = overlap, inputs.test, inputs.test_truth
        evaluator = Evaluator(learner.task, inputs.classes, network, inputs.train, chunker, *tested)
        labeler.attach(LabelerContext(store, store.source, trainer.guesses))
        if isinstance(labeler, Teacher) and (test := data.shown.test):
            evaluator.taught = np.array(labeler.name(test, np.arange(len(test))), object)
        planner = Planner(store, trainer, selector, config, chunker, labeler.sees_guesses)
        images = data.real, data.real_test, overlap.copies_in_pool
        final = FinalTuning(trainer, setup.model, *images) if setup.encoder else None
        loop = Loop(store, planner, labeler, trainer, evaluator, final, self.scenario.inbox)
        if _is_finishing(store):
            loop.planner = self.finisher(loop)
        return loop


def _codes(data: Data) -> Ids | None:
    """A pool that is all one group can hold none out."""
    codes = data.groups.codes if data.groups else None
    return None if codes is None or np.ptp(codes[codes != NO_GROUP]) == 0 else codes


def _whole_model(setup: ModelSetup, loop: Loop) -> nn.Module:
    model = loop.model.network.model
    if setup.encoder is None or loop.trainer.tuned:
        return model
    return nn.Sequential(setup.encoder.layers, model)


def _is_finishing(store: Store) -> bool:
    """A budget that was raised since takes the run back to training."""
    finish = store.finish if store.finishing else None
    return finish is not None and store.config.loop.budget <= finish["budget"]


def _is_gradual(config: RunConfig) -> bool:
    """A person does not wait for the pool. A program does, so that its run repeats."""
    by_hand = config.choices.labeler in ("files", "label_studio")
    return by_hand and config.choices.command == "run"


def _suited_model(config: RunConfig, data: Data) -> str:
    if isinstance(data.train, ImageSource):
        return usual_encoder(config.model)
    if len(shape := data.train.shape) != 3:
        return "linear"
    side = max(shape[1:])
    return "mlp" if side < 16 else "cnn" if side <= 64 else "resnet18"
