"""The `stop.*` settings. They read the audit and the pool's predictions, never test labels."""

from collections.abc import Sequence
from typing import Any

from deepal.config.run_config import StopConfig

STABLE_ROUNDS = 3


def fired(stop: StopConfig, history: Sequence[dict[str, Any]]) -> str | None:
    """Which rule says stop, in words. `stable` is by Bloodgood and Vijay-Shanker (2009)."""
    # Where a whole query was skipped, nothing could have changed.
    rounds = [
        row for n, row in enumerate(history) if not n or row["labels"] > history[n - 1]["labels"]
    ]
    audits, steady = (
        [row[name] for row in rounds if row.get(name) is not None]
        for name in ("audit_accuracy", "agreement")
    )
    if stop.accuracy is not None and audits and audits[-1] >= stop.accuracy:
        return f"stop.accuracy fired: the audit is at {audits[-1]:.1%}."
    waited = stop.plateau or len(audits)
    if len(audits) > waited and max(audits[-waited:]) <= max(audits[:-waited]):
        return f"stop.plateau fired: no audit above {max(audits):.1%} in {waited} rounds."
    recent = steady[-STABLE_ROUNDS:]
    if stop.stable is not None and len(recent) == STABLE_ROUNDS and min(recent) >= stop.stable:
        return f"stop.stable fired: {min(recent):.1%} of predictions held, round after round."
    return None
