"""Looking back over the labels, and searching the pool, for the page."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from deepal.errors import UserError
from deepal.loop import Loop
from deepal.page.view import Json, item
from deepal.store.labels import Line
from deepal.store.writer import Store
from deepal.wiring.finder import Finder

PAGE = 60


@dataclass(frozen=True)
class Filter:
    """label: a class, or `skip`. by: a person, where "" is whoever gave no name."""

    label: str | None = None
    round: int | None = None
    by: str | None = None
    start: int = 0


def answers_so_far(store: Store, wanted: Filter) -> Json:
    """A page of them, newest first, and what there is to filter by."""
    classes, settled, left_out = store.class_list, store.log.settled, store.left_out

    def fits(line: Line) -> bool:
        label = line["label"]
        names = ["skip"] if label is None else [label, *classes.of(label)]
        is_theirs = wanted.by in (None, line.get("by", ""))
        is_then = wanted.round in (None, line["round"])
        return is_theirs and is_then and wanted.label in (None, *names)

    newest = reversed(store.log.latest.items())
    lines = [line for id, line in newest if id in settled and id not in left_out]
    found = [*filter(fits, lines)]
    return {
        "items": [
            item(store, line["id"], {}) | {key: line.get(key) for key in ("round", "by", "purpose")}
            for line in found[wanted.start : wanted.start + PAGE]
        ],
        "total": len(found),
        "page": PAGE,
        "rounds": sorted({line["round"] for line in lines}),
        "people": sorted({line.get("by", "") for line in lines}),
    }


def matches(
    loop: Loop, finder: Finder, text: str | None, like: int | bytes | None, held: list[int]
) -> Json:
    """The best unanswered items. like: an id, or an image file. held: those that others have."""
    store, example = loop.store, None
    if isinstance(like, bytes):
        with TemporaryDirectory() as folder:
            (file := Path(folder, "The example")).write_bytes(like)
            example = finder.of_file(file)
    elif like is not None:
        if not 0 <= like < len(store.source):
            raise UserError("The pool has no such image. Choose another example.")
        example = finder.of_item(like)
    ids = [id for id, _ in finder.find(text, example, PAGE, [*store.closed, *held])]
    guesses = loop.trainer.opinions(np.array(ids, np.int64))
    return {"items": [item(store, id, guesses) for id in ids]}
