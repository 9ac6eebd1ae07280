"""The `stop.*` settings. They read the audit and the pool's predictions, never test labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deepal.config import checks

STABLE_ROUNDS = 3


@dataclass(frozen=True)
class Stopping:
    """accuracy: the audit's target. plateau: rounds in which the audit sets no new best.
    stable: the share of predictions that hold from round to round (Bloodgood and
    Vijay-Shanker, 2009).
    """

    accuracy: float | None
    plateau: int | None
    stable: float | None

    def __post_init__(self) -> None:
        for name in ("accuracy", "stable"):
            checks.number(f"stop.{name}", getattr(self, name), most=1, optional=True)
        checks.whole("stop.plateau", self.plateau, optional=True)

    @property
    def needs_audit(self) -> bool:
        return self.accuracy is not None or self.plateau is not None

    def fired(self, history: Sequence[dict[str, Any]]) -> str | None:
        """Which rule says stop, in words."""
        # Where a whole query was skipped, nothing could have changed.
        rounds = [
            row
            for n, row in enumerate(history)
            if not n or row["labels"] > history[n - 1]["labels"]
        ]
        audits, steady = (
            [row[name] for row in rounds if row.get(name) is not None]
            for name in ("audit_accuracy", "agreement")
        )
        if self.accuracy is not None and audits and audits[-1] >= self.accuracy:
            return f"stop.accuracy fired: the audit is at {audits[-1]:.1%}."
        waited = self.plateau or len(audits)
        if len(audits) > waited and max(audits[-waited:]) <= max(audits[:-waited]):
            return f"stop.plateau fired: no audit above {max(audits):.1%} in {waited} rounds."
        recent = steady[-STABLE_ROUNDS:]
        if self.stable is not None and len(recent) == STABLE_ROUNDS and min(recent) >= self.stable:
            return f"stop.stable fired: {min(recent):.1%} of predictions held, round after round."
        return None
