"""A pool's features, written once as arrays that `data=arrays` reads."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from deepal import __version__
from deepal.build.from_python import as_data
from deepal.build.model_setup import set_up_model, usual_encoder
from deepal.build.reading import tell_of
from deepal.build.run_data import embed_all
from deepal.config.run_config import DataConfig, RunConfig
from deepal.config.secrets import without_secrets
from deepal.data import Data, Source
from deepal.data.arrays import NAMES
from deepal.data.cache import cache_folder
from deepal.data.configured import load_configured
from deepal.data.embedded import KEYS, NOTE, read_note
from deepal.data.source import NoClasses, digest
from deepal.data.transfer import COPY_BYTES
from deepal.errors import UserError
from deepal.inference.embedding import Features
from deepal.records import Ids
from deepal.runtime import atomic
from deepal.runtime.devices import choose_device, determinism
from deepal.store.tables import write_csv

log = logging.getLogger(__name__)

FILES = (*(f"{name}.npy" for name in NAMES), *KEYS.values(), "labels.csv")
# Features need no classes. No folder can have these names.
NO_CLASSES = ["/0", "/1"]


def write_features(config: RunConfig, given: Any = None) -> Path:
    """given: data from Python, in place of the config's."""
    out, device = _destination(config), choose_device(config.device)
    config, data = config.settled("model", usual_encoder(config.model)), _load(config.data, given)
    frozen = config.model.model_copy(update={"frozen": True})
    with determinism(config.deterministic):
        setup = set_up_model(config.model_copy(update={"model": frozen}), data, device)
        config, encoder, cache = setup.config, setup.encoder, cache_folder(config.cache)
        assert encoder
        tell_of(data, setup)
        embed_all(data := data.through(lambda x: Features(setup.decoded(x), encoder, cache)))
    note = {
        "deepal": __version__,
        "encoder": config.choices.model,
        "model": without_secrets(config.model.plain()),
        "pretrained_digest": config.pretrained_digest,
        "size": config.data.size,
        "fit": config.data.fit,
        "range": config.data.range,
        "precision": config.embedding,
        "classes": None if data.classes == NO_CLASSES else list(data.classes),
    }
    _write(out, data, note)
    return out


def _write(out: Path, data: Data, note: dict[str, Any]) -> None:
    """The note comes first and last, so that a half-written folder is known for one."""
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        _require_only_ours(out)
        atomic.clear_scraps(out)
        atomic.write_text(out / NOTE, json.dumps(note | {"complete": False}))
        for name in FILES:
            (out / name).unlink(missing_ok=True)
        _write_split(out, "train", data.train, data.truth)
        _write_split(out, "test", data.test, data.test_truth)
        if data.initial_labels:
            sound = data.initial_labels.keys() - data.train.unreadable(
                np.array(list(data.initial_labels))
            )
            rows = ((data.train.key(id), data.initial_labels[id]) for id in sorted(sound))
            write_csv(out / "labels.csv", ("key", "label"), rows)
        note = note | {"complete": True, "labels": _label_digests(out)}
        atomic.write_text(out / NOTE, json.dumps(note, indent=2) + "\n")


def _require_only_ours(out: Path) -> None:
    """An earlier output is replaced, but not labels that someone has added to it or edited."""
    if (note := read_note(out)) is None:
        foreign = [name for name in (*FILES, NOTE) if (out / name).exists()]
    else:
        written, found = note.get("labels") or {}, _label_digests(out).items()
        foreign = [name for name, now in found if note.get("complete") and written.get(name) != now]
    if foreign or out.is_file():
        raise UserError(
            f"{out.joinpath(*foreign[:1])} is not as deepal embed wrote it, and would be "
            "overwritten. Set out to a new folder."
        )


def _label_digests(out: Path) -> dict[str, str]:
    files = (out / name for name in ("y_train.npy", "y_test.npy", "labels.csv"))
    return {file.name: digest(file.read_bytes()) for file in files if file.exists()}


def _destination(config: RunConfig) -> Path:
    if config.out is None:
        raise UserError("deepal embed needs out: the folder to write the features to.")
    if config.devices != 1:
        raise UserError(
            "deepal embed runs in one process. Leave devices out, and start the same command "
            "once for each GPU, with device=cuda:N. They share the work."
        )
    out = Path(config.out).expanduser()
    _require_only_ours(out)
    if config.data.labels is not None:
        log.info("The features keep their keys, so give data.labels to the run that uses them.")
    return out


def _load(settings: DataConfig, given: Any) -> Data:
    def load(classes: list[str] | None) -> Data:
        if given is None:
            return load_configured(settings.model_copy(update={"classes": classes}))
        return as_data(given, None, classes)

    try:
        return load(settings.classes)
    except NoClasses:
        return load(NO_CLASSES)


def _write_split(out: Path, split: str, features: Source | None, labels: Ids | None) -> None:
    """Damaged files are named, and left out."""
    if not isinstance(features, Features):
        return
    ids = np.delete(np.arange(len(features)), features.unreadable(features.blank()))
    width, step = features.encoder.width, max(1, COPY_BYTES // features.item_bytes)
    with atomic.replacing(out / f"x_{split}.npy") as scratch, scratch.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (len(ids), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(ids), step):
            file.write(features.fetch(ids[start : start + step]).numpy().astype("<f2").data)
    if labels is not None:
        with atomic.replacing(out / f"y_{split}.npy") as scratch:
            np.save(scratch, labels[ids])
    if features.path(0):
        keys = [features.key(id) for id in ids.tolist()]
        atomic.write_text(out / KEYS[f"x_{split}"], json.dumps(keys, indent=0) + "\n")
