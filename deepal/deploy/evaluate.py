"""Measuring a trained model on labelled items, as one page and as CSV files."""

import io
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import torch

from deepal.data.viewer import Viewer
from deepal.deploy.labelled import Labelled
from deepal.deploy.predict import chances_of
from deepal.deploy.trained import Trained
from deepal.errors import UserError
from deepal.evaluation.by_class import Bin, ClassFigures, Measured
from deepal.inference.task import task_for
from deepal.reporting.evaluation import evaluation_page
from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.tables import has_header, require_replaceable, write_csv

MOST_PICTURES, SIDE = 48, 192

HEADERS = {
    "classes.csv": ["class", *(field.name for field in fields(ClassFigures)[1:])],
    "confusion.csv": ["label", "prediction", "items"],
    "calibration.csv": [field.name for field in fields(Bin)],
    "mistakes.csv": ["key", "label", "prediction", "confidence"],
}


def write_evaluation(
    run: RunFolder, trained: Trained, labelled: Labelled, device: torch.device, out: Path
) -> Measured:
    require_replaceable(out, HEADERS, lambda file: has_header(file, HEADERS[file.name]))
    source, task = labelled.source, task_for(trained.multilabel)
    parts = [
        (ids, *(part.numpy() for part in task.decide(chances)))
        for ids, chances in chances_of(trained, source, device)
    ]
    ids, guess, confidence = map(np.concatenate, zip(*parts, strict=True))
    if not len(ids):
        raise UserError(f"All the images of {labelled.name} are damaged. Mend them.")
    if damaged := len(source) - len(ids):
        labelled.remarks.append(f"Not counted: {damaged:,} damaged images.")
    # Classes that were added since come last. The model never predicts them.
    names = [*dict.fromkeys([*trained.classes, *run.classes])]
    if trained.multilabel:
        lacking = (0, 0), (0, len(names) - len(trained.classes))
        guess, confidence = np.pad(guess, lacking), np.pad(confidence, lacking, constant_values=1)
    truth = task.encode([labelled.labels[id] for id in ids.tolist()], names)
    found = Measured(task, names, guess, confidence, truth)

    mistakes = [(source.key(int(ids[row])), *rest) for row, *rest in found.mistakes]
    tables = {
        "classes.csv": map(astuple, found.classes),
        "confusion.csv": ((*pair, count) for pair, count in found.confusion.most_common()),
        "calibration.csv": map(astuple, found.calibration),
        "mistakes.csv": iter(mistakes),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        write_csv(out / name, HEADERS[name], rows)
    viewer = Viewer(source, run.config.data.range)
    pictures = [_jpeg(viewer, int(ids[row])) for row, *_ in found.mistakes[:MOST_PICTURES]]
    title = f"{run.root.resolve().name} on {labelled.name}"
    page = evaluation_page(title, found, labelled.remarks, [*zip(mistakes, pictures, strict=False)])
    atomic.write_text(out / "evaluation.html", page)
    return found


def _jpeg(viewer: Viewer, id: int) -> bytes | None:
    if (picture := viewer.picture(id, SIDE)) is None:
        return None
    picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()
