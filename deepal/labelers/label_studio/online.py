"""With a server: keep the run's project in step with its queries.

What was pushed is read back from the server, never remembered, so no crash can cause a duplicate.
"""

import logging
from typing import Any

from deepal.errors import UserError
from deepal.labelers.label_studio.client import Client
from deepal.labelers.label_studio.form import MODEL_VERSION, Form
from deepal.labelers.label_studio.items import TaskMatcher
from deepal.labelers.label_studio.pictures import TaskImages
from deepal.labelers.label_studio.tasks import StudioTask
from deepal.records import Query

log = logging.getLogger(__name__)


class Online:
    """project: its number. None until the run's own is found or made."""

    def __init__(
        self, client: Client, items: TaskMatcher, pictures: TaskImages, project: int | None
    ) -> None:
        self.client, self.items, self.pictures, self.desk = client, items, pictures, items.desk
        self.project = project or self._find_project()
        self.strangers = 0

    def tasks(self) -> list[StudioTask]:
        """Those about the pool. A project that is shared may hold any others."""
        if self.project is None:
            return []
        records = self.client.pages(
            "/api/tasks/", "tasks", "total", project=self.project, fields="all"
        )
        tasks = [StudioTask.from_json(f"Project {self.project}", record) for record in records]
        ours = [task for task in tasks if len(self.items.candidates(task)) == 1]
        if (strangers := len(tasks) - len(ours)) > self.strangers:
            log.warning("%d tasks match no single image of this run, and are not read.", strangers)
            self.strangers = strangers
        return self.items.in_force(ours)

    def push(self, query: Query) -> None:
        self.project = self.project or self._create_project()
        path, ids = f"/api/projects/{self.project}/", query.ids.tolist()
        settings = self.client.call("GET", path)
        form = Form(self.desk.run.class_list, settings["label_config"])
        if form.changed:
            self.client.call("PATCH", path, json={"label_config": form.config})
        if link := next(filter(None, map(self.pictures.link, ids)), None):
            self._serve(link)

        there = {min(self.items.candidates(task)): task for task in self.tasks()}
        guesses, blind = self.desk.guesses(ids), self.desk.run.measuring
        for id in ids:
            task = there.get(id) or self._create_task(id, form)
            self._follow_rename(task, id, form)
            shown = [p["id"] for p in task.predictions if p["model_version"] == MODEL_VERSION]
            if id in guesses and not shown:
                prediction = form.prediction(*guesses[id]) | {"task": int(task.id)}
                self.client.call("POST", "/api/predictions/", json=prediction)
            if id in blind:  # An earlier guess would sway it.
                for stale in shown:
                    self.client.call("DELETE", f"/api/predictions/{stale}/")
        # This preselects our guesses, and is refused until the project holds one.
        if guesses and not settings["model_version"]:
            self.client.call("PATCH", path, json={"model_version": MODEL_VERSION})

    def directions(self) -> str:
        return f"Label them at {self.client.url}/projects/{self.project}/data"

    def _find_project(self) -> int | None:
        """By the tag, which is in two places so that either can be edited."""
        for project in self.client.pages("/api/projects/", "results", "count"):
            if self.items.tag in f"{project['title']} {project['description']}":
                return project["id"]
        return None

    def _create_project(self) -> int:
        run, tag = self.desk.run, self.items.tag
        settings = {
            "title": f"{run.root.absolute().name[:30]} (deepal {tag})",  # The limit is 50.
            "description": f"deepal finds this project by its tag, {tag}.",
            "label_config": Form(run.class_list).config,
        }
        return self.client.call("POST", "/api/projects/", json=settings)["id"]

    def _serve(self, link: str) -> None:
        """A file is served only under a storage. Syncing that would import the whole pool."""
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
        """One a request: of several uploaded files, all but one would be dropped in silence."""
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
