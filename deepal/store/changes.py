"""What a resume may change, and how the rest is refused."""

import re
from collections.abc import Mapping
from typing import Any

from deepal.config.presets import flatten
from deepal.config.secrets import MARK, without_secrets

# None of these alters which items are picked or what is learnt, but by changing the data.
FREE = (
    "accept_changes",
    "cache",
    "data.first_label",
    "data.images",
    "data.labels",
    "data.name",
    "data.path",
    "device",
    "devices",
    "logger",
    "labeler",
    "loop.budget",
    "loop.chunk",
    "loop.proceed",
    "out",
    "stream.watch",
    "train.final",
)


def is_free(key: str) -> bool:
    if key == "labeler.noise":
        return False
    return any(key == free or key.startswith(f"{free}.") for free in FREE)


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """One line for each difference that matters. A change of group hides those inside it.

    >>> changed_settings({"seed": 0, "loop": {"budget": 5}}, {"seed": 1, "loop": {"budget": 9}})
    ['seed was 0 and is now 1']
    """
    old, new = (dict(flatten(without_secrets(settings))) for settings in (before, now))
    keys = (key for key in old | new if not _alike(old.get(key), new.get(key)))
    keys = (key for key in keys if key in old or not key.startswith("model.hparams."))
    differing = {key.removeprefix("choices."): key for key in keys}
    return [
        f"{name} was {_shown(old.get(key))} and is now {_shown(new.get(key))}"
        for name, key in differing.items()
        if not is_free(name) and not ("." in name and name.partition(".")[0] in differing)
    ]


def changed_data(
    before: Mapping[str, Any], now: Mapping[str, Any], pool_may_change: bool
) -> list[str]:
    """before, now: each a `DataRecord`."""
    lines = [
        f"the data changed: the {part} differs"
        for part, digest in now["fingerprint"].items()
        if before["fingerprint"].get(part) != digest
        and not (pool_may_change and part.endswith("pool"))
    ]
    if before["items"] != now["items"] and not pool_may_change:
        lines.append(f"the pool had {before['items']} items and now has {now['items']}")
    return lines


def _alike(old: object, new: object) -> bool:
    """A secret that was removed from either value matches any text."""
    if old == new or MARK.fullmatch(str(new)):
        return True
    known = MARK.split(str(old))[::2]
    return len(known) > 1 and bool(re.fullmatch("(?s:.*?)".join(map(re.escape, known)), str(new)))


def _shown(value: object) -> str:
    return (
        "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )
