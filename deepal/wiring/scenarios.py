"""What sets the three settings of active learning apart, when a run is put together."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from deepal.config import presets
from deepal.config.run_config import RunConfig
from deepal.data import Data, Source, storage
from deepal.data.source import class_names
from deepal.errors import UserError
from deepal.inference.task import task_for
from deepal.learners.learner import Learner
from deepal.selection.selector import PoolSelector, ReplaySelector, Selector
from deepal.selection.stream import StreamSelector
from deepal.selection.synthesis import SynthesisSelector
from deepal.store import RunFolder
from deepal.store.synthetic import SyntheticItems
from deepal.store.writer import Store
from deepal.strategies import Strategy
from deepal.strategies.random import Random
from deepal.strategies.replay import Replay
from deepal.strategies.search import Search
from deepal.streaming import Rule
from deepal.streaming.watch import Inbox
from deepal.synthesis import Bisect
from deepal.wiring.model_setup import ModelSetup
from deepal.wiring.run_data import RunData


class PoolScenario:
    """`deepal run`. policy: the strategy, rule or method, made from the config unless given."""

    kinds: tuple[type, ...] = (Strategy,)
    inbox: Inbox | None = None

    def __init__(self, config: RunConfig, policy: Any) -> None:
        self.policy = policy or config.policy.create(config.choices.policy_group, self.kinds)
        self.target = self.policy.target if isinstance(self.policy, Search) else None
        task = task_for(config.data.multilabel).name
        if task not in self.policy.supported_tasks:
            group, able = config.choices.policy_group, _able_at(task, config.choices.policy_group)
            raise UserError(
                f"{group}={config.choices.policy} does not support the task: {task}. "
                f"Choose from: {', '.join(able)}."
            )
        if config.devices > 1 and not config.strategy:
            raise UserError(
                f"deepal {config.choices.command} runs in one process. Leave devices out."
            )

    def default_labeler(self, data: Data) -> str:
        return "files" if data.truth is None else "simulated"

    def check(self, config: RunConfig) -> None:
        """Refuse what this setting cannot do, once the config's `auto` choices are made."""

    def check_classes(self, data: Data) -> None:
        if isinstance(search := self.policy, Search):
            search.target = data.renamed.get(str(self.target)) or self.target
            search.place_among(list(data.classes))

    def check_model(self, learner: Learner) -> None:
        self.policy.check(learner.network)

    def adapt(self, data: Data, before: RunFolder | None) -> Data:
        """The data as this run is to see it. before: the run so far."""
        return data

    def synthetic_items(self, out: Path, before: RunFolder | None, first: int) -> Source | None:
        """Those that the run makes itself. first: the size of the pool."""
        return None

    def selector(self, store: Store, setup: ModelSetup, data: RunData) -> Selector:
        if isinstance(self.policy, Replay):
            return ReplaySelector(store, setup.config.seed, self.policy)
        return PoolSelector(store, setup.config.seed, self.policy, setup.config.loop.subset)


class StreamScenario(PoolScenario):
    """`deepal stream`."""

    kinds = (Rule,)

    def __init__(self, config: RunConfig, policy: Any) -> None:
        super().__init__(config, policy)
        assert config.stream
        self.stream = config.stream
        on_a_pool = {
            f"loop.{name}": getattr(config.loop, name)
            for name in ("audit", "validation", "check", "subset")
        }
        on_a_pool |= {f"stop.{name}": value for name, value in config.stop}
        on_a_pool["semi_supervised"] = config.semi_supervised
        if used := [key for key, value in on_a_pool.items() if value]:
            raise UserError(f"{used[0]} needs a pool, and a stream keeps none. Leave it out.")
        if self.stream.watch and (
            config.choices.data != "folder" or "://" in str(config.data.path)
        ):
            raise UserError(
                "stream.watch needs a folder on this disk: add data=folder data.path=FOLDER."
            )
        if self.stream.watch and config.choices.labeler == "simulated":
            raise UserError("New images come without labels to simulate. Choose another labeler.")
        if self.stream.watch and config.data.group:
            raise UserError("A watched folder has no groups. Leave data.group out.")
        if self.stream.watch and config.data.path is not None:
            self.inbox = Inbox(
                storage.absolute(config.data.path), class_names(config.data.classes or [])
            )

    def default_labeler(self, data: Data) -> str:
        return "files" if self.inbox else super().default_labeler(data)

    def check_model(self, learner: Learner) -> None:
        if learner.has_own_step and self.policy.weighted:
            raise UserError(
                "This rule weighs each label in the loss, which a module's own training_step "
                "cannot honour. Choose another rule, such as rule=adaptive."
            )
        super().check_model(learner)

    def adapt(self, data: Data, before: RunFolder | None) -> Data:
        if before and (first := before.data["images"]):
            # What came later must not change the model's shape.
            data = data.through(lambda files: files.at(tuple(first["size"])))
            data = replace(data, mirrors=first["mirrors"])
        if self.inbox is None:
            return data
        return self.inbox.pool_of(data, known={*before.item_table.keys} if before else ())

    def selector(self, store: Store, setup: ModelSetup, data: RunData) -> Selector:
        seed, initial = setup.config.seed, setup.config.loop.initial
        return StreamSelector(store, seed, self.policy, self.stream, initial)


class SynthesisScenario(PoolScenario):
    """`deepal synthesize`. A strategy can stand in for the method, as its baseline does."""

    kinds = (Bisect, Strategy)

    def default_labeler(self, data: Data) -> str:
        return "files" if isinstance(self.policy, Bisect) else super().default_labeler(data)

    def check(self, config: RunConfig) -> None:
        makes_items = isinstance(self.policy, Bisect) and not self.policy.nearest
        if makes_items and config.choices.labeler == "simulated":
            raise UserError(
                "The data has no labels for synthetic items. Use labeler=teacher, function or "
                "files, or ask about real items with method.nearest=true."
            )

    def synthetic_items(self, out: Path, before: RunFolder | None, first: int) -> Source | None:
        return SyntheticItems(out, first, before)

    def selector(self, store: Store, setup: ModelSetup, data: RunData) -> Selector:
        if not isinstance(self.policy, Bisect):
            return super().selector(store, setup, data)
        assert isinstance(data.synthetic, SyntheticItems)
        base = store, setup.config.seed, Random(), setup.config.loop.subset
        see = setup.encoder.see if setup.encoder else lambda items: items
        return SynthesisSelector(*base, self.policy, data.synthetic, data.real, see, setup.device)


def _able_at(task: str, group: str) -> list[str]:
    def kind(name: str) -> Any:
        return presets.resolve(group, presets.preset(group, name)["_target_"])

    return [name for name in presets.names(group) if task in kind(name).supported_tasks]


def scenario_of(config: RunConfig, policy: Any) -> PoolScenario:
    kinds = {"run": PoolScenario, "stream": StreamScenario, "synthesize": SynthesisScenario}
    return kinds[config.choices.command](config, policy)
