"""The two ways to exchange tasks with Label Studio: through its API, or through files."""

import json
import logging
from pathlib import Path
from typing import Any

from deepal.errors import UserError
from deepal.labelers.label_studio.client import Client
from deepal.labelers.label_studio.form import MODEL_VERSION, Form, TaskImages
from deepal.labelers.label_studio.tasks import StudioTask, read_exports
from deepal.records import Query
from deepal.runtime import atomic

log = logging.getLogger(__name__)


CONFIG_FILE, TASKS_FILE = "label_studio.xml", "label_studio_tasks.json"


class Online:
    """Keeps the run's project on a server in step with its queries.

    What was pushed is always read back from the server, so a crash cannot cause a duplicate.
    project: the project's number, or None until the run's own is found or created.
    """

    def __init__(self, client: Client, pictures: TaskImages, project: int | None) -> None:
        self.client, self.pictures = client, pictures
        self.matcher, self.desk = pictures.matcher, pictures.desk
        self.project = project or self._find_project()
        self.unmatched = 0

    def tasks(self) -> list[StudioTask]:
        """Return the tasks that show an item of the pool. A shared project may hold others."""
        if self.project is None:
            return []
        params = {"project": self.project, "fields": "all"}
        records = self.client.pages("/api/tasks/", "tasks", "total", **params)
        tasks = [StudioTask.from_json(f"Project {self.project}", record) for record in records]
        ours = [task for task in tasks if len(self.matcher.candidates(task)) == 1]
        if (unmatched := len(tasks) - len(ours)) > self.unmatched:
            log.warning("%d tasks match no single image of this run, and are not read.", unmatched)
            self.unmatched = unmatched
        return self.matcher.current(ours)

    def push(self, query: Query) -> None:
        self.project = self.project or self._create_project()
        path, ids = f"/api/projects/{self.project}/", query.ids.tolist()
        settings = self.client.call("GET", path)
        form = Form(self.desk.run.class_list, settings["label_config"])
        if form.changed:
            self.client.call("PATCH", path, json={"label_config": form.config})
        if link := next(filter(None, map(self.pictures.link, ids)), None):
            self._serve(link)

        existing = {min(self.matcher.candidates(task)): task for task in self.tasks()}
        guesses, measuring = self.desk.guesses(ids), self.desk.run.measuring
        for id in ids:
            task = existing.get(id) or self._create_task(id, form)
            self._follow_rename(task, id, form)
            shown = [p["id"] for p in task.predictions if p["model_version"] == MODEL_VERSION]
            if id in guesses and not shown:
                prediction = form.prediction(*guesses[id]) | {"task": int(task.id)}
                self.client.call("POST", "/api/predictions/", json=prediction)
            if id in measuring:  # An earlier guess would bias the answer.
                for stale in shown:
                    self.client.call("DELETE", f"/api/predictions/{stale}/")
        # This preselects our guesses, and is refused until the project holds one.
        if guesses and not settings["model_version"]:
            self.client.call("PATCH", path, json={"model_version": MODEL_VERSION})

    def directions(self) -> str:
        return f"Label them at {self.client.url}/projects/{self.project}/data"

    def _find_project(self) -> int | None:
        """Look for the run's tag. Both title and description hold it, so one may be edited."""
        for project in self.client.pages("/api/projects/", "results", "count"):
            if self.matcher.tag in f"{project['title']} {project['description']}":
                return project["id"]
        return None

    def _create_project(self) -> int:
        run, tag = self.desk.run, self.matcher.tag
        settings = {
            "title": f"{run.root.absolute().name[:30]} (deepal {tag})",  # The limit is 50.
            "description": f"deepal finds this project by its tag, {tag}.",
            "label_config": Form(run.class_list).config,
        }
        return self.client.call("POST", "/api/projects/", json=settings)["id"]

    def _serve(self, link: str) -> None:
        """Register the pool's folder as a storage, without syncing, which would import it all."""
        path, storage = "/api/storages/localfiles/", {"project": self.project}
        known = self.client.call("GET", path, params=storage)
        if str(self.pictures.folder) not in {other["path"] for other in known}:
            self.client.call("POST", path, json=storage | {"path": str(self.pictures.folder)})
        if not (response := self.client.send("GET", link)).is_success:
            raise UserError(
                f"Label Studio does not serve {link} ({response.status_code}). Start it with\n"
                f"LOCAL_FILES_SERVING_ENABLED=true LOCAL_FILES_DOCUMENT_ROOT={self.pictures.root}\n"
                "or drop labeler.document_root to upload copies."
            )

    def _create_task(self, id: int, form: Form) -> StudioTask:
        """Create one task per request, since the server keeps only one of several uploads."""
        body: dict[str, Any] = (
            {"json": [{"data": self.pictures.data(id, form.field)}]}
            if self.pictures.link(id)
            else {"files": {"file": self.pictures.copy(id)}}
        )
        path = f"/api/projects/{self.project}/import?return_task_ids=true"
        if "task_ids" not in (reply := self.client.call("POST", path, **body)):
            raise UserError(
                f"Label Studio at {self.client.url} imports in the background, as editions other "
                "than Community do.\nDrop labeler.url, and work through files with labeler.export."
            )
        (number,) = reply["task_ids"]
        return StudioTask(f"Project {self.project}", str(number), data={}, updated="")

    def _follow_rename(self, task: StudioTask, id: int, form: Form) -> None:
        link = self.pictures.link(id)
        if link and "deepal_mark" in task.data and task.data.get(form.field) != link:
            data = task.data | self.pictures.data(id, form.field)
            self.client.call("PATCH", f"/api/tasks/{task.id}/", json={"data": data})


class Offline:
    """Writes each round's files for a person to import, and reads the exports."""

    def __init__(self, pictures: TaskImages, export: Path | None) -> None:
        self.pictures, self.desk, self.export = pictures, pictures.desk, export

    def tasks(self) -> list[StudioTask]:
        return self.pictures.matcher.current(read_exports(self.export)) if self.export else []

    def push(self, query: Query) -> None:
        folder, form = self.desk.run.round_folder(query.round), Form(self.desk.run.class_list)
        atomic.write_text(folder / CONFIG_FILE, form.config)
        written = "".join(file.read_text(encoding="utf-8") for file in self._task_files())
        matcher = self.pictures.matcher
        ids = [
            id
            for id in query.ids.tolist()
            if not written or (matcher.asked_again(id) and matcher.mark(id) not in written)
        ]
        if not ids:
            return
        guesses = self.desk.guesses(ids)
        tasks = [
            {
                "data": self.pictures.data(id, form.field),
                "predictions": [form.prediction(*guesses[id])] if id in guesses else [],
            }
            for id in ids
        ]
        name = (
            TASKS_FILE.replace(".", f"_{len(self._task_files()) + 1}.") if written else TASKS_FILE
        )
        atomic.write_text(folder / name, json.dumps(tasks, indent=1) + "\n")

    def _task_files(self) -> list[Path]:
        """Return this round's task files. Items that are asked for again get a further one."""
        folder = self.desk.run.round_folder(self.desk.run.round)
        return sorted(folder.glob(TASKS_FILE.replace(".", "*.")))

    def directions(self) -> str:
        folder = self.desk.run.round_folder(self.desk.run.round)
        files = " and ".join(map(str, self._task_files()))
        back = f"to {self.export}" if self.export else "and add labeler.export=FILE"
        return (
            f"In Label Studio, set the project's labelling config to\n{folder / CONFIG_FILE}, "
            f"import {files} once, and label.\nExport as JSON {back}."
        )
