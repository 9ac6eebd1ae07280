"""From a config, shaped like conf/config.yaml, to a loop. Everything is checked before any work."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from deepal.build.model_setup import ModelSetup, check_image_settings, keep_resolved, set_up_model
from deepal.build.run_data import Learning
from deepal.build.scenarios import scenario_of
from deepal.config import checks, presets
from deepal.data import Data
from deepal.data.configured import load_configured
from deepal.data.folder import FolderSource
from deepal.deploy.teacher import as_teacher
from deepal.errors import UserError
from deepal.evaluation.evaluator import Evaluator
from deepal.evaluation.stopping import Stopping
from deepal.inference.chunks import Chunker
from deepal.labelers import Desk, Function, Labeler, Teacher
from deepal.labelers.existing import existing_labels, labels_file
from deepal.loop import Loop
from deepal.pool.ready import Ready
from deepal.runtime.devices import choose_device, determinism
from deepal.runtime.processes import team_of
from deepal.runtime.team import Team
from deepal.schedule import Schedule
from deepal.selection.planner import Planner
from deepal.store.listing import Listing, match
from deepal.store.opening import existing_run, open_store
from deepal.store.writer import Store
from deepal.training import Training
from deepal.training.round_trainer import RoundTrainer

log = logging.getLogger(__name__)
Config = dict[str, Any]


class RunBuilder:
    """A checked config with its `auto` choices made. Objects that are passed replace its groups."""

    def __init__(
        self,
        config: Config,
        *,
        data: Data | None = None,
        model: nn.Module | None = None,
        policy: Any = None,
        labeler: Labeler | Callable[[Tensor], Any] | None = None,
    ) -> None:
        config |= presets.completed(config, config["choices"])  # As the folder will read it back.
        self.config, self.model, self.labeler = config, model, labeler
        checks.whole("seed", config["seed"], least=0)
        checks.whole("devices", config["devices"])
        if config["devices"] > 1 and (data is not None or model is not None):
            raise UserError(
                "Each of several devices builds its own data and model, so these cannot be Python "
                "objects. Give a path and a model's name, or use _target_ on the command line."
            )
        check_image_settings(config["data"])
        for name in ("accept_changes", "deterministic"):
            checks.flag(name, config[name])
        self.device = choose_device(config["device"])
        self.schedule = presets.call("loop", Schedule, config["loop"])
        self.training = presets.call("train", Training, config["train"])
        self.stopping = presets.call("stop", Stopping, config["stop"])
        if self.stopping.needs_audit and not self.schedule.audit:
            raise UserError(
                "stop.accuracy and stop.plateau read the audit, and there is none. "
                "Add loop.audit=100, or use stop.stable."
            )
        self.scenario = scenario_of(config, policy)
        self.labels_file = labels_file(config["data"]["labels"])
        config["data"]["labels"] = self.labels_file and str(self.labels_file)
        self.data = data or self._load_data()
        self._settle("model", _suited_model(self.data))
        checks.flag("model.frozen", config["model"].get("frozen"), optional=True)
        if config["model"].get("frozen") and config["data"]["augment"]:
            raise UserError(
                "A frozen trunk sees each image once. "
                "Leave data.augment out, or set model.frozen=false."
            )
        checks.flag("semi_supervised", config["semi_supervised"], optional=True)
        if config["semi_supervised"] is None:
            on_features = config["choices"]["model"] == "linear" and len(self.data.train.shape) == 1
            config["semi_supervised"] = bool(on_features or config["model"].get("frozen"))
        self._settle("labeler", self.scenario.default_labeler(self.data))
        self.scenario.check(self.data)

    @property
    def name(self) -> str:
        return presets.run_name(self.config)

    @contextmanager
    def open(self, out: Path) -> Iterator[Loop]:
        """The loop, with `out` locked. The folder is touched only after the last check."""
        with ExitStack() as held:
            before = held.enter_context(existing_run(out))
            added = before.manifest.get("added_classes", []) if before else []
            data = replace(self.data, classes=list(dict.fromkeys([*self.data.classes, *added])))
            data = self.scenario.adapt(data, before)
            listing = match(data, before.catalog if before else None)
            numbered = listing.renumber(data)
            labeler = self._labeler(numbered)
            held.enter_context(determinism(self.config["deterministic"]))
            keep_resolved(self.config, before.config if before else None)
            built = self.set_up_model(data)
            team = held.enter_context(self._team(data, listing))

            late = self.scenario.late_items(out, before, listing)
            gradual = team is None and self._is_gradual()
            learning = self.learning = Learning(
                self.config, built, data, listing, late, self.training, self.device, gradual
            )
            self.scenario.policy.check(learning.fitter.network)
            if team:
                team.fitter, learning.fitter.team = learning.fitter, team

            record, source = self._record(out, built), learning.shown.train
            store = held.enter_context(open_store(out, before, record, data, listing, source))
            store.append(existing_labels(store, source, numbered.given, self.labels_file))
            yield self._loop(store, labeler)

    def set_up_model(self, data: Data) -> ModelSetup:
        return set_up_model(self.config, self.model, data, self.training.precision, self.device)

    def _is_gradual(self) -> bool:
        """A person does not wait for the pool. A program does, so that its run repeats."""
        config = self.config
        by_hand = config["choices"]["labeler"] in ("files", "label_studio")
        on_a_pool = presets.command_of(config) == "run"
        return by_hand and on_a_pool and config.get("embedding") != "by device"

    def _record(self, out: Path, built: ModelSetup) -> Config:
        """The config as the run folder keeps it."""
        return self.config | {
            "loop": self.config["loop"] | {"proceed": False},
            "out": str(out),
            "pretrained_digest": built.pretrained_digest,
        }

    def _labeler(self, data: Data) -> Labeler:
        given = self.labeler
        if given is None:
            settings = self.config["labeler"]
            return presets.create("labeler", settings, Labeler, data=data, device=self.device)
        if isinstance(given, Labeler):
            return given
        return as_teacher(given, data) if isinstance(given, nn.Module) else Function(given)

    def _loop(self, store: Store, labeler: Labeler) -> Loop:
        fitter, seen, seed = self.learning.fitter, self.learning.data, self.config["seed"]
        if self.schedule.budget > len(self.data.train) and presets.command_of(self.config) == "run":
            sizes = self.schedule.budget, len(self.data.train)
            log.warning("The budget is %d, so the whole pool of %d gets labelled.", *sizes)
        chunker = Chunker(fitter.network, self.schedule.chunk)
        backlog, batches = self.learning.backlog, (self.schedule.initial, self.schedule.batch)
        ready = None if backlog is None else Ready(store, backlog, batches)
        semi_supervised = self.config["semi_supervised"]
        trainer = RoundTrainer(fitter, store, seed, self.learning.setup, semi_supervised, ready)
        selector = self.scenario.selector(store, self.learning)
        planner = Planner(store, trainer, selector, self.schedule, self.stopping, chunker, seed)
        evaluator = Evaluator(fitter.network, seen.train, chunker, seen.test, seen.test_truth)
        if isinstance(labeler, Teacher) and (test := self.learning.shown.test):
            names = labeler.name(test, np.arange(len(test)))
            evaluator.taught = np.array([store.classes.index(name) for name in names])
        labeler.attach(Desk(store, store.source, trainer.guesses))
        return Loop(store, planner, labeler, trainer, evaluator)

    @contextmanager
    def _team(self, data: Data, listing: Listing) -> Iterator[Team | None]:
        """Other processes get the resolved config, and build their own data and model from it."""
        with team_of(self.config["devices"], self.device) as team:
            if team is None:
                yield None
                return
            if not team.in_step:
                raise UserError("An earlier job lost its processes. Run the same command again.")
            # They neither choose nor label.
            plain = {"strategy": presets.preset("strategy", "random")}
            team.tell((self.config | plain, data.classes, listing.catalog, listing.positions))
            try:
                yield team
            finally:
                team.dismiss()

    def _load_data(self) -> Data:
        settings = self.config["data"]
        self.scenario.await_data()
        data = load_configured(settings)
        if settings["path"] is not None:  # So that other commands find it from anywhere.
            settings["path"] = str(Path(str(settings["path"])).expanduser().absolute())
        return data

    def _settle(self, group: str, suited: str) -> None:
        if self.config["choices"][group] == "auto":
            given = {key: value for key, value in self.config[group].items() if value is not None}
            self.config[group] = presets.preset(group, suited) | given
            self.config["choices"][group] = suited


def _suited_model(data: Data) -> str:
    if isinstance(data.train, FolderSource):
        return "dinov2"
    if len(shape := data.train.shape) != 3:
        return "linear"
    side = max(shape[1:])
    return "mlp" if side < 16 else "cnn" if side <= 64 else "resnet18"
