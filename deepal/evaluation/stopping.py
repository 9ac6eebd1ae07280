"""The `stop.*` settings. They read the audit and the pool's predictions, never test labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deepal.config.run_config import StopConfig
from deepal.records import Ids

STABLE_ROUNDS = 3


def agreement(before: Ids, now: Ids) -> dict[str, float]:
    """Compare two models' predictions. Kappa is undefined if both give only the same class."""
    if now.ndim > 1:  # Each set of classes counts as a class.
        sets = np.unique(np.concatenate([before, now]), axis=0, return_inverse=True)[1]
        before, now = np.split(sets.ravel(), 2)
    classes = max(before.max(), now.max()) + 1
    shares = [np.bincount(guesses, minlength=classes) / len(guesses) for guesses in (before, now)]
    same, by_chance = float(np.mean(before == now)), float(shares[0] @ shares[1])
    found = {"agreement": same, "predicted_classes": int(np.count_nonzero(shares[1]))}
    return found | ({"kappa": (same - by_chance) / (1 - by_chance)} if by_chance < 1 else {})


def fired(stop: StopConfig, history: Sequence[dict[str, Any]]) -> str | None:
    """Return why to stop, if a rule says so. Kappa: Bloodgood and Vijay-Shanker (2009)."""
    # Where a whole query was skipped, nothing could have changed.
    rounds = [
        row for n, row in enumerate(history) if not n or row["labels"] > history[n - 1]["labels"]
    ]
    audited = [x for x in rounds if not x.get("audit_open") and x.get("audit_accuracy") is not None]
    audits = [row["audit_accuracy"] for row in audited]
    if stop.accuracy is not None and audits:
        far = audited[-1].get("audit_far_accuracy")
        if (audits[-1] if far is None else far) >= stop.accuracy:
            return f"stop.accuracy fired: the audit is at {audits[-1]:.1%}."
    patience = stop.plateau or len(audits)
    if len(audits) > patience and max(audits[-patience:]) <= max(audits[:-patience]):
        return f"stop.plateau fired: no audit above {max(audits):.1%} in {patience} rounds."
    recent = [row for row in rounds if row.get("agreement") is not None][-STABLE_ROUNDS:]
    if len(recent) < STABLE_ROUNDS or any(row.get("predicted_classes") == 1 for row in recent):
        return None
    least = min(row["agreement"] for row in recent)
    if stop.stable is not None and least >= stop.stable:
        return f"stop.stable fired: {least:.1%} of predictions held, round after round."
    kappas = [row["kappa"] for row in recent if row.get("kappa") is not None]
    if stop.kappa is not None and len(kappas) == STABLE_ROUNDS and np.mean(kappas) >= stop.kappa:
        mean = np.mean(kappas)
        return f"stop.kappa fired: the last models agree with a mean kappa of {mean:.3f}."
    return None
