"""What sets the three settings of active learning apart, when a run is put together."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from deepal.build.run_data import Learning
from deepal.config import presets
from deepal.data import Data, Source
from deepal.data.folder import FolderSource
from deepal.errors import UserError
from deepal.selection.selector import PoolSelector, Selector
from deepal.store import RunFolder
from deepal.store.listing import Listing
from deepal.store.synthetic import SyntheticItems
from deepal.store.writer import Store
from deepal.strategies import Strategy
from deepal.strategies.random import Random
from deepal.streaming import Arrivals, Rule, StreamSelector
from deepal.streaming.watch import Inbox, as_inbox, await_first
from deepal.synthesis import Bisect, SynthesisSelector

Config = dict[str, Any]


class PoolScenario:
    """`deepal run`. chooser: the strategy, rule or method, made from the config unless given."""

    kinds: tuple[type, ...] = (Strategy,)
    watching = False

    def __init__(self, config: Config, policy: Any) -> None:
        group = presets.policy(config)
        self.config = config
        self.policy = policy or presets.create(group, config[group], self.kinds)

    def default_labeler(self, data: Data) -> str:
        return "files" if data.truth is None else "simulated"

    def check(self, data: Data) -> None:
        """Refuse what this setting cannot do, once the config's `auto` choices are made."""

    def await_data(self) -> None:
        """Return once there is data to load."""

    def adapt(self, data: Data, before: RunFolder | None) -> Data:
        """The data as this run is to see it. before: the run so far."""
        return data

    def late_items(self, out: Path, before: RunFolder | None, listing: Listing) -> Source | None:
        """A source for the items that are not there at the start."""
        return None

    def selector(self, store: Store, learning: Learning) -> Selector:
        return PoolSelector(store, self.config["seed"], self.policy, self.config["loop"]["subset"])


class StreamScenario(PoolScenario):
    """`deepal stream`."""

    kinds = (Rule,)

    def __init__(self, config: Config, policy: Any) -> None:
        super().__init__(config, policy)
        self.arrivals = presets.call("stream", Arrivals, config["stream"])
        self.watching = self.arrivals.watch
        on_a_pool = {f"loop.{name}": config["loop"][name] for name in ("audit", "check", "subset")}
        on_a_pool |= {f"stop.{name}": value for name, value in config["stop"].items()}
        on_a_pool["semi_supervised"] = config["semi_supervised"]
        if used := [key for key, value in on_a_pool.items() if value]:
            raise UserError(f"{used[0]} needs a pool, and a stream keeps none. Leave it out.")
        _require_one_process(config)
        config["semi_supervised"] = False
        if self.watching and config["choices"]["data"] != "folder":
            raise UserError("stream.watch needs a folder: add data=folder data.path=FOLDER.")
        if self.watching and config["choices"]["labeler"] == "simulated":
            raise UserError("New images come without labels to simulate. Choose another labeler.")

    def default_labeler(self, data: Data) -> str:
        return "files" if self.watching else super().default_labeler(data)

    def await_data(self) -> None:
        settings = self.config["data"]
        if self.watching and settings["path"] is not None and settings["classes"]:
            await_first(Path(str(settings["path"])).expanduser())

    def adapt(self, data: Data, before: RunFolder | None) -> Data:
        if before and before.catalog and isinstance(data.train, FolderSource):
            first = before.manifest["images"]  # What came later must not change the model's shape.
            data = data.through(lambda files: files.at(tuple(first["size"])))
            data = replace(data, mirrors=first["mirrors"])
        known = before.catalog.keys if before and before.catalog else []
        return as_inbox(data, set(known)) if self.watching else data

    def late_items(self, out: Path, before: RunFolder | None, listing: Listing) -> Source | None:
        if self.watching and isinstance(files := listing.loaded, FolderSource):
            return FolderSource(files.root, [], files.size)
        return None

    def selector(self, store: Store, learning: Learning) -> Selector:
        seed, initial, late = self.config["seed"], self.config["loop"]["initial"], learning.late
        inbox = Inbox(learning.listing, late) if isinstance(late, FolderSource) else None
        return StreamSelector(store, seed, self.policy, self.arrivals, initial, inbox)


class SynthesisScenario(PoolScenario):
    """`deepal synthesize`. A strategy can stand in for the method, as its baseline does."""

    kinds = (Bisect, Strategy)

    def __init__(self, config: Config, policy: Any) -> None:
        super().__init__(config, policy)
        _require_one_process(config)
        self.makes_items = isinstance(self.policy, Bisect) and not self.policy.nearest

    def default_labeler(self, data: Data) -> str:
        return "files" if isinstance(self.policy, Bisect) else super().default_labeler(data)

    def check(self, data: Data) -> None:
        if self.makes_items and self.config["choices"]["labeler"] == "simulated":
            raise UserError(
                "The data has no labels for synthetic items. Use labeler=teacher, function or "
                "files, or ask about real items with method.nearest=true."
            )

    def late_items(self, out: Path, before: RunFolder | None, listing: Listing) -> Source | None:
        return SyntheticItems(out, len(listing.source), before)

    def selector(self, store: Store, learning: Learning) -> Selector:
        if not isinstance(self.policy, Bisect):
            return super().selector(store, learning)
        assert isinstance(learning.late, SyntheticItems)
        return SynthesisSelector(
            store,
            self.config["seed"],
            strategy=Random(),
            subset=self.config["loop"]["subset"],
            method=self.policy,
            made=learning.late,
            real=learning.real,
            see=learning.see,
            device=learning.fitter.network.device,
        )


def scenario_of(config: Config, policy: Any) -> PoolScenario:
    kinds = {"run": PoolScenario, "stream": StreamScenario, "synthesize": SynthesisScenario}
    return kinds[presets.command_of(config)](config, policy)


def _require_one_process(config: Config) -> None:
    if config["devices"] > 1:
        raise UserError(
            f"deepal {presets.command_of(config)} runs in one process. Leave devices out."
        )
