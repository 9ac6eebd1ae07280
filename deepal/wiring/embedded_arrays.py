"""A pool's features, written once as arrays that `data=arrays` reads."""

import json
import logging
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from deepal import __version__
from deepal.config.run_config import RunConfig
from deepal.config.secrets import without_secrets
from deepal.data import Data, arrays
from deepal.data.configured import load_configured
from deepal.data.embedded import DIGESTS, INDEXES, KEYS, NOTE, read_note
from deepal.data.embedded_images import common_root, describe_images, write_index
from deepal.data.encoded import ImageSource
from deepal.data.source import NoClasses, digest
from deepal.data.transfer import COPY_BYTES
from deepal.errors import UserError
from deepal.features.embedder import as_digests
from deepal.features.parts import FeatureParts
from deepal.features.sharing import Embedded, embed_all, embed_share, features_of
from deepal.records import Ids
from deepal.runtime import atomic, paths
from deepal.runtime.devices import choose_device, determinism
from deepal.runtime.keys import PackedKeys
from deepal.runtime.launched import array_task, own_share
from deepal.runtime.paths import cache_folder
from deepal.runtime.processes import team_of
from deepal.runtime.team import Team
from deepal.store.tables import write_csv
from deepal.wiring.from_python import as_data
from deepal.wiring.model_setup import ModelSetup, set_up_model, usual_encoder
from deepal.wiring.reading import tell_of

log = logging.getLogger(__name__)

FILES = (*arrays.FILES, "labels.csv")
# Features need no classes. No folder can have these names.
NO_CLASSES = ["/0", "/1"]


def write_features(config: RunConfig, given: Any = None) -> Path | None:
    """given: data from Python, in place of the config's. None if that is left to another task."""
    out, device = _destination(config, given), choose_device(config.device)
    config = config.settled("model", usual_encoder(config.model))
    frozen = config.model.model_copy(update={"frozen": True})
    with ExitStack() as held:
        data = _load(config, given)
        held.enter_context(determinism(config.deterministic))
        setup = set_up_model(config.model_copy(update={"model": frozen}), data, device)
        config = setup.config
        tell_of(data, setup)
        if team := held.enter_context(team_of(config.devices, device)):
            held.enter_context(team.working_on((config,)))
        if not _embed(data := _as_features(data, setup), team):
            return None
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


def help_embed(config: RunConfig, team: Team) -> None:
    """On every rank but 0."""
    data = _load(config, None)
    setup = set_up_model(config, data, choose_device(config.device))
    embed_share(_as_features(data, setup), team)


def _as_features(data: Data, setup: ModelSetup) -> Data:
    encoder, cache = setup.encoder, cache_folder(setup.config.cache)
    assert encoder
    return data.through(lambda source: features_of(setup.decoded(source), encoder, cache))


def _embed(data: Data, team: Team | None) -> bool:
    """Whether this process is to write the arrays. Of an array's tasks, the last to end is."""
    if (task := array_task()) is None:
        embed_all(data, team)
        return True
    if missing := embed_share(data, team):
        log.info("This task's parts are done. %s images are left to the others.", f"{missing:,}")
    made = any(isinstance(x, FeatureParts) and x.made for x in (data.train, data.test))
    return not missing and (made or team is not None or task[0] == 0)


def _write(out: Path, data: Data, note: dict[str, Any]) -> None:
    """The note comes first and last, so that a half-written folder is known for one.

    Two tasks of an array may both be here. They write the same, so they need no lock.
    """
    out.mkdir(parents=True, exist_ok=True)
    is_alone = own_share()[1] == 1
    with FileLock(out / ".lock") if is_alone else nullcontext():
        _require_only_ours(out)
        if is_alone:
            atomic.clear_scraps(out)
        atomic.write_text(out / NOTE, json.dumps(note | {"complete": False}))
        written, images = [], {}
        bases = [getattr(features, "base", None) for features in (data.train, data.test)]
        files = [base for base in bases if isinstance(base, ImageSource)]
        root = common_root(files) if files else ""
        splits = {"train": (data.train, data.truth), "test": (data.test, data.test_truth)}
        for split, (features, truth) in splits.items():
            if isinstance(features, Embedded):
                ids = np.delete(np.arange(len(features)), features.damaged())
                written += _write_split(out, split, features, ids, truth, root)
                if isinstance(features.base, ImageSource):
                    images[f"x_{split}"] = describe_images(features.base, ids, root)
        if given := data.initial_labels:
            ids = np.array(sorted(given))
            rows = ((data.train.key(id), given[id]) for id in ids[~data.train.failed(ids)].tolist())
            write_csv(out / "labels.csv", ("key", "label"), rows)
            written.append("labels.csv")
        for name in {*FILES} - {*written, NOTE}:
            (out / name).unlink(missing_ok=True)
        note = note | {"images": images, "complete": True, "labels": _label_digests(out)}
        atomic.write_text(out / NOTE, json.dumps(note, indent=2) + "\n")


def _require_only_ours(out: Path) -> None:
    """An earlier output is replaced, but not labels that someone has added to it or edited."""
    if (note := read_note(out)) is None:
        foreign = [name for name in FILES if (out / name).exists()]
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


def _destination(config: RunConfig, given: Any) -> Path:
    if config.out is None:
        raise UserError("deepal embed needs out: the folder to write the features to.")
    if config.devices > 1 and given is not None:
        raise UserError("Each of several devices loads the data itself. Give its path.")
    out = paths.local(config.out)
    _require_only_ours(out)
    if config.data.labels is not None:
        log.info("The features keep their keys, so give data.labels to the run that uses them.")
    return out


def _load(config: RunConfig, given: Any) -> Data:
    def load(classes: list[str] | None) -> Data:
        if given is None:
            settings = config.data.model_copy(update={"classes": classes})
            return load_configured(settings, cache=config.cache)
        return as_data(given, None, classes)

    try:
        return load(config.data.classes)
    except NoClasses:
        return load(NO_CLASSES)


def _digests(features: Embedded, ids: Ids) -> np.ndarray:
    """Those that the cache has lost are read again."""
    digests = features.digests()[ids]
    lost = ids[digests == 0]
    contents = zip(lost.tolist(), features.contents(lost) or [], strict=True)
    digests[digests == 0] = as_digests(dict(contents), lost)
    return digests


def _write_split(
    out: Path, split: str, features: Embedded, ids: Ids, labels: Ids | None, root: str
) -> list[str]:
    """The items `ids`. root: of their images. Returns the names of the files."""
    name, written = f"x_{split}", [f"x_{split}.npy"]
    width, step = features.encoder.width, max(1, COPY_BYTES // features.item_bytes)
    with atomic.replacing(out / written[-1]) as scratch, scratch.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (len(ids), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(ids), step):
            file.write(features.fetch(ids[start : start + step]).numpy().astype("<f2").data)
    if labels is not None:
        written.append(f"y_{split}.npy")
        atomic.write_array(out / written[-1], labels[ids])
    if isinstance(features.base, ImageSource):
        written.append(DIGESTS[name])
        atomic.write_array(out / written[-1], _digests(features, ids))
    if isinstance(keys := getattr(features.base, "keys", None), PackedKeys):
        written.append(INDEXES[name])
        write_index(out / written[-1], keys, ids, root)
    elif features.file(0):
        written.append(KEYS[name])
        names = [*map(features.key, ids.tolist())]
        atomic.write_text(out / written[-1], json.dumps(names, indent=0) + "\n")
    return written
