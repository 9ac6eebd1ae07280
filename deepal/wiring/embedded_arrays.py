"""A pool's features, written once as arrays that `data=arrays` reads."""

import json
import logging
import re
from contextlib import ExitStack, nullcontext
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock

from deepal import __version__
from deepal.config.run_config import RunConfig
from deepal.config.secrets import without_secrets
from deepal.data import Data, arrays, storage
from deepal.data.configured import grouped, load_configured
from deepal.data.embedded import COMPARED, DIGESTS, INDEXES, INNER, KEYS, NOTE, read_note
from deepal.data.encoded import ImageSource
from deepal.data.index import COLUMNS
from deepal.data.parts import DAMAGED
from deepal.data.source import NoClasses, digest, spread
from deepal.data.transfer import COPY_BYTES
from deepal.errors import UserError
from deepal.features.features import Features, embed_all, embed_share, splits_of
from deepal.models.inner_layers import WithInnerLayers
from deepal.records import Ids
from deepal.runtime import atomic, paths
from deepal.runtime.devices import choose_device, determinism
from deepal.runtime.keys import Keys, write_batches
from deepal.runtime.launched import array_task, own_share
from deepal.runtime.paths import cache_folder
from deepal.runtime.processes import team_of
from deepal.runtime.team import Team
from deepal.store.tables import require_replaceable, write_csv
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
    frozen = {"model": config.model.model_copy(update={"frozen": True}), "semi_supervised": True}
    with ExitStack() as held:
        data = _load(config, given)
        held.enter_context(determinism(config.deterministic))
        setup = set_up_model(config.model_copy(update=frozen), data, device)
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
        **({"alpha": False} if config.data.alpha is False else {}),
        "precision": config.embedding,
        "layers": [*zip(config.layer_names or (), config.layer_widths or (), strict=True)],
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
    return data.through(lambda source: Features(setup.decoded(source), encoder, cache))


def _embed(data: Data, team: Team | None) -> bool:
    """Whether this process is to write the arrays. Of an array's tasks, the last to end is."""
    if (task := array_task()) is None:
        embed_all(data, team)
        return True
    if missing := embed_share(data, team):
        log.info("This task's parts are done. %s images are left to the others.", f"{missing:,}")
    made = any(features.made for features in splits_of(data))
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
        files = [features.files for features in splits_of(data) if features.files]
        root = _common_root(files) if files else ""
        splits = {"train": (data.train, data.truth, data.groups)}
        splits |= {"test": (data.test, data.test_truth, data.test_groups)} if data.test else {}
        for split, (features, truth, groups) in splits.items():
            if isinstance(features, Features):
                ids = np.flatnonzero(features.digests(np.arange(len(features))) != DAMAGED)
                written += _write_split(out, split, features, ids, truth, root)
                if groups:
                    written.append(f"group_{split}.npy")
                    names = np.array([*map(groups.name, ids.tolist())])
                    atomic.write_array(out / written[-1], names)
                if features.files:
                    sample = features.files.contents(ids[spread(len(ids), COMPARED)])
                    images[f"x_{split}"] = {"root": root, "sample": sample}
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
    note, now = read_note(out), _label_digests(out)
    written = (note or {}).get("labels") or {}

    def is_ours(file: Path) -> bool:
        if note is None:
            return False
        return not note.get("complete") or now.get(file.name) in (None, written.get(file.name))

    require_replaceable(out, FILES, is_ours)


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
        return grouped(as_data(given, None, classes), config.data.group)

    try:
        return load(config.data.classes)
    except NoClasses:
        return load(NO_CLASSES)


def _write_split(
    out: Path, split: str, features: Features, ids: Ids, labels: Ids | None, root: str
) -> list[str]:
    """The items `ids`. root: of their images. Returns the names of the files."""
    name, trunk, width = f"x_{split}", features.encoder.model.trunk, features.encoder.width
    own = trunk.output_width if isinstance(trunk, WithInnerLayers) else width
    arrays = {f"{name}.npy": range(own)} | ({INNER[name]: range(own, width)} if own < width else {})
    for file, columns in arrays.items():
        _write_columns(out / file, features, ids, columns)
    written = [*arrays]
    if labels is not None:
        written.append(f"y_{split}.npy")
        atomic.write_array(out / written[-1], labels[ids])
    if (files := features.files) is None:
        return written
    atomic.write_array(out / DIGESTS[name], features.digests(ids))
    if files.reader.is_folder:
        keys = [*map(files.key, ids.tolist())]
        atomic.write_text(out / KEYS[name], json.dumps(keys, indent=0) + "\n")
        return [*written, DIGESTS[name], KEYS[name]]
    _write_index(out / INDEXES[name], files.take(ids).keys, root)
    return [*written, DIGESTS[name], INDEXES[name]]


def _write_columns(path: Path, features: Features, ids: Ids, columns: range) -> None:
    step = max(1, COPY_BYTES // features.item_bytes)
    with atomic.replacing(path) as scratch, scratch.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (len(ids), len(columns))}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(ids), step):
            rows = features.fetch(ids[start : start + step]).numpy()
            file.write(rows[:, columns.start : columns.stop].astype("<f2").tobytes())


def _write_index(path: Path, keys: Any, root: str) -> None:
    """A URL is left as its key has it, without credentials."""
    assert isinstance(keys, Keys)

    def cleaned(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: batch[name] for name in COLUMNS}
        columns |= {"key": batch[keys.name], "key_hash": batch[f"{keys.name}_hash"]}
        if len(batch) and np.all(batch["size"].to_numpy() < 0):
            below = pc.utf8_slice_codeunits(batch["key"], len(root) + 1)
            columns["file"] = pc.if_else(pc.starts_with(batch["key"], f"{root}/"), below, None)
        return pa.record_batch(columns, pa.schema(COLUMNS))

    write_batches(path, pa.schema(COLUMNS), map(cleaned, keys.columns.batches(*COLUMNS)))


def _common_root(sources: list[ImageSource]) -> str:
    """Where all their images lie. For a table of absolute paths, that is not its own folder."""
    readers = [source.reader for source in sources]
    root = storage.absolute(readers[0].root)
    if any(reader.is_folder or reader.is_packed for reader in readers):
        return root
    starts = [reader.index.shared_start("key") for reader in readers]
    shared = commonprefix(starts).rpartition("/")[0]  # noqa: RUF071 (URLs too)
    return shared if Path(shared).is_absolute() or re.match(r"\w+://[^?]+$", shared) else root
