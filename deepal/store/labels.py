"""A run's answers so far, and which of them count."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any

from deepal.records import ASKED_AGAIN

Line = dict[str, Any]


class LabelLog:
    """The lines of labels.jsonl, and what they add up to.

    latest: each id's last line, which is the one that counts, in the order of the log.
    settled: the ids that are never asked for again, as they are labelled or skipped.
    asked_again: how often the run itself has taken an id's label back.
    disputed: for each id that a finish has asked for again, the line that holds its first answer.
    A line with `change` was rewritten by a change of classes. `said` is a label as its source
    spells it, where that differs.
    """

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.latest: dict[int, Line] = {}
        self.settled: set[int] = set()
        self.asked_again: Counter[int] = Counter()
        self.disputed: dict[int, Line] = {}
        self._by_source: dict[int, dict[str | None, Line]] = {}  # The newest comes last.

    @cached_property
    def labels(self) -> dict[int, str]:
        """The class of each labelled id, in order of id."""
        found = ((id, line["label"]) for id, line in sorted(self.latest.items()))
        return {id: label for id, label in found if label is not None}

    def said_by(self, source: str) -> dict[int, Line]:
        return {id: lines[source] for id, lines in self._by_source.items() if source in lines}

    def standing(self, id: int, without: Collection[str]) -> Line | None:
        """An id's newest answer that is neither from the sources `without` nor an emptied cell."""
        for source, line in reversed(self._by_source.get(id, {}).items()):
            is_emptied = source not in (None, ASKED_AGAIN) and line.get("status") == "undone"
            if source not in without and not is_emptied:
                return line
        return None

    def is_awaited(self, id: int) -> bool:
        """Whether it lost its label to a change of the classes, and has had no answer since."""
        return id not in self.settled and "change" in self.latest.get(id, {})

    def last_said(self, line: Line) -> Line:
        """The last line for the same id from the same source, or from any if it has none."""
        id, source = line["id"], line.get("source")
        return self._by_source.get(id, {}).get(source, {}) if source else self.latest.get(id, {})

    def is_news(self, line: Line) -> bool:
        known = self.last_said(line)
        if line.get("source") and "said" in known:
            return known["said"] != line.get("said", line["label"])
        return any(known.get(field) != line.get(field) for field in ("label", "status"))

    def add(self, line: Line) -> None:
        self.lines.append(line)
        if "change" not in line:
            self.latest.pop(line["id"], None)
        if "disputed" in line:
            self.disputed.setdefault(line["id"], line)
        by_source = self._by_source.setdefault(line["id"], {})
        by_source.pop(line.get("source"), None)
        self.latest[line["id"]] = by_source[line.get("source")] = line
        if line["label"] is None and line.get("status") == "undone":
            self.settled.discard(line["id"])
            self.asked_again[line["id"]] += "change" in line or line.get("source") == ASKED_AGAIN
        else:
            self.settled.add(line["id"])
        vars(self).pop("labels", None)
