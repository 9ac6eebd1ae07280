"""What the page shows of a run, as JSON: its state, the answers so far and search results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from deepal.data.groups import NO_GROUP
from deepal.errors import UserError
from deepal.loop import Loop
from deepal.page.answers import disputes, pending, verdict
from deepal.page.assigner import Assigner, Visitor
from deepal.page.commands import Commands
from deepal.page.keys import class_keys
from deepal.records import NO_CLASS, NONE_OF_THESE, Prediction
from deepal.store.labels import Line
from deepal.store.people import author, author_of
from deepal.store.writer import Store
from deepal.wiring.finder import Finder

Json = dict[str, Any]
Guesses = Mapping[int, Prediction]

# The state is rebuilt after every answer, so it holds only the first part of a huge batch.
MAX_ASSIGNABLE, MAX_ITEMS = 1000, 200
RECENT_GUESSES, RECENT_EDITS = 40, 10
AUDIT_COLUMNS = ("audit_accuracy", "audit_low", "audit_high", "audit_items", "audit_open")
AUDIT_SCOPE = ("audit_groups", "audit_near_accuracy", "audit_far_accuracy")
CURVE_COLUMNS = ("labels", "accuracy", "mean_ap", *AUDIT_COLUMNS, *AUDIT_SCOPE)
PAGE_SIZE = 60


def describe(loop: Loop, guesses: Guesses, label_flags: Sequence[str]) -> Json:
    """Return the state that all visitors share. `seen_by` narrows it to one of them."""
    store, planner, ids = loop.store, loop.planner, pending(loop)
    labels, schedule, multilabel = store.log.labels, planner.schedule, store.class_list.multilabel
    hits = [labels[id] == guess.label for id, guess in guesses.items() if id in labels]
    hits, examples = hits[-RECENT_GUESSES:], _examples(store)
    exhausted, keys = planner.selector.exhausted(), class_keys(store.class_history)
    stopped = None if ids else planner.reason_to_stop()
    commands = Commands(loop, label_flags)
    return {
        "run": str(store.root.resolve()),
        "name": store.root.resolve().name,
        "round": store.round,
        "items": _open_items(store, ids[:MAX_ASSIGNABLE], guesses),
        "left": len(ids),
        "skip": loop.labeler.desk.skip_word.capitalize(),
        "none": NO_CLASS if multilabel else NONE_OF_THESE if store.takes_none_of_these else None,
        "multilabel": multilabel,
        "last": _last_answers(store, guesses),
        "disputes": [item(store, one.id, {}) | asdict(one) for one in disputes(store)],
        "classes": [
            {"name": name, "count": count, "example": examples.get(name), "key": keys.get(name)}
            for name, count in store.class_counts().items()
        ],
        "changes": store.class_list.changes,
        "edits": _class_edits(store),
        "spent": len(labels),
        "budget": planner.budget,
        "budget_range": planner.budget_range,
        "finishing": planner.describe(),
        "stopped": stopped,
        "next_steps": [] if ids else commands.next_steps(),
        "audit_command": commands.audit(),
        "needs_budget": len(labels) >= schedule.budget - schedule.check and not exhausted,
        "curve": [
            {name: row.get(name) for name in CURVE_COLUMNS}
            for row in store.measured
            if not row.get("finishing")
        ],
        "guessed": {"right": sum(hits), "of": len(hits)},
    }


def seen_by(visitor: Visitor, state: Json, assigner: Assigner) -> Json:
    authors = visitor.authors
    own = {
        "items": state["items"][:MAX_ITEMS],
        "last": next(filter(None, map(state["last"].get, authors)), None),
        "disputes": [one for one in state["disputes"] if one["owner"] in authors][:MAX_ITEMS],
        "edits": [one | {"own": one["author"] in authors} for one in state["edits"]],
    }
    if visitor.seat:
        by_id = {one["id"]: one for one in state["items"]}
        assignment = assigner.assign(visitor, [*by_id])
        own["items"], own["lost"] = [by_id[id] for id in assignment.ids], assignment.lost
        own["want"] = visitor.want
        own["others"] = [{"name": name, "holds": count} for name, count in assignment.others]
    return state | own


def item(store: Store, id: int, guesses: Guesses) -> Json:
    shown: Json = {"id": id, "key": store.source.key(id), "now": asdict(verdict(store, id))}
    if (guess := guesses.get(id)) and isfinite(guess.confidence):
        shown |= {"guess": guess.label, "confidence": guess.confidence, "likely": guess.likely}
    return shown


def _open_items(store: Store, ids: list[int], guesses: Guesses) -> list[Json]:
    """A group's items follow each other. blind: the purpose of one that must show no guess."""
    codes, measuring, held_out = store.pool_groups, store.measuring, store.held_out
    drawn_for = "finish" if store.finishing else "check"
    groups: dict[int | str, list[Json]] = {}
    for id in ids:
        shown = item(store, id, guesses)
        if id in measuring:
            shown["blind"] = "again" if id in store.log.disputed else held_out.get(id, drawn_for)
        if codes is not None and id < len(codes) and codes[id] != NO_GROUP:
            shown["group"] = str(codes[id])  # JavaScript would round so large a number.
        groups.setdefault(shown.get("group", id), []).append(shown)
    return [shown for group in groups.values() for shown in group]


def _class_edits(store: Store) -> list[Json]:
    return [
        {
            "number": number,
            "author": author(edit.seat, edit.by),
            "by": store.people.names.get(edit.seat or "", edit.by),
            "said": edit.said,
        }
        for number, edit in [*enumerate(store.class_edits, start=1)][-RECENT_EDITS:]
    ]


def _last_answers(store: Store, guesses: Guesses) -> dict[str, Json]:
    """Return each author's last answer, which undo takes back in a newly opened tab.

    Corrections are left out, since only the tab that made one can restore the earlier answer.
    """
    log, left_out = store.log, store.left_out
    given = (x for x in log.latest.values() if "source" not in x and not store.people.overruled(x))
    last = {
        author_of(x): id for x in given if (id := x["id"]) in log.settled and id not in left_out
    }
    return {who: item(store, id, guesses) for who, id in last.items()}


def _examples(store: Store) -> dict[str, int]:
    """Choose an example for each class: the first image with it and the fewest other classes."""
    labels, left_out, classes = store.log.labels, store.left_out, store.class_list
    newest_first = (id for id in reversed(store.log.latest) if id in labels and id not in left_out)
    first = {labels[id]: id for id in newest_first}
    widest_first = sorted(first, key=lambda label: -len(classes.of(label)))
    return {name: first[label] for label in widest_first for name in classes.of(label)}


@dataclass(frozen=True)
class Filter:
    """label: a class, or "skip". by: a person, where "" means anyone who gave no name.

    before: in place of `start`, the `position` of the last answer that was shown. That holds
    even if answers have left the list since.
    """

    label: str | None = None
    round: int | None = None
    by: str | None = None
    start: int = 0
    before: int | None = None


def answers_so_far(store: Store, wanted: Filter) -> Json:
    """Return one page of answers, newest first, and the values that filters can take."""
    classes, settled, left_out = store.class_list, store.log.settled, store.left_out
    name_of = store.people.name_of
    positions = {x["id"]: at for at, x in enumerate(store.log.lines) if "change" not in x}

    def fits(line: Line) -> bool:
        label = line["label"]
        names = ["skip"] if label is None else [label, *classes.of(label)]
        has_author = wanted.by in (None, name_of(line) or "")
        has_round = wanted.round in (None, line["round"])
        return has_author and has_round and wanted.label in (None, *names)

    newest = reversed(store.log.latest.items())
    lines = [line for id, line in newest if id in settled and id not in left_out]
    found, start = [*filter(fits, lines)], wanted.start
    if wanted.before is not None:
        start = sum(positions.get(line["id"], 0) >= wanted.before for line in found)
    return {
        "items": [
            item(store, line["id"], {})
            | {key: line.get(key) for key in ("round", "purpose")}
            | {"by": name_of(line), "position": positions.get(line["id"], 0)}
            for line in found[start : start + PAGE_SIZE]
        ],
        "start": start,
        "total": len(found),
        "page": PAGE_SIZE,
        "rounds": sorted({line["round"] for line in lines}),
        "people": sorted({name_of(line) or "" for line in lines}),
    }


def matches(
    loop: Loop, finder: Finder, text: str | None, like: int | bytes | None, held: list[int]
) -> Json:
    """Search the unanswered items. like: an id, or an image file. held: ids that others hold."""
    store, example = loop.store, None
    if isinstance(like, bytes):
        with TemporaryDirectory() as folder:
            (file := Path(folder, "The example")).write_bytes(like)
            example = finder.of_file(file)
    elif like is not None:
        if not 0 <= like < len(store.source):
            raise UserError("The pool has no such image. Choose another example.")
        example = finder.of_item(like)
    ids = [id for id, _ in finder.find(text, example, PAGE_SIZE, [*store.closed, *held])]
    guesses = loop.trainer.opinions(np.array(ids, np.int64))
    return {"items": [item(store, id, guesses) for id in ids]}
