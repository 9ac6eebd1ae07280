"""From a config, shaped like conf/config.yaml, to a loop. Everything is checked before any work."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from deepal import checks, presets
from deepal.api.given import laid_out_for
from deepal.chunks import Chunker
from deepal.data import Data
from deepal.data.augment import Augment
from deepal.data.cache import cache_folder, decode_once
from deepal.data.source import digest
from deepal.data.transfer import keep_on
from deepal.devices import choose_device, determinism
from deepal.errors import UserError
from deepal.features import Backbone
from deepal.labelers import Labeler
from deepal.learner import Learner, Training
from deepal.loop import Loop
from deepal.models import Classifier, linear
from deepal.models.classifier import recipe_of
from deepal.models.prepare import LARGEST_SIDE
from deepal.models.weights import digest_of
from deepal.planner import Planner
from deepal.schedule import Schedule
from deepal.seeds import derive, draw_seed, seeded
from deepal.standing.evaluator import Evaluator
from deepal.standing.stopping import Stopping
from deepal.store.opening import open_store
from deepal.strategies import Strategy
from deepal.student import Student

log = logging.getLogger(__name__)
Config = dict[str, Any]


class Assembly:
    """A checked config with its `auto` choices made. Objects that are passed replace its groups."""

    def __init__(
        self,
        config: Config,
        *,
        data: Data | None = None,
        model: nn.Module | None = None,
        strategy: Strategy | None = None,
        labeler: Labeler | None = None,
    ) -> None:
        self.config, self.model, self.labeler = config, model, labeler
        self.backbone: Backbone | None = None
        checks.whole("seed", config["seed"], least=0)
        checks.whole("data.size", config["data"]["size"], optional=True)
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
        self.strategy = strategy or self._create("strategy", Strategy)
        self.data = data or self._load_data()
        self._settle("model", _suited_model(self.data))
        checks.flag("model.frozen", config["model"].get("frozen"), optional=True)
        checks.flag("semi_supervised", config["semi_supervised"], optional=True)
        if config["semi_supervised"] is None:
            on_features = config["choices"]["model"] == "linear" and len(self.data.train.shape) == 1
            config["semi_supervised"] = bool(on_features or config["model"].get("frozen"))
        self._settle("labeler", "simulated")

    @property
    def name(self) -> str:
        """<data>-<model>-<strategy>-<seed>."""
        parts = [self.config["choices"][group] for group in ("data", "model", "strategy")]
        return "-".join([*parts, str(self.config["seed"])]).replace("/", "_")

    @contextmanager
    def open(self, out: Path) -> Iterator[Loop]:
        """The loop, with `out` locked. The folder is touched only after the last check."""
        config, seed = self.config, self.config["seed"]
        labeler = self.labeler or self._create("labeler", Labeler, data=self.data)
        learner, data = self._learner()
        self.strategy.check(learner.network)
        chunker = Chunker(learner.network, self.schedule.chunk)
        record = config | {"out": str(out), "loop": config["loop"] | {"proceed": False}}
        with (
            open_store(out, record, self.data, config["accept_changes"]) as store,
            determinism(config["deterministic"]),
        ):
            if self.schedule.budget > len(data.train):
                log.warning(
                    "The budget of %d is above the pool's %d items: the whole pool is labelled.",
                    self.schedule.budget,
                    len(data.train),
                )
            semi_supervised = config["semi_supervised"]
            student = Student(learner, store, seed, self._setup(data), semi_supervised)
            planner = Planner(
                store, student, self.strategy, self.schedule, self.stopping, chunker, seed
            )
            evaluator = Evaluator(learner.network, data.train, chunker, data.test, data.test_truth)
            yield Loop(store, planner, labeler, student, evaluator)

    def _load_data(self) -> Data:
        settings = self.config["data"]
        shared = {key: settings[key] for key in ("path", "classes")}
        own = {k: v for k, v in settings.items() if k not in (*shared, "size", "augment")}
        data = _require("data", presets.create("data", own, **shared), Data)
        if settings["path"] is not None:  # So that other commands find it from anywhere.
            settings["path"] = str(Path(str(settings["path"])).expanduser().absolute())
        return data

    def _learner(self) -> tuple[Learner, Data]:
        """The learner, and the data in the form and the place that it reads fastest."""
        model, cache = self.model or self._build_model(), cache_folder(self.config["cache"])
        own_side = self.config["data"]["size"] or LARGEST_SIDE
        side = model.prepare.decode_side if isinstance(model, Classifier) else own_side
        data = self.data.through(lambda source: source.fit(side))
        if not self.config["data"]["augment"]:
            data = data.through(lambda source: laid_out_for(model, source))
        if isinstance(model, Classifier) and model.pretrained:  # The file may have been replaced.
            self.config["pretrained_digest"] = digest_of(model.trunk.state_dict().values())
        whole_pool = self.schedule.subset is None
        if self.config["model"].get("frozen"):
            backbone = self.backbone = Backbone(
                model, data.train, self.device, self.training.precision
            )
            data = data.through(lambda source: backbone.embed(source, cache, whole_pool))
            model = linear(data, None, self.config["model"]["dropout"], pretrained=False)
        else:
            data = data.through(lambda source: decode_once(source, cache))
        if whole_pool:
            data = data.through(lambda source: keep_on(self.device, source))
        wanted = self.config["data"]["augment"]
        wanted = recipe_of(model).augment if wanted is None else wanted
        augment = Augment.choose(wanted, data.train.shape, data.mirrors)
        learner = Learner(model, data.train, self.training, augment, self.device)
        if (outputs := learner.network.anatomy.classes) != len(data.classes):
            raise UserError(
                f"The model has {outputs} outputs, but the data has {len(data.classes)} classes.\n"
                "Give it one output for each class, or name all the classes."
            )
        return learner, data

    def _build_model(self) -> nn.Module:
        settings = {key: value for key, value in self.config["model"].items() if key != "frozen"}
        offers = {"size": self.config["data"]["size"], "num_classes": len(self.data.classes)}
        with seeded(draw_seed(derive(self.config["seed"], 0, "model")), self.device):
            model = presets.create("model", settings, data=self.data, **offers)
        return _require("model", model, nn.Module)

    def _setup(self, data: Data) -> str:
        config = self.config
        shaping = [
            config["model"],
            config["train"],
            config["seed"],
            config["semi_supervised"],
            list(data.classes),
        ]
        shaping += [
            config.get("pretrained_digest"),
            config["data"]["size"],
            config["data"]["augment"],
            data.train.shape,
        ]
        return digest(json.dumps(shaping, sort_keys=True))

    def _settle(self, group: str, suited: str) -> None:
        if self.config["choices"][group] == "auto":
            given = {key: value for key, value in self.config[group].items() if value is not None}
            self.config[group] = presets.preset(group, suited) | given
            self.config["choices"][group] = suited

    def _create(self, group: str, kind: type, **offers: Any) -> Any:
        return _require(group, presets.create(group, self.config[group], **offers), kind)


def _suited_model(data: Data) -> str:
    shape = data.train.shape
    if len(shape) != 3:
        return "linear"
    side = max(shape[1:])
    return "mlp" if side < 16 else "cnn" if side <= 64 else "resnet18"


def _require(group: str, made: Any, kind: type) -> Any:
    if not isinstance(made, kind):
        raise UserError(
            f"{group}._target_ gave a {type(made).__name__}. It must give a {kind.__name__}."
        )
    return made
