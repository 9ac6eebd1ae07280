"""What the page shows of a run, as JSON."""

from collections.abc import Mapping
from dataclasses import asdict
from math import isfinite
from typing import Any

from deepal.loop import Loop
from deepal.page.answers import Dispute, pending, verdict
from deepal.page.dealer import Dealer, Visitor
from deepal.records import NO_CLASS, NONE_OF_THESE, Prediction
from deepal.store.writer import Store

Json = dict[str, Any]
Guesses = Mapping[int, Prediction]

# The state is made after every answer, so a huge batch goes a part at a time.
MOST_DEALT, MOST_ITEMS = 1000, 200
RECENT_GUESSES = 40
CURVE = (
    "labels",
    "accuracy",
    "mean_ap",
    "audit_accuracy",
    "audit_low",
    "audit_high",
    "audit_items",
    "audit_open",
)


def describe(loop: Loop, guesses: Guesses, disputes: Mapping[int, Dispute]) -> Json:
    """For everyone. `seen_by` makes one person's of it."""
    store, planner, ids = loop.store, loop.planner, pending(loop)
    labels, schedule, several = store.log.labels, planner.schedule, store.class_list.multilabel
    hits = [labels[id] == guess.label for id, guess in guesses.items() if id in labels]
    hits, examples = hits[-RECENT_GUESSES:], _examples(store)
    exhausted = planner.selector.exhausted()
    return {
        "run": str(store.root.resolve()),
        "name": store.root.resolve().name,
        "round": store.round,
        "items": [item(store, id, guesses) for id in ids[:MOST_DEALT]],
        "left": len(ids),
        "skip": loop.labeler.desk.skip_word.capitalize(),
        "none": NO_CLASS if several else NONE_OF_THESE if store.takes_none_of_these else None,
        "multilabel": several,
        "last": _last_answers(store, guesses),
        "disputes": [item(store, id, {}) | asdict(dispute) for id, dispute in disputes.items()],
        "classes": [
            {"name": name, "count": count, "example": examples.get(name)}
            for name, count in store.class_counts().items()
        ],
        "changes": store.class_list.changes,
        "spent": len(labels),
        "budget": planner.budget,
        "finishing": planner.describe(),
        "stopped": None if ids else planner.reason_to_stop(),
        "needs_budget": len(labels) >= schedule.budget - schedule.check and not exhausted,
        "curve": [
            {name: row.get(name) for name in CURVE}
            for row in store.measured
            if not row.get("finishing")
        ],
        "guessed": {"right": sum(hits), "of": len(hits)},
    }


def seen_by(visitor: Visitor, state: Json, dealer: Dealer) -> Json:
    own = {
        "items": state["items"][:MOST_ITEMS],
        "last": state["last"].get(visitor.name),
        "disputes": [one for one in state["disputes"] if one["owner"] == visitor.name],
    }
    if visitor.seat:
        by_id = {one["id"]: one for one in state["items"]}
        hand = dealer.deal(visitor, [*by_id])
        own["items"], own["lost"] = [by_id[id] for id in hand.ids], hand.lost
        own["want"] = visitor.want
        own["others"] = [{"name": name, "holds": count} for name, count in hand.others]
    return state | own


def item(store: Store, id: int, guesses: Guesses) -> Json:
    shown: Json = {"id": id, "key": store.source.key(id), "now": asdict(verdict(store, id))}
    if (guess := guesses.get(id)) and isfinite(guess.confidence):
        shown |= {"guess": guess.label, "confidence": guess.confidence, "likely": guess.likely}
    return shown


def _last_answers(store: Store, guesses: Guesses) -> dict[str | None, Json]:
    """For each person: what undo takes back in a tab that has given no answer itself.

    That is never a correction of another's, since only the tab that made it can restore theirs.
    """
    log, left_out = store.log, store.left_out
    corrected = {id for id, line in log.overruled.items() if line["label"]}
    given = (x for id, x in log.latest.items() if "source" not in x and id not in corrected)
    last = {x.get("by"): id for x in given if (id := x["id"]) in log.settled and id not in left_out}
    return {name: item(store, id, guesses) for name, id in last.items()}


def _examples(store: Store) -> dict[str, int]:
    """For each class, the first image that was given it, and as few others as may be."""
    labels, left_out, classes = store.log.labels, store.left_out, store.class_list
    newest_first = (id for id in reversed(store.log.latest) if id in labels and id not in left_out)
    first = {labels[id]: id for id in newest_first}
    widest_first = sorted(first, key=lambda label: -len(classes.of(label)))
    return {name: first[label] for label in widest_first for name in classes.of(label)}
