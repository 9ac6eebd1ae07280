"""What the page shows of a run, as JSON."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from math import isfinite
from typing import Any

from deepal.loop import Loop
from deepal.page.answers import pending, verdict
from deepal.store.writer import Store

Json = dict[str, Any]
Guesses = Mapping[int, tuple[str, float]]

# The page is sent its state after every answer, so a huge batch goes a part at a time.
MOST_ITEMS = 200
RECENT_GUESSES = 40
CURVE = (
    "labels",
    "accuracy",
    "audit_accuracy",
    "audit_low",
    "audit_high",
    "audit_items",
    "audit_open",
)


def describe(loop: Loop, guesses: Guesses) -> Json:
    store, planner, ids = loop.store, loop.planner, pending(loop)
    labels, schedule = store.log.labels, planner.schedule
    counts = Counter(labels.values())
    hits = [labels[id] == guess for id, (guess, _) in guesses.items() if id in labels]
    hits = hits[-RECENT_GUESSES:]
    exhausted = planner.selector.exhausted()
    return {
        "run": str(store.root.resolve()),
        "name": store.root.resolve().name,
        "round": store.round,
        "items": [_item(store, id, guesses) for id in ids[:MOST_ITEMS]],
        "left": len(ids),
        "skip": loop.labeler.desk.skip_word.capitalize(),
        "last": _last_answer(store, guesses),
        "classes": [{"name": name, "count": counts[name]} for name in store.classes],
        "spent": len(labels),
        "budget": schedule.budget,
        "stopped": None if ids else planner.reason_to_stop(),
        "needs_budget": len(labels) >= schedule.budget - schedule.check and not exhausted,
        "curve": [{name: row.get(name) for name in CURVE} for row in store.measured],
        "guessed": {"right": sum(hits), "of": len(hits)},
    }


def _item(store: Store, id: int, guesses: Guesses) -> Json:
    item: Json = {"id": id, "key": store.source.key(id), "now": asdict(verdict(store, id))}
    if id in guesses and isfinite(guesses[id][1]):
        item["guess"], item["confidence"] = guesses[id]
    return item


def _last_answer(store: Store, guesses: Guesses) -> Json | None:
    """What undo takes back in a tab that has given no answer itself."""
    for id, line in reversed(store.log.latest.items()):
        if line.get("status") != "undone" and "source" not in line and id not in store.left_out:
            return _item(store, id, guesses)
    return None
