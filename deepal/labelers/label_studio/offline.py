"""Without a server: write each round's files to import, and read exports."""

import json
from pathlib import Path

from deepal.labelers.label_studio.exports import read_exports
from deepal.labelers.label_studio.form import Form
from deepal.labelers.label_studio.pictures import TaskImages
from deepal.labelers.label_studio.tasks import StudioTask
from deepal.records import Query
from deepal.runtime import atomic

CONFIG, TASKS = "label_studio.xml", "label_studio_tasks.json"


class Offline:
    def __init__(self, pictures: TaskImages, export: Path | None) -> None:
        self.pictures, self.desk, self.export = pictures, pictures.desk, export

    def tasks(self) -> list[StudioTask]:
        return self.pictures.items.in_force(read_exports(self.export)) if self.export else []

    def push(self, query: Query) -> None:
        folder, form = self.desk.run.round_folder(query.round), Form(self.desk.run.class_list)
        atomic.write_text(folder / CONFIG, form.config)
        written = "".join(file.read_text(encoding="utf-8") for file in self._task_files())
        items = self.pictures.items
        ids = [
            id
            for id in query.ids.tolist()
            if not written or (items.asked_again(id) and items.mark(id) not in written)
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
        name = TASKS.replace(".", f"_{len(self._task_files()) + 1}.") if written else TASKS
        atomic.write_text(folder / name, json.dumps(tasks, indent=1) + "\n")

    def _task_files(self) -> list[Path]:
        """The round's. Items that lose their class in the middle of it come in a further one."""
        return sorted(
            self.desk.run.round_folder(self.desk.run.round).glob(TASKS.replace(".", "*."))
        )

    def directions(self) -> str:
        folder = self.desk.run.round_folder(self.desk.run.round)
        files = " and ".join(map(str, self._task_files()))
        back = f"to {self.export}" if self.export else "and add labeler.export=FILE"
        return (
            f"In Label Studio, set the project's labelling config to\n{folder / CONFIG}, "
            f"import {files} once, and label.\nExport as JSON {back}."
        )
