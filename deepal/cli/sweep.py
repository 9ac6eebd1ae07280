"""The folder of each job in a sweep."""

import hashlib
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser

from deepal.cli.hiding import safe_value
from deepal.config.presets import POLICIES
from deepal.store.changes import is_free

NAMED = ("data", "model", *POLICIES.values(), "seed", "out")
LONGEST = 120  # Bytes, in which file systems measure a name.


def masked(override: str) -> str:
    """With one mark for every secret, so that a new secret finds the same folder."""
    parsed = OverridesParser.create().parse_override(override)
    safe = safe_value(parsed, lambda *_: "<secret>")
    return override if safe == parsed.value() else f"{parsed.get_key_element()}={safe}"


def job_suffix(overrides: Sequence[str], command: Sequence[str]) -> str:
    """What follows <data>-<model>-<strategy>-<seed>: the job's other settings, in sorted order.

    Settings that a resume may change are left out, unless the `command` sweeps over them.

    >>> job = ["seed=1", "train.lr=0.1", "loop.budget=90"]
    >>> job_suffix(job, command=["seed=0,1", "train.lr=0.1,0.2", "loop.budget=90"])
    '-train.lr-0.1'
    """
    parts = []
    for override in sorted(overrides, key=lambda override: override.lstrip("+~")):
        key, _, value = override.lstrip("+~").partition("=")
        if key not in NAMED and (not is_free(key) or key in swept_keys(command)):
            parts.append(f"-{key}-{value}")
    exact = "".join(parts)
    safe = re.sub(r"[^\w.-]+", "_", exact).encode()[:LONGEST].decode(errors="ignore")
    return safe if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"


def swept_keys(command: Sequence[str]) -> set[str]:
    overrides = [word for word in command if "=" in word and not word.startswith("-")]
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {override.key_or_group for override in parsed if override.is_sweep_override()}
