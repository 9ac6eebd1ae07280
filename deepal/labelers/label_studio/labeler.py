"""The labeler: its settings, and what is the same online and offline."""

import json
import logging
import secrets
from collections.abc import Iterator
from pathlib import Path
from time import sleep

from deepal.config import checks
from deepal.errors import UserError
from deepal.labelers.base import Labeler, LabelerContext
from deepal.labelers.label_studio.answers import SOURCE, TaskAnswers, TaskMatcher
from deepal.labelers.label_studio.channels import Offline, Online
from deepal.labelers.label_studio.client import Client
from deepal.labelers.label_studio.form import TaskImages
from deepal.records import Answer, Query
from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.reading import read_json
from deepal.store.schemas import Tag

log = logging.getLogger(__name__)

POLL_S = 5.0


class LabelStudio(Labeler):
    """Every task is read at each poll, so updating an annotation there corrects its label.

    url: the server, or None to work through files. project: the number of an existing one.
    document_root: the server's LOCAL_FILES_DOCUMENT_ROOT, if it is to serve the images in place.
    export: an exported file, or a folder of them. wait: poll until each query is answered.
    """

    def __init__(
        self,
        url: str | None = None,
        project: int | None = None,
        document_root: str | Path | None = None,
        export: str | Path | None = None,
        wait: bool = False,
    ) -> None:
        checks.whole("labeler.project", project, optional=True)
        checks.flag("labeler.wait", wait)
        if url is None and project is not None:
            raise UserError("labeler.project names a project on a server. Set labeler.url too.")
        if url is not None and export is not None:
            raise UserError("labeler.export is for work without a server. Drop it or labeler.url.")
        if wait and url is None and export is None:
            raise UserError("labeler.wait has nothing to watch. Set labeler.url or labeler.export.")
        self.project, self.wait = project, wait
        self.document_root = _existing_path("labeler.document_root", document_root)
        self.export = _existing_path("labeler.export", export)
        self.client = None if url is None else Client(str(url))
        self.awaited: set[int] = set()
        self.blank: dict[int, str] = {}

    def attach(self, desk: LabelerContext) -> None:
        super().attach(desk)
        self.matcher = TaskMatcher(desk, _tag(desk.run))
        pictures = TaskImages(self.matcher, self.document_root)
        if self.client:
            self.channel: Online | Offline = Online(self.client, pictures, self.project)
        else:
            self.channel = Offline(pictures, self.export)

    def submit(self, query: Query) -> None:
        self.channel.push(query)
        self.awaited = set(query.ids.tolist())
        if self.wait:
            log.info("%s\nWaiting for %d answers.", self.channel.directions(), len(query))

    def poll(self) -> Iterator[Answer]:
        while True:
            reading = TaskAnswers(self.channel.tasks(), self.matcher, self.desk.run.class_list)
            yield from reading.answers
            if reading.mistakes:
                raise reading.error()
            self.awaited -= {answer.id for answer in reading.answers}
            self._warn_of_blanks(reading)
            if not (self.wait and self.awaited):
                return
            sleep(POLL_S)

    def instructions(self) -> str:
        return (
            f"{len(self.awaited)} items need a label. {self.channel.directions()}\n"
            "Then run the same command again. To go on without the rest, add loop.proceed=true."
        )

    def _warn_of_blanks(self, reading: TaskAnswers) -> None:
        """Label Studio counts a task without a class as done, so nobody would see it again."""
        for id in sorted(self.awaited & reading.blank.keys() - self.blank.keys()):
            log.warning(
                "%s was submitted with no class. Open it and choose one.", reading.blank[id]
            )
        self.blank = {id: task for id, task in reading.blank.items() if id in self.awaited}


def _existing_path(name: str, value: object) -> Path | None:
    if value is None:
        return None
    path = Path(str(value)).expanduser().absolute()
    if not path.exists():
        raise UserError(f"{name} is {path}, which does not exist. Correct the path.")
    return path


def _tag(run: RunFolder) -> str:
    """Return the random tag that marks this run's project and tasks. It is the only state.

    It is on disk before the first request, so whatever a crash leaves on a server is found again.
    """
    path = run.root / "label_studio.json"
    if not path.exists() and not run.log.said_by(SOURCE):
        atomic.write_text(path, json.dumps({"tag": secrets.token_hex(4)}) + "\n")
    return read_json(path, Tag)["tag"]
