"""A run's settings, typed and frozen. conf/config.yaml says what each means, and its default."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from deepal.config import presets
from deepal.config.fields import Component, Section
from deepal.config.secrets import with_secrets, without_secrets
from deepal.errors import UserError, suggest


def expects(cure: str) -> WrapValidator:
    """Replace pydantic's message for a wrong value with one that says what is expected."""

    def check(value: object, validate: Any) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"is {value!r}. Set it to {cure}.") from None

    return WrapValidator(check)


def one_of(choices: Collection[str]) -> BeforeValidator:
    def check(value: object) -> object:
        if str(value) not in choices:
            raise ValueError(f'cannot be "{value}". {suggest(str(value), choices)}')
        return value

    return BeforeValidator(check)


def _as_pixel_range(value: Any) -> list[Any]:
    """Return [black, white]. A single number is the value of white, and black is then 0."""
    ends = list(value) if isinstance(value, list | tuple) else [0, value]
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends) or ends[0] >= ends[1]:
        raise ValueError
    return ends


def _as_group(value: object) -> object:
    return False if str(value).lower() == "false" else "group" if value is True else str(value)


def _as_call(value: Any) -> object:
    path = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value
    return {"_target_": path} if isinstance(path, str) else value


Whole = Annotated[int, Field(ge=0), expects("a whole number of 0 or more")]
Count = Annotated[int, Field(ge=1), expects("a whole number of 1 or more")]
Schedule = Annotated[list[Count], Field(min_length=1)]
TwoOrMore = Annotated[int, Field(ge=2), expects("a whole number of 2 or more")]
Number = Annotated[float, Field(ge=0, allow_inf_nan=False), expects("a number from 0 up")]
Share = Annotated[float, Field(ge=0, le=1), expects("a number from 0 to 1")]
PixelRange = Annotated[
    list[Annotated[float, Field(allow_inf_nan=False)]],
    BeforeValidator(_as_pixel_range),
    expects("the values of black and of white, as in [0,4095]"),
]
Flag = Annotated[bool, expects("true or false")]
Text = Annotated[str, BeforeValidator(str)]  # A folder named 2024 comes as a number.
Call = Annotated[Component, BeforeValidator(_as_call)]

_PRECISIONS = {"32-true": "32", "bf16": "bf16-mixed", "16": "16-mixed"}
Precision = Annotated[str | int, one_of(("auto", "32", "bf16-mixed", "16-mixed", *_PRECISIONS))]

Descriptions = Annotated[
    dict[Text, str], expects("words for some classes, as in {SeaLake: open water}")
]


EVERY_ITEM = 10**15  # loop.budget=all, until the size of the pool is known.

_USUAL_NAMES = "", ".", "data", "table", "labels", "metadata", "train", "images", "features"
_LAYERED = "from_hub", "from_timm", "joined", "resnet18", "linear"
WITH_LAYERS = tuple(f"deepal.models.{name}" for name in _LAYERED)
OWN_MODEL_OPTIONS = "layers", "tune"  # deepal applies them to a model once that is built.
# deepal applies these to a plug-in's data, unless it has arguments of those names.
APPLIED_TO_DATA = "imbalance", "group", "first_label", "alpha", "bytes"


class DataConfig(Component):
    """arguments: those of a plug-in that have the name of one of `APPLIED_TO_DATA`."""

    arguments: dict[str, Any] = Field({}, alias="_arguments_")
    path: Text | None
    name: Text | None
    imbalance: Annotated[float, Field(ge=1), expects("a ratio of 1 or more")] | None
    classes: Any
    first_label: Annotated[Literal[0, 1], expects("0 or 1")] | None
    multilabel: Flag
    descriptions: Descriptions | None
    encoder: Text | None
    labels: Text | None
    group: Annotated[Literal[False] | str, BeforeValidator(_as_group)] | None
    size: Count | None
    fit: Annotated[str, one_of(("crop", "pad", "squash"))] | None
    range: PixelRange | None
    alpha: Flag | None
    bytes: Flag | None
    augment: Any

    @property
    def options(self) -> dict[str, Any]:
        return super().options | self.arguments


def with_arguments_apart(
    data: dict[str, Any], is_argument: Callable[[str], bool]
) -> dict[str, Any]:
    """The `data` settings, with a plug-in's arguments set apart from deepal's of the same names."""
    if str(data.get("_target_") or "deepal.").startswith("deepal."):
        return data
    given = (key for key in APPLIED_TO_DATA if data.get(key) is not None)
    arguments = {key: data[key] for key in given if is_argument(key)}
    return data | dict.fromkeys(arguments) | ({"_arguments_": arguments} if arguments else {})


class ModelConfig(Component):
    frozen: Flag | None = None

    @property
    def is_built_in(self) -> bool:
        """Whether deepal or the user's program defines the model, and not a model library."""
        return self.import_path in (None, *(f"deepal.models.{x}" for x in ("linear", "mlp", "cnn")))

    @property
    def has_layers(self) -> bool:
        return self.import_path in WITH_LAYERS

    def is_same(self, other: Self) -> bool:
        """But for `layers`, which a run resolves."""
        return self.plain() | {"layers": None} == other.plain() | {"layers": None}

    def own_option(self, name: str, default: str) -> str:
        """One that only deepal's models have. A plug-in may mean something else by its name."""
        is_ours = (self.import_path or "").startswith("deepal.models.")
        return str(self.option(name) or default) if is_ours else default

    def is_same_trunk(self, other: Self) -> bool:
        named = (self.option(key) == other.option(key) for key in ("name", "second"))
        return self.import_path == other.import_path and all(named)


class LoopConfig(Section):
    initial: Count
    start: Annotated[str, one_of(("strategy", "random"))]
    batch: Annotated[Count | Schedule, expects("a whole number of 1 or more, or a list of such")]
    budget: Annotated[int, Field(ge=1), expects("a whole number of 1 or more, or to all")]
    audit: Whole
    validation: Whole
    check: Whole
    subset: Count | None
    chunk: Count | None
    proceed: Flag

    def size(self, round: int) -> int:
        """Of that round's query. The last of a schedule repeats."""
        sizes = [self.initial, *(self.batch if isinstance(self.batch, list) else [self.batch])]
        return sizes[min(round, len(sizes) - 1)]

    @model_validator(mode="before")
    @classmethod
    def _with_all_as_a_number(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("budget") == "all"):
            return given
        return given | {"budget": EVERY_ITEM, "initial": EVERY_ITEM, "start": "random"}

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
    batch: TwoOrMore | None  # BatchNorm needs two.
    precision: Precision
    warm_start: Flag
    trainer: Annotated[dict[str, Any], expects("arguments, as in {gradient_clip_val: 1}")] | None
    final: Annotated[str, one_of(("lora", "full"))] | None

    @model_validator(mode="after")
    def _has_no_conflicts(self) -> Self:
        if self.steps and self.epochs:
            raise UserError("train.steps and train.epochs are both set. Set one to null.")
        if self.lr is not None and self.optimizer and self.optimizer.option("lr") is not None:
            raise UserError("train.lr and train.optimizer.lr are both set. Leave one out.")
        return self

    @property
    def asks_for_steps(self) -> bool:
        names = ("lr", "steps", "epochs", "optimizer", "scheduler", "loss", "batch", "trainer")
        return self.warm_start or any(getattr(self, name) is not None for name in names)

    @property
    def lightning_precision(self) -> str:
        return _PRECISIONS.get(str(self.precision), str(self.precision))


class StreamConfig(Section):
    rate: Share
    shuffle: Flag
    watch: Flag

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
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

    def run_name(self, seed: object, data_name: object = None) -> str:
        data = self.data if data_name is None else re.sub(r"[^\w.-]+", "_", str(data_name))[:80]
        return f"{data}-{self.model}-{self.picks_by}-{seed}".replace("/", "_")


class Resolved(Section):
    """Values that a run determined itself. The user cannot set them, and a resume keeps them.

    pretrained_digest: of a pretrained trunk's weights. embedding: a frozen trunk's precision.
    layer_names, layer_widths: the parts of a row of features, if inner layers are among them.
    """

    pretrained_digest: str | None = None
    embedding: str | None = None
    layer_names: list[str] | None = None
    layer_widths: list[int] | None = None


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
        """Validate the settings. A missing key, such as a later release's, gets its default."""
        choices = Choices.checked(settings.get("choices"))
        whole = presets.completed(settings, choices.command, choices.plain())
        return cls.checked(whole | {"model": _without_inherited(whole.get("model"), choices.model)})

    def changed(self, settings: dict[str, Any]) -> Self:
        """A copy with `settings`, such as {"loop.budget": 500, "model": "cnn"}, laid over it."""
        recorded = dict.fromkeys(Resolved.model_fields)
        return self.parse(presets.overridden(recorded | self.plain(), settings))

    def settled(self, group: str, name: str) -> Self:
        """Return a copy with the preset `name` in place of `auto`. Keys that were set stay."""
        if getattr(self.choices, group) != "auto":
            return self
        given = {k: v for k, v in getattr(self, group).plain().items() if v is not None}
        own = {group: presets.preset(group, name) | given}
        return self.parse(self.plain() | own | {"choices": self.choices.plain() | {group: name}})

    def with_layers(self, layers: str) -> Self:
        """Return a copy with that as `model.layers`, if the model has such a setting."""
        if not self.model.has_layers:
            return self
        return self.parse(self.plain() | {"model": self.model.plain() | {"layers": layers}})

    def with_secrets(self) -> Self:
        """Return a copy with the secrets of `data`, `model` and `train` filled in again."""
        needed = {k: with_secrets(getattr(self, k).plain(), k) for k in ("data", "model", "train")}
        return self.parse(self.plain() | needed)

    @property
    def policy(self) -> Component:
        return getattr(self, self.choices.policy_group)

    @property
    def asks_for_steps(self) -> bool:
        """Whether any setting is about gradient steps."""
        is_augmented = self.data.augment and not self.model.frozen
        return bool(self.train.asks_for_steps or self.loop.validation or is_augmented)

    @property
    def name(self) -> str:
        return self.choices.run_name(self.seed, self.data.name)

    @property
    def data_name(self) -> str:
        """`data.name`, or else the telling part of the data's path, or else the `data=` choice."""
        if self.data.name or not self.data.path or self.data.option("dataset"):
            return self.data.name or self.choices.data
        parts = re.split(
            r"[/\\]", str(without_secrets(self.data.path, mark=None)).partition("?")[0]
        )
        stems = (re.sub(r"(\.[a-z]\w*)+$", "", part) for part in reversed(parts))
        telling = (x for x in stems if x.lower() not in _USUAL_NAMES and not {*x} & {*"*{"})
        return next(telling, self.choices.data)

    @property
    def what_trains(self) -> str:
        """In words, for whoever might take `model=linear` for a plain linear probe."""
        how = "in closed form" if self.learner == "probe" else "by gradient steps"
        uses = {
            "semi-supervised on the pool": self.semi_supervised,
            "on the labels alone": not self.semi_supervised,
            "with the class names": self.zero_shot,
            "with inner layers": self.layer_names,
        }
        return f"{self.choices.model}, fitted {how}, {', '.join(x for x in uses if uses[x])}"

    @model_validator(mode="after")
    def _has_no_conflicts(self) -> Self:
        if (self.stop.accuracy is not None or self.stop.plateau) and not self.loop.audit:
            raise UserError(
                "stop.accuracy and stop.plateau read the audit, and there is none. "
                "Add loop.audit=100, or use stop.kappa."
            )
        if self.model.frozen and self.data.augment and not self.train.final:
            raise UserError(
                "With a frozen trunk, the labels decide whether to flip and turn. "
                "Leave data.augment out, or set model.frozen=false."
            )
        if self.model.frozen and self.model.own_option("tune", "full") != "full":
            raise UserError("model.tune is for a trunk that trains. Add model.frozen=false.")
        return self


def _without_inherited(model: Any, choice: str) -> Any:
    """Another `_target_` in a preset's place does not get its `OWN_MODEL_OPTIONS` unasked."""
    if not isinstance(model, dict) or choice not in presets.names("model"):
        return model
    shipped = presets.preset("model", choice)
    if model.get("_target_") == shipped.get("_target_"):
        return model
    inherited = [(key, value) for key, value in shipped.items() if key in OWN_MODEL_OPTIONS]
    return {key: value for key, value in model.items() if (key, value) not in inherited}


class ModelRecord(Resolved):
    """The settings that weights depend on. They are saved with them, to rebuild the model."""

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
    alpha: bool | None
    bytes: bool | None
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
        """shape, dtype: of one input item. changes: the count of class changes so far."""
        own = {"shape": list(shape), "dtype": str(dtype).split(".")[1], "classes": list(classes)}
        found = (run.data.plain() | run.plain()).items()
        record = {key: value for key, value in found if key in cls.model_fields}
        return cls.checked(without_secrets(record) | own | {"class_changes": changes})

    def has_classes(self, classes: list[str], changes: int) -> bool:
        return (self.classes, self.class_changes) == (classes, changes)
