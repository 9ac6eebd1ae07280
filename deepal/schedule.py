"""The `loop.*` settings: how many labels to buy, and when."""

from dataclasses import dataclass

from deepal.config import checks
from deepal.errors import UserError


@dataclass(frozen=True)
class Schedule:
    initial: int
    batch: int
    budget: int
    audit: int
    check: int
    subset: int | None
    chunk: int | None
    proceed: bool

    def __post_init__(self) -> None:
        for name in ("initial", "batch", "budget"):
            checks.whole(f"loop.{name}", getattr(self, name))
        for name in ("subset", "chunk"):
            checks.whole(f"loop.{name}", getattr(self, name), optional=True)
        for name in ("audit", "check"):
            checks.whole(f"loop.{name}", getattr(self, name), least=0)
        checks.flag("loop.proceed", self.proceed)
        if self.audit + self.check >= self.budget:
            raise UserError(
                f"loop.audit and loop.check take {self.audit + self.check} labels, which leaves "
                f"none of the {self.budget} for training. Raise loop.budget."
            )

    def query_size(self, round: int, spent: int) -> int:
        """The last query shrinks to fit the budget, less what the final checks need."""
        return min(self.batch if round else self.initial, self.budget - self.check - spent)
