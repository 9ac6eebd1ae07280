"""The `train.*` settings."""

from dataclasses import dataclass

from deepal.config import checks
from deepal.runtime.devices import PRECISIONS

_SHORT = {"32-true": "32", "bf16": "bf16-mixed", "16": "16-mixed"}


@dataclass
class Training:
    """Where `lr`, `steps` or `batch` is None, the model's recipe decides."""

    lr: float | None
    steps: int | None
    batch: int | None
    precision: str
    warm_start: bool

    def __post_init__(self) -> None:
        checks.number("train.lr", self.lr, optional=True)
        checks.whole("train.steps", self.steps, optional=True)
        checks.whole("train.batch", self.batch, least=2, optional=True)  # BatchNorm needs two.
        checks.flag("train.warm_start", self.warm_start)
        self.precision = _SHORT.get(str(self.precision), str(self.precision))
        checks.choice("train.precision", self.precision, ("auto", *PRECISIONS))
