"""Using a run's model from Python: to predict, to be measured, and to be shipped."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from deepal.api.run import Result, folder_of, objects_of
from deepal.config import checks
from deepal.data import Data, storage
from deepal.deploy import export as exporting
from deepal.deploy.inputs import items_at
from deepal.deploy.labelled import LabelledSets
from deepal.deploy.predict import predictions
from deepal.deploy.trained import Trained, load_trained
from deepal.labelers.base import NullLabeler
from deepal.runtime import paths
from deepal.runtime.devices import choose_device
from deepal.store import RunFolder
from deepal.store.tables import has_header, require_replaceable, write_csv
from deepal.wiring.reopen import builder_of, retrain_if_outdated, saved_data

HEADER = ("key", "label", "confidence")

Place = str | PathLike[str]


@dataclass(frozen=True)
class Evaluation:
    """figures: `items`, `accuracy` with its `low` and `high`, and the others of metrics.csv.

    classes: the rows of classes.csv. out: the folder that was written.
    """

    figures: dict[str, float]
    classes: list[dict[str, Any]]
    out: Path
    summary: str


def predict(
    run: Place | Result,
    path: Place,
    *,
    out: Place | None = None,
    probabilities: bool = False,
    device: str | torch.device = "auto",
    trust: bool = False,
) -> list[tuple[Any, ...]] | int:
    """(key, label, confidence) for each item at `path`. With `out`, only their count.

    run: the run folder, or what `deepal.run` returned. path: as on the command line.
    out: a CSV file, to which the rows are written as they come.
    probabilities: each row goes on with one for each class, in the order of the run's classes.
    trust: also call the plug-ins that the run folder names.
    """
    chosen, file = choose_device(str(device)), None if out is None else paths.local(out)
    if file:
        require_replaceable(file.parent, [file.name], lambda file: has_header(file, HEADER))
    trained = _model_of(run, trust)
    items = items_at(storage.absolute(path), trained, RunFolder(folder_of(run)))
    rows = predictions(trained, items, chosen, probabilities)
    if file is None:
        return [(key, label, *map(float, numbers)) for key, label, *numbers in rows]
    file.parent.mkdir(parents=True, exist_ok=True)
    further = [f"p({name})" for name in trained.classes] if probabilities else []
    return write_csv(file, [*HEADER, *further], rows)


def evaluate(
    run: Place | Result,
    path: Place | None = None,
    *,
    audit: bool = False,
    out: Place | None = None,
    device: str | torch.device = "auto",
    trust: bool = False,
) -> Evaluation:
    """Measure the model on items that it was not trained on, in evaluation.html and CSV files.

    run: the run folder, or what `deepal.run` returned.
    path: a labelled folder, table, shards or arrays. Without it, the test set, or else the audit.
    audit: the audit, even beside a test set. out: the folder to write, in place of RUN/evaluation.
    trust: also call the plug-ins that the run folder names.
    """
    from deepal.deploy.evaluate import write_evaluation  # Its plots are slow to import.

    chosen, trained = choose_device(str(device)), _model_of(run, trust)
    folder = RunFolder(folder_of(run))

    def data() -> Data:
        if folder.config.data.import_path is None and objects_of(run).get("data"):
            return builder_of(folder.root, NullLabeler(), objects_of(run)).loader.data
        return saved_data(folder)

    given = None if path is None else storage.absolute(path)
    sets = LabelledSets(folder, trained, data)
    labelled = sets.choose(given, audit)
    into = folder.root / "evaluation" if out is None else paths.local(out)
    found = write_evaluation(sets, labelled, chosen, into)
    summary = "\n".join([f"On {labelled.name}: {found.headline}", *labelled.remarks])
    return Evaluation(found.figures, [*map(asdict, found.classes)], into, summary)


def export(run: Place | Result, *, out: Place, format: str = "pt2", trust: bool = False) -> Path:
    """Save the model so that it works without deepal. Returns the path of its file.

    run: the run folder, or what `deepal.run` returned. out: the folder to write.
    format: "pt2" for `torch.export`, or "onnx".
    trust: also call the plug-ins that the run folder names.
    """
    checks.choice("format", format, exporting.FORMATS)
    trained = _model_of(run, trust)
    return exporting.export(RunFolder(folder_of(run)), trained, paths.local(out), format)


def _model_of(run: Place | Result, trust: bool) -> Trained:
    retrain_if_outdated(root := folder_of(run, trust), objects_of(run))
    return load_trained(root, run.model if isinstance(run, Result) else None)
