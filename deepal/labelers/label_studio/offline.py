"""Without a server: write each round's files to import, and read exports."""

import json
from pathlib import Path

from deepal.labelers.label_studio.exports import read_exports
from deepal.labelers.label_studio.form import Form
from deepal.labelers.label_studio.pictures import Pictures
from deepal.labelers.label_studio.tasks import Task
from deepal.records import Query
from deepal.runtime import atomic

CONFIG, TASKS = "label_studio.xml", "label_studio_tasks.json"


class Offline:
    def __init__(self, pictures: Pictures, export: Path | None) -> None:
        self.pictures, self.desk, self.export = pictures, pictures.desk, export

    def tasks(self) -> list[Task]:
        return self.pictures.items.in_force(read_exports(self.export)) if self.export else []

    def push(self, query: Query) -> None:
        folder, form = self.desk.run.round_folder(query.round), Form(self.desk.run.class_list)
        atomic.write_text(folder / CONFIG, form.config)
        if (folder / TASKS).exists():
            return
        guesses = self.desk.guesses(query.ids.tolist())
        tasks = [
            {
                "data": self.pictures.data(id, form.field),
                "predictions": [form.prediction(*guesses[id])] if id in guesses else [],
            }
            for id in query.ids.tolist()
        ]
        atomic.write_text(folder / TASKS, json.dumps(tasks, indent=1) + "\n")

    def directions(self) -> str:
        folder = self.desk.run.round_folder(self.desk.run.round)
        back = f"to {self.export}" if self.export else "and add labeler.export=FILE"
        return (
            f"In Label Studio, set the project's labelling config to\n{folder / CONFIG}, "
            f"import {folder / TASKS} once, and label.\nExport as JSON {back}."
        )
