"""A pool's features, written once as arrays that `data=arrays` reads."""

import json
import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from deepal import __version__
from deepal.build.compose import override
from deepal.build.from_python import as_data, data_preset
from deepal.build.model_setup import check_image_settings, set_up_model
from deepal.config import checks, presets
from deepal.data import Data, Source
from deepal.data.arrays import NAMES
from deepal.data.cache import cache_folder
from deepal.data.configured import load_configured
from deepal.data.embedded import KEYS, NOTE, read_note
from deepal.data.source import NoClasses, class_names, digest
from deepal.data.transfer import COPY_BYTES
from deepal.errors import UserError
from deepal.inference.embedding import Features
from deepal.records import Ids
from deepal.runtime import atomic
from deepal.runtime.devices import choose_device, determinism
from deepal.store.changes import without_secrets
from deepal.store.tables import write_csv
from deepal.training import Training

log = logging.getLogger(__name__)
Config = dict[str, Any]

USUAL_MODEL = "dinov2"
FILES = (*(f"{name}.npy" for name in NAMES), *KEYS.values(), "labels.csv")
# Features need no classes. No folder can have these names.
NO_CLASSES = ["/0", "/1"]


def embed(
    model: str,
    data: Any,
    *,
    out: str | PathLike[str],
    classes: Iterable[object] | None = None,
    device: str | torch.device = "auto",
    settings: dict[str, Any] | None = None,
) -> Path:
    """Write the features of `data` to the folder `out`. The same call again resumes.

    model: the name of a pretrained trunk, such as "siglip2".
    data: as `deepal.run` takes it. It needs no labels.
    classes: the class names, where top folders carry them.
    settings: any other config keys, as in `{"data.fit": "pad"}`.
    """
    if not isinstance(model, str):
        raise UserError(f'The model is a {type(model).__name__}. Pass a name, such as "siglip2".')
    config, stored = presets.defaults(), data_preset(data)
    name, own = stored or ("python", {})
    config |= {"model": presets.preset("model", model), "choices": {"data": name, "model": model}}
    config["data"] |= own | {"classes": None if classes is None else class_names(classes)}
    for key, value in ({"out": out, "device": str(device)} | (settings or {})).items():
        override(config, key, value)
    return embed_configured(config, None if stored else data)


def embed_configured(config: Config, given: Any = None) -> Path:
    """config: shaped like conf/config.yaml. given: data from Python, in place of its `data`."""
    out, device = _destination(config), choose_device(config["device"])
    check_image_settings(config["data"])
    checks.flag("deterministic", config["deterministic"])
    precision = presets.call("train", Training, config["train"]).precision
    if config["choices"]["model"] == "auto":
        own = {key: value for key, value in config["model"].items() if value is not None}
        config["model"] = presets.preset("model", USUAL_MODEL) | own
        config["choices"]["model"] = USUAL_MODEL
    config["model"]["frozen"], data = True, _load(config["data"], given)

    with determinism(config["deterministic"]):
        built = set_up_model(config, None, data, precision, device)
        encoder, cache = built.encoder, cache_folder(config["cache"])
        assert encoder
        data = data.through(lambda x: Features(built.decoded(x), encoder, cache))
        for features in (data.train, data.test):
            if isinstance(features, Features):
                features.fill_all()

    note = {
        "deepal": __version__,
        "encoder": config["choices"]["model"],
        "model": without_secrets(config["model"]),
        "pretrained_digest": built.pretrained_digest,
        "size": config["data"]["size"],
        "fit": built.fit,
        "precision": encoder.precision,
        "classes": None if data.classes == NO_CLASSES else list(data.classes),
    }
    _write(out, data, note)
    return out


def _write(out: Path, data: Data, note: Config) -> None:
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
        if data.given:
            sound = data.given.keys() - data.train.unreadable(np.array(list(data.given)))
            rows = ((data.train.key(id), data.given[id]) for id in sorted(sound))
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


def _destination(config: Config) -> Path:
    if config["out"] is None:
        raise UserError("deepal embed needs out: the folder to write the features to.")
    if config["devices"] != 1:
        raise UserError(
            "deepal embed runs in one process. Leave devices out, and start the same command "
            "once for each GPU, with device=cuda:N. They share the work."
        )
    out = Path(str(config["out"])).expanduser()
    _require_only_ours(out)
    if config["data"]["labels"] is not None:
        log.info("The features keep their keys, so give data.labels to the run that uses them.")
    return out


def _load(settings: Config, given: Any) -> Data:
    def load(classes: list[str] | None) -> Data:
        if given is None:
            return load_configured(settings | {"classes": classes})
        return as_data(given, None, classes)

    try:
        return load(settings["classes"])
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
