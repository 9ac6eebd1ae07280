"""The `loop.*` settings: how many labels to buy, and when."""

from dataclasses import dataclass

from deepal import checks


@dataclass(frozen=True)
class Schedule:
    initial: int
    batch: int
    budget: int
    subset: int | None
    chunk: int | None
    proceed: bool

    def __post_init__(self) -> None:
        for name in ("initial", "batch", "budget"):
            checks.whole(f"loop.{name}", getattr(self, name))
        for name in ("subset", "chunk"):
            checks.whole(f"loop.{name}", getattr(self, name), optional=True)
        checks.flag("loop.proceed", self.proceed)

    def query_size(self, round: int, spent: int) -> int:
        """The last query shrinks to fit the budget."""
        return min(self.batch if round else self.initial, self.budget - spent)
