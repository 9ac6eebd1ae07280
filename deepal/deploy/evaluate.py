"""Measuring a trained model on labelled items, as one page and as CSV files."""

import io
from contextlib import ExitStack, suppress
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from deepal.data import Source
from deepal.data.viewer import Viewer
from deepal.deploy.explanation import heat_map, nearest_labelled
from deepal.deploy.labelled import Labelled, LabelledSets
from deepal.deploy.predict import chances_of, features_of
from deepal.errors import UserError
from deepal.evaluation.by_class import Bin, ClassFigures, GroupFigures, Kept, Measured
from deepal.features import Features
from deepal.inference.task import task_for
from deepal.models import Classifier, Network
from deepal.records import Ids
from deepal.reporting.evaluation import Pictures, evaluation_page
from deepal.runtime import atomic
from deepal.store.tables import has_header, require_replaceable, write_csv

MOST_PICTURES, SIDE = 48, 192

HEADERS = {
    "classes.csv": ["class", *(field.name for field in fields(ClassFigures)[1:])],
    "confusion.csv": ["label", "prediction", "items"],
    "calibration.csv": [field.name for field in fields(Bin)],
    "thresholds.csv": [field.name for field in fields(Kept)],
    "groups.csv": [field.name for field in fields(GroupFigures)],
    "mistakes.csv": ["key", "label", "prediction", "confidence"],
}


def write_evaluation(
    sets: LabelledSets, labelled: Labelled, device: torch.device, out: Path
) -> Measured:
    run, trained = sets.run, sets.trained
    require_replaceable(out, HEADERS, lambda file: has_header(file, HEADERS[file.name]))
    source, task = labelled.source, task_for(trained.multilabel)
    parts = [
        (ids, *(part.numpy() for part in chances.decided(task)))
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
    found = Measured(
        task, names, guess, confidence, truth, labelled.groups and labelled.groups.take(ids)
    )

    mistakes = [(source.key(int(ids[row])), *rest) for row, *rest in found.mistakes]
    tables = {
        "classes.csv": map(astuple, found.classes),
        "confusion.csv": ((*pair, count) for pair, count in found.confusion.most_common()),
        "calibration.csv": map(astuple, found.calibration),
        "thresholds.csv": map(astuple, found.thresholds),
        "mistakes.csv": iter(mistakes),
    }
    out.mkdir(parents=True, exist_ok=True)
    (out / "groups.csv").unlink(missing_ok=True)
    tables |= {"groups.csv": map(astuple, found.by_group)} if found.groups else {}
    for name, rows in tables.items():
        write_csv(out / name, HEADERS[name], rows)
    worst = ids[[row for row, *_ in found.mistakes[:MOST_PICTURES]]]
    pictures = _pictures(sets, source, worst, device) if len(worst) else []
    title = f"{run.root.resolve().name} on {labelled.name}"
    page = evaluation_page(title, found, labelled.remarks, [*zip(mistakes, pictures, strict=False)])
    atomic.write_text(out / "evaluation.html", page)
    return found


def _pictures(sets: LabelledSets, source: Source, ids: Ids, device: torch.device) -> list[Pictures]:
    viewer, frozen = Viewer(source, sets.run.config.data.range), sets.trained.frozen
    shown = [Pictures(_jpeg(viewer.picture(id, SIDE))) for id in ids.tolist()]
    if frozen is None:
        return shown
    assert isinstance(frozen.head, Classifier)
    for row, pictures in enumerate(shown if frozen.record.layer_names else ()):
        pictures.heat = _jpeg(heat_map(frozen.published, frozen.head, source.fetch(ids[[row]])))
    labels = sets.run.labels_for("train")
    labelled = np.array([id for id in labels if id < sets.run.items], np.int64)
    with suppress(UserError), ExitStack() as held:  # The run's own images may be elsewhere.
        if len(labelled):
            pool = sets.pool().take(labelled)
            known = features_of(pool, frozen, device, held)
            sought = Features(source, known.encoder, known.folder.parent.parent).fetch(ids)
            head = Network(frozen.head, sought[:1])
            nearest = nearest_labelled(head, sought, known, np.arange(len(labelled)))
            viewer = Viewer(pool, sets.run.config.data.range)
            for pictures, rows in zip(shown, nearest.tolist(), strict=True):
                small = (_jpeg(viewer.picture(row, SIDE // 2)) for row in rows)
                pictures.nearest = [
                    *zip((labels[labelled[row]] for row in rows), small, strict=True)
                ]
    return shown


def _jpeg(picture: Image.Image | None) -> bytes | None:
    if picture is None:
        return None
    picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()
