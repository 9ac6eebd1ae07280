"""labels.jsonl: the one file that cannot be computed again. Lines are only ever added."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from deepal.errors import UserError
from deepal.records import ASKED_AGAIN
from deepal.runtime import atomic
from deepal.store.reading import checked
from deepal.store.schemas import LogLine

Line = dict[str, Any]


class LabelLog:
    """`latest` holds the last line for each id, which is the one that counts, in the log's order.

    `overruled` holds the last that someone else had said before it.
    `settled` holds the ids that are never asked for again: labelled, or skipped.
    `asked_again` counts how often the run itself has taken an id's label back.
    A line with a `change` is what a change of classes made of the one before it. One with `said`
    has the label in the words of its source there.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest: dict[int, Line] = {}
        self.overruled: dict[int, Line] = {}
        self.settled: set[int] = set()
        self.asked_again: Counter[int] = Counter()
        self._by_source: dict[tuple[int, str | None], Line] = {}
        self._sound_bytes = 0
        self._ends_cleanly = True
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        self._size: int | None = sum(map(len, lines))
        for number, text in enumerate(lines, start=1):
            whole = text.endswith(b"\n")
            if line := _parse(text):
                self._take(line)
            elif not whole and number == len(lines):
                break  # Torn by a crash, and so never acknowledged.
            elif text.strip():
                raise UserError(
                    f"{path}, line {number} is damaged. The other lines are untouched.\n"
                    'Mend it into JSON with "id", "key", "label" and "round", or delete it.'
                )
            self._sound_bytes += len(text)
            self._ends_cleanly = whole

    @cached_property
    def labels(self) -> dict[int, str]:
        """The class of each labelled id, in order of id."""
        found = ((id, line["label"]) for id, line in sorted(self.latest.items()))
        return {id: label for id, label in found if label is not None}

    def append(self, lines: Sequence[Line]) -> None:
        """Returns once the lines are on disk."""
        if not lines:
            return
        text = "" if self._ends_cleanly else "\n"
        text += "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        payload = text.encode(errors="backslashreplace")
        with atomic.naming(self.path), self.path.open("ab") as file:
            if self._size not in (None, file.tell()) or file.tell() < self._sound_bytes:
                raise UserError(
                    f"{self.path} was changed while the run had it open, so the newest answers "
                    "are not saved.\nCheck the file, and run the same command again."
                )
            self._size = None  # If this write fails, whatever it leaves is ours to cut off.
            file.truncate(self._sound_bytes)
            file.write(payload)
            file.flush()
            os.fsync(file.fileno())
        if not self._sound_bytes:
            atomic.sync_folder(self.path.parent)
        self._sound_bytes += len(payload)
        self._size, self._ends_cleanly = self._sound_bytes, True
        for line in lines:
            self._take(line)

    def said_by(self, source: str) -> dict[int, Line]:
        return {id: line for (id, by), line in self._by_source.items() if by == source}

    def is_awaited(self, id: int) -> bool:
        """Whether it lost its label with a removed class, and has had no answer since."""
        return id not in self.settled and "change" in self.latest.get(id, {})

    def last_said(self, line: Line) -> Line:
        """Of the same id: by the line's source, or if it has none by the log."""
        id, source = line["id"], line.get("source")
        return self._by_source.get((id, source), {}) if source else self.latest.get(id, {})

    def is_news(self, line: Line) -> bool:
        known = self.last_said(line)
        if line.get("source") and "said" in known:
            return known["said"] != line.get("said", line["label"])
        return any(known.get(field) != line.get(field) for field in ("label", "status"))

    def _take(self, line: Line) -> None:
        if "change" not in line:
            before = self.latest.pop(line["id"], None)
            if before and any(before.get(who) != line.get(who) for who in ("by", "source")):
                self.overruled[line["id"]] = before
        self.latest[line["id"]] = self._by_source[line["id"], line.get("source")] = line
        if line["label"] is None and line.get("status") == "undone":
            self.settled.discard(line["id"])
            self.asked_again[line["id"]] += "change" in line or line.get("source") == ASKED_AGAIN
        else:
            self.settled.add(line["id"])
        vars(self).pop("labels", None)


def _parse(text: bytes) -> Line | None:
    try:
        line = checked(json.loads(text), LogLine)
    except (ValueError, RecursionError):
        return None
    return line if line["id"] >= 0 else None
