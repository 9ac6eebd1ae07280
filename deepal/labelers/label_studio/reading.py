"""From tasks to answers. What is in doubt is named, never guessed."""

from collections import defaultdict
from collections.abc import Iterable
from textwrap import shorten

from deepal.errors import MOST_SHOWN, SheetError, listed, suggest
from deepal.labelers.cells import LabelReader
from deepal.labelers.label_studio.items import TaskMatcher
from deepal.labelers.label_studio.tasks import StudioTask
from deepal.records import Answer
from deepal.store.classes import Classes

SOURCE = "label_studio"


class Reading:
    """The `answers` in some tasks, and their `mistakes`. blank: tasks submitted with no class."""

    def __init__(self, tasks: Iterable[StudioTask], items: TaskMatcher, classes: Classes) -> None:
        self.items, self.key = items, items.desk.source.key
        self.names = LabelReader(classes)
        self.answers: list[Answer] = []
        self.mistakes: list[str] = []
        self.blank: dict[int, str] = {}
        by_item = defaultdict(list)
        for task in tasks:
            ids = items.candidates(task)
            if len(ids) == 1:
                by_item[min(ids)].append(task)
            elif any(task.choices):
                self._unmatched(task, ids)
        for id, its_tasks in by_item.items():
            self._conclude(id, its_tasks)

    def error(self) -> SheetError:
        cure = (
            f"The other {len(self.answers)} answers are saved. Update or delete those annotations "
            "in Label Studio, replace the export if you use one, and run the same command again."
        )
        return SheetError(listed(self.mistakes, cure))

    def _conclude(self, id: int, tasks: list[StudioTask]) -> None:
        """One person's class outweighs another's skip."""
        where = f"{' and '.join(map(str, tasks))} ({self.key(id)})"
        said = [choices for task in tasks for choices in task.choices if choices]
        several = self.names.classes.multilabel
        cells = {"|".join(c) for c in said} if several else {one for c in said for one in c}
        labels = sorted({self.names.find(cell) or cell for cell in cells})
        if len({self.names.classes.present(label) for label in labels}) > 1:
            self.mistakes.append(f"{where}: the answers conflict: {', '.join(labels)}.")
        elif labels and not self.names.find(labels[0]):
            hint = suggest(labels[0], self.names.classes.names)
            self.mistakes.append(f'{where}: "{labels[0]}" is not a class. {hint}')
        elif labels or any(task.skipped for task in tasks):
            source = SOURCE + " again" * self.items.asked_again(id)
            self.answers.append(Answer(id, labels[0] if labels else None, source=source))
        elif any(task.choices for task in tasks):
            self.blank[id] = where

    def _unmatched(self, task: StudioTask, ids: set[int]) -> None:
        name = shorten(str(task.data.get("deepal_id") or task.data.get("image", "its image")), 200)
        keys = " or ".join(self.key(id) for id in sorted(ids)[:MOST_SHOWN])
        verdict = f"could be {keys}" if ids else "is not an image of this run"
        self.mistakes.append(f"{task}: {name} {verdict}.")
