"""A run's settings, typed and frozen. conf/config.yaml says what each means, and its default."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import ConfigDict, model_validator

from deepal.config import presets
from deepal.config.fields import (
    Call,
    Component,
    Count,
    Flag,
    Number,
    Section,
    Several,
    Share,
    Span,
    Text,
    Whole,
    expects,
    one_of,
)
from deepal.config.secrets import with_secrets, without_secrets
from deepal.errors import UserError

_PRECISIONS = {"32-true": "32", "bf16": "bf16-mixed", "16": "16-mixed"}
Precision = Annotated[str | int, one_of(("auto", "32", "bf16-mixed", "16-mixed", *_PRECISIONS))]

Descriptions = Annotated[
    dict[Text, str], expects("words for some classes, as in {SeaLake: open water}")
]


class DataConfig(Component):
    path: Text | None
    classes: Any
    multilabel: Flag
    descriptions: Descriptions | None
    encoder: Text | None
    labels: Text | None
    size: Count | None
    fit: Annotated[str, one_of(("crop", "pad", "squash"))] | None
    range: Span | None
    augment: Any


class ModelConfig(Component):
    frozen: Flag | None = None

    @property
    def is_built_in(self) -> bool:
        """Whether deepal or the user's program defines it, and no library that publishes models."""
        return self.import_path in (None, *(f"deepal.models.{x}" for x in ("linear", "mlp", "cnn")))

    def is_same_trunk(self, other: Self) -> bool:
        named = (self.option(key) == other.option(key) for key in ("name", "second"))
        return self.import_path == other.import_path and all(named)


class LoopConfig(Section):
    initial: Count
    batch: Count
    budget: Count
    audit: Whole
    validation: Whole
    check: Whole
    subset: Count | None
    chunk: Count | None
    proceed: Flag

    @model_validator(mode="after")
    def _leaves_labels_to_train_on(self) -> Self:
        if (held_out := self.audit + self.validation + self.check) >= self.budget:
            raise UserError(
                f"loop.audit, loop.validation and loop.check take {held_out} labels, which leaves "
                f"none of the {self.budget} for training. Raise loop.budget."
            )
        return self


class StopConfig(Section):
    accuracy: Share | None
    plateau: Count | None
    stable: Share | None
    kappa: Share | None


class TrainConfig(Section):
    lr: Number | None
    steps: Count | None
    epochs: Count | None
    optimizer: Call | None
    scheduler: Call | None
    loss: Call | None
    batch: Several | None  # BatchNorm needs two.
    precision: Precision
    warm_start: Flag
    final: Annotated[str, one_of(("lora", "full"))] | None

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        if self.steps and self.epochs:
            raise UserError("train.steps and train.epochs are both set. Set one to null.")
        if self.lr is not None and self.optimizer and self.optimizer.option("lr") is not None:
            raise UserError("train.lr and train.optimizer.lr are both set. Leave one out.")
        return self

    @property
    def asks_for_steps(self) -> bool:
        given = (
            self.lr,
            self.steps,
            self.epochs,
            self.optimizer,
            self.scheduler,
            self.loss,
            self.batch,
        )
        return self.warm_start or any(value is not None for value in given)

    @property
    def lightning_precision(self) -> str:
        return _PRECISIONS.get(str(self.precision), str(self.precision))


class StreamConfig(Section):
    rate: Share
    shuffle: Flag
    watch: Flag

    @model_validator(mode="after")
    def _can_buy(self) -> Self:
        if not self.rate:
            raise UserError("stream.rate is 0, so nothing would be bought. Set it to 0.1, say.")
        if self.shuffle and self.watch:
            raise UserError("Watched images come in their own order. Leave stream.shuffle out.")
        return self


class Choices(Section):
    """The name that was chosen in each group. A run has a strategy, a rule or a method."""

    data: str
    model: str
    strategy: str | None = None
    rule: str | None = None
    method: str | None = None
    labeler: str

    @model_validator(mode="after")
    def _has_a_policy(self) -> Self:
        if not (self.strategy or self.rule or self.method):
            raise UserError("The settings name no strategy.")
        return self

    @property
    def command(self) -> str:
        return next(name for name, group in presets.POLICIES.items() if getattr(self, group))

    @property
    def policy_group(self) -> str:
        return presets.POLICIES[self.command]

    @property
    def policy(self) -> str:
        return getattr(self, self.policy_group)

    @property
    def picks_by(self) -> str:
        return self.strategy or f"{self.command}-{self.policy}"

    def run_name(self, seed: object) -> str:
        return f"{self.data}-{self.model}-{self.picks_by}-{seed}".replace("/", "_")


class Resolved(Section):
    """What a run found for itself. These are no settings, and a resume keeps them.

    pretrained_digest: of a pretrained trunk's weights. embedding: a frozen trunk's precision.
    """

    pretrained_digest: str | None = None
    embedding: str | None = None


class RunConfig(Resolved):
    model_config = ConfigDict(extra="allow")  # Keys of the user's own, for Hydra to interpolate.

    data: DataConfig
    model: ModelConfig
    strategy: Component | None = None
    rule: Component | None = None
    method: Component | None = None
    labeler: Component
    loop: LoopConfig
    stop: StopConfig
    train: TrainConfig
    stream: StreamConfig | None = None
    learner: Annotated[str, one_of(("auto", "probe", "lightning"))]
    zero_shot: Flag | None
    semi_supervised: Flag | None
    logger: Component | None
    seed: Whole
    out: Text | None
    cache: Text | None
    device: Text
    devices: Count
    deterministic: Flag
    accept_changes: Flag
    choices: Choices

    @classmethod
    def parse(cls, settings: dict[str, Any]) -> Self:
        """A key that `settings` lack, such as one that a later release added, gets its default."""
        choices = Choices.checked(settings.get("choices"))
        return cls.checked(presets.completed(settings, choices.command, choices.plain()))

    def changed(self, settings: dict[str, Any]) -> Self:
        """A copy with `settings`, such as {"loop.budget": 500, "model": "cnn"}, laid over it."""
        recorded = dict.fromkeys(Resolved.model_fields)
        return self.parse(presets.overridden(recorded | self.plain(), settings))

    def settled(self, group: str, suited: str) -> Self:
        """With the preset `suited` in place of `auto`. Keys that were set for `auto` hold."""
        if getattr(self.choices, group) != "auto":
            return self
        given = {k: v for k, v in getattr(self, group).plain().items() if v is not None}
        own = {group: presets.preset(group, suited) | given}
        return self.parse(self.plain() | own | {"choices": self.choices.plain() | {group: suited}})

    def with_secrets(self) -> Self:
        """A saved config, with those of the data, the model and the training filled in again."""
        needed = {k: with_secrets(getattr(self, k).plain(), k) for k in ("data", "model", "train")}
        return self.parse(self.plain() | needed)

    @property
    def policy(self) -> Component:
        return getattr(self, self.choices.policy_group)

    @property
    def asks_for_steps(self) -> bool:
        """Whether any setting is about gradient steps."""
        return bool(self.train.asks_for_steps or self.loop.validation or self.data.augment)

    @property
    def name(self) -> str:
        return self.choices.run_name(self.seed)

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if (self.stop.accuracy is not None or self.stop.plateau) and not self.loop.audit:
            raise UserError(
                "stop.accuracy and stop.plateau read the audit, and there is none. "
                "Add loop.audit=100, or use stop.kappa."
            )
        if self.model.frozen and self.data.augment:
            raise UserError(
                "A frozen trunk sees each image once. "
                "Leave data.augment out, or set model.frozen=false."
            )
        return self


class ModelRecord(Resolved):
    """Saved with weights: how to build their model again, and whether they still fit a run."""

    model: ModelConfig
    train: TrainConfig
    learner: str
    seed: int
    semi_supervised: bool | None
    zero_shot: bool | None
    descriptions: dict[str, str] | None
    encoder: str | None
    size: int | None
    fit: str
    range: list[float] | None
    augment: Any
    shape: list[int]
    dtype: str
    classes: list[str]
    multilabel: bool
    class_changes: int

    @classmethod
    def of(
        cls,
        run: RunConfig,
        shape: Iterable[int],
        dtype: object,
        classes: Iterable[str],
        changes: int = 0,
    ) -> Self:
        """shape, dtype: of an item, as the whole model takes it. changes: of classes, so far."""
        own = {"shape": list(shape), "dtype": str(dtype).split(".")[1], "classes": list(classes)}
        found = (run.data.plain() | run.plain()).items()
        record = {key: value for key, value in found if key in cls.model_fields}
        return cls.checked(without_secrets(record) | own | {"class_changes": changes})

    def has_classes(self, classes: list[str], changes: int) -> bool:
        return (self.classes, self.class_changes) == (classes, changes)
