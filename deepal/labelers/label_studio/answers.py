"""Matching tasks to the pool's items, and turning them into answers. Nothing is guessed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath
from textwrap import shorten
from unicodedata import normalize
from urllib.parse import unquote

from deepal.errors import MOST_SHOWN, SheetError, listed, suggest
from deepal.labelers.base import LabelerContext
from deepal.labelers.cells import LabelReader
from deepal.labelers.existing import is_huge
from deepal.labelers.label_studio.tasks import StudioTask
from deepal.records import Answer
from deepal.store.classes import Classes

SOURCE = "label_studio"


class TaskMatcher:
    """Finds a task's item: by the mark on a task that deepal made, or else by file name."""

    def __init__(self, desk: LabelerContext, tag: str) -> None:
        self.desk, self.tag = desk, tag

    def mark(self, id: int) -> str:
        """Return the text that marks an item's task. It survives an upload as a file name."""
        return f"deepal-{self.tag}-{id}{'-again' * self.asked_again(id)}"

    def asked_again(self, id: int) -> int:
        """Return how often the item was asked for again. Each time gets a new task."""
        return self.desk.run.log.asked_again[id]

    def current(self, tasks: Iterable[StudioTask]) -> list[StudioTask]:
        """Drop the earlier tasks of each item that was asked for again."""

        def counts(task: StudioTask) -> bool:
            again = filter(self.asked_again, self.candidates(task))
            return all(self.mark(id) in str(task.data) for id in again)

        return [*filter(counts, tasks)]

    def candidates(self, task: StudioTask) -> set[int]:
        """Return the ids that the task may show. It is matched only if there is exactly one."""
        cells = [cell for cell in task.data.values() if isinstance(cell, str)]
        for cell in cells:
            if mark := re.search(rf"deepal-{self.tag}-(\d{{1,18}})", cell):
                id = int(mark[1])
                return {id} if id < len(self.desk.source) else set()
        if key := task.data.get("deepal_id"):
            return self._by_key.get(normalize("NFC", str(key)), set())
        for cell in cells:
            if served := re.search(r"/data/local-files/?\?d=(.+)", cell):
                return self._by_path_suffix(normalize("NFC", unquote(served[1])))
            if uploaded := re.search(r"upload/\d+/[0-9a-f]{8}-([^/?]+)", cell):
                return self._by_upload.get(_as_uploaded(unquote(uploaded[1])), set())
        return set()

    def _by_path_suffix(self, path: str) -> set[int]:
        """The path starts at the server's document root, somewhere above our keys."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return {id for ending in endings for id in self._by_key.get(ending, ())}

    @cached_property
    def _by_key(self) -> dict[str, set[int]]:
        """Earlier keys count too, so that a rename cannot move a label to another image."""
        run, found = self.desk.run, defaultdict(set)
        if not run.item_table.count:  # A row number from elsewhere says nothing about these rows.
            return {}
        # Of a huge table, only what was asked for is known by name.
        names = [] if is_huge(run) else [*enumerate(run.item_table.keys)]
        names += [pair for round in range(run.round + 1) for pair in run.asked(round).items()]
        names += [(id, line["key"]) for id, line in run.log.latest.items()]
        for id, key in names:
            found[normalize("NFC", key)].add(id)
        return found

    @cached_property
    def _by_upload(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = defaultdict(set)
        for key, ids in self._by_key.items():
            found[_as_uploaded(key)] |= ids
        return found


def _as_uploaded(key: str) -> str:
    """Return the file name that Label Studio gives to an uploaded file.

    >>> _as_uploaded("cats/my photo (1).png")
    'my_photo_1.png'
    """
    name = normalize("NFC", PurePosixPath(key).name)
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


class TaskAnswers:
    """The `answers` in some tasks, and their `mistakes`. blank: tasks submitted with no class."""

    def __init__(self, tasks: Iterable[StudioTask], matcher: TaskMatcher, classes: Classes) -> None:
        self.matcher, self.key = matcher, matcher.desk.source.key
        self.reader = LabelReader(classes)
        self.answers: list[Answer] = []
        self.mistakes: list[str] = []
        self.blank: dict[int, str] = {}
        by_item = defaultdict(list)
        for task in tasks:
            ids = matcher.candidates(task)
            if len(ids) == 1:
                by_item[min(ids)].append(task)
            elif any(task.choices):
                self._report_unmatched(task, ids)
        for id, its_tasks in by_item.items():
            self._read_item(id, its_tasks)

    def error(self) -> SheetError:
        cure = (
            f"The other {len(self.answers)} answers are saved. Update or delete those annotations "
            "in Label Studio, replace the export if you use one, and run the same command again."
        )
        return SheetError(listed(self.mistakes, cure))

    def _read_item(self, id: int, tasks: list[StudioTask]) -> None:
        """Combine the annotations of one item. One person's class outweighs another's skip."""
        where = f"{' and '.join(map(str, tasks))} ({self.key(id)})"
        annotations = [choices for task in tasks for choices in task.choices if choices]
        multilabel = self.reader.classes.multilabel
        cells = (
            {"|".join(c) for c in annotations}
            if multilabel
            else {one for c in annotations for one in c}
        )
        labels = sorted({self.reader.find(cell) or cell for cell in cells})
        if len({self.reader.classes.present(label) for label in labels}) > 1:
            self.mistakes.append(f"{where}: the answers conflict: {', '.join(labels)}.")
        elif labels and not self.reader.find(labels[0]):
            hint = suggest(labels[0], self.reader.classes.names)
            self.mistakes.append(f'{where}: "{labels[0]}" is not a class. {hint}')
        elif labels or any(task.skipped for task in tasks):
            source = SOURCE + " again" * self.matcher.asked_again(id)
            self.answers.append(Answer(id, labels[0] if labels else None, source=source))
        elif any(task.choices for task in tasks):
            self.blank[id] = where

    def _report_unmatched(self, task: StudioTask, ids: set[int]) -> None:
        name = shorten(str(task.data.get("deepal_id") or task.data.get("image", "its image")), 200)
        keys = " or ".join(self.key(id) for id in sorted(ids)[:MOST_SHOWN])
        problem = f"could be {keys}" if ids else "is not an image of this run"
        self.mistakes.append(f"{task}: {name} {problem}.")
