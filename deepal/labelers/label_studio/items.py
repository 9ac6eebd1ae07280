"""Which item of the pool a task shows."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath
from unicodedata import normalize
from urllib.parse import unquote

from deepal.labelers.desk import LabelerContext
from deepal.labelers.existing import is_huge
from deepal.labelers.label_studio.tasks import StudioTask


class TaskMatcher:
    """Our tasks carry a mark with the permanent id. Others' are known by their file names."""

    def __init__(self, desk: LabelerContext, tag: str) -> None:
        self.desk, self.tag = desk, tag

    def mark(self, id: int) -> str:
        """As a file name, it comes through an upload unchanged."""
        return f"deepal-{self.tag}-{id}{'-again' * self.asked_again(id)}"

    def asked_again(self, id: int) -> int:
        """How often. Each time takes a new task."""
        return self.desk.run.log.asked_again[id]

    def in_force(self, tasks: Iterable[StudioTask]) -> list[StudioTask]:
        """Without the earlier tasks of an item that is asked for again."""

        def counts(task: StudioTask) -> bool:
            again = filter(self.asked_again, self.candidates(task))
            return all(self.mark(id) in str(task.data) for id in again)

        return [*filter(counts, tasks)]

    def candidates(self, task: StudioTask) -> set[int]:
        """The ids that the task may show. Only if there is exactly one is it known."""
        cells = [cell for cell in task.data.values() if isinstance(cell, str)]
        for cell in cells:
            if mark := re.search(rf"deepal-{self.tag}-(\d{{1,18}})", cell):
                id = int(mark[1])
                return {id} if id < len(self.desk.source) else set()
        if key := task.data.get("deepal_id"):
            return self._by_key.get(normalize("NFC", str(key)), set())
        for cell in cells:
            if served := re.search(r"/data/local-files/?\?d=(.+)", cell):
                return self._by_ending(normalize("NFC", unquote(served[1])))
            if uploaded := re.search(r"upload/\d+/[0-9a-f]{8}-([^/?]+)", cell):
                return self._by_upload.get(_as_uploaded(unquote(uploaded[1])), set())
        return set()

    def _by_ending(self, path: str) -> set[int]:
        """The path starts at the server's document root, somewhere above our keys."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return {id for ending in endings for id in self._by_key.get(ending, ())}

    @cached_property
    def _by_key(self) -> dict[str, set[int]]:
        """Earlier names count too, lest a rename hand a task's label to another image."""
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
    """What an upload leaves of a path.

    >>> _as_uploaded("cats/my photo (1).png")
    'my_photo_1.png'
    """
    name = normalize("NFC", PurePosixPath(key).name)
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
