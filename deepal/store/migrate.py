"""Converting formats 1 and 2 to format 3. No other module knows of an earlier release.

They kept a run's state in a dozen files. A command that only reads converts those in memory. One
that writes first upgrades the folder, and keeps the files that it replaces in `format-N/`.
"""

import csv
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

import yaml
from pydantic import Field
from typing_extensions import TypedDict

from deepal.config.run_config import WITH_LAYERS, RunConfig, with_arguments_apart
from deepal.config.secrets import MARK, without_secrets
from deepal.errors import UserError
from deepal.records import NO_CLASS, Identity
from deepal.runtime import atomic
from deepal.store import events, figures
from deepal.store.classes import Classes
from deepal.store.event_log import EVENTS, decoded, encoded, loss_message, start_log
from deepal.store.items import ITEMS, ItemTable, identified, left_out_as
from deepal.store.reading import DAMAGE, checked, read, read_json
from deepal.store.reclassing import relabelled
from deepal.store.schemas import DrawnSample, Id, LabelLine, MetricsRow, QueryRecord
from deepal.store.state import RunState
from deepal.store.views import FORMAT, LABELS, MANIFEST, METRICS_FILE, save_config

if TYPE_CHECKING:
    from deepal.runtime.keys import Keys

log = logging.getLogger(__name__)

Settings = dict[str, Any]

REWRITTEN = (MANIFEST, "config.yaml", LABELS, METRICS_FILE)
RETIRED = (
    *("audit.json", "validation.json", "embedded.json", "finish.json"),
    *("items.json", "keys-*.arrow", "rounds/*/query.json"),
)
UNKNOWN_VERSION = -1
MOVED = {
    "deepal.api.teacher.load_teacher": "deepal.deploy.teacher.load_teacher",
    **{
        f"deepal.strategies.{old}.{name}": f"deepal.strategies.{new}.{name}"
        for old, new, name in (
            ("clusters", "drop_query", "DropQuery"),
            ("clusters", "information_density", "InformationDensity"),
            ("clusters", "typiclust", "TypiClust"),
            ("information", "batch_bald", "BatchBald"),
            ("information", "epig", "Epig"),
            ("spread", "badge", "Badge"),
            ("spread", "k_center", "KCenter"),
            ("variance_reduction", "bait", "Bait"),
        )
    },
}
# How the second release marked a run of the first, when it resumed one.
FIRST_RELEASE = {
    "reading": "former",
    "preprocessing": "central",
    "embedding": "by device",
    "training_step": "built in",
}
BUILT_IN_MODELS = (None, "deepal.models.linear", "deepal.models.mlp", "deepal.models.cnn")


class Format(TypedDict):
    format: int


class OldItems(TypedDict):
    """packed: names the file of the keys, where they are a table's."""

    keys: list[str]
    packed: NotRequired[Annotated[str, Field(pattern=r"^[0-9a-f]+$")]]
    stamp: str
    contents: dict[str, str]
    looks: dict[str, str]
    left_out: dict[str, str]
    originals: dict[str, Id]
    encoder: NotRequired[dict]


class OldManifest(TypedDict):
    classes: list[str]
    items: int
    fingerprint: dict
    changes: list[dict]


class OldAudit(TypedDict):
    ids: list[Id]
    of: int


def is_due(root: Path) -> bool:
    """Whether the folder has an earlier format, or its upgrade was cut short."""
    if not (root / MANIFEST).exists():
        return False
    try:
        manifest = read_json(root / MANIFEST, Format)
    except UserError:
        if (root / EVENTS).exists():  # The manifest is then only a view, and is written again.
            return False
        raise
    if not 1 <= manifest["format"] <= FORMAT:
        raise UserError(
            f"{root / MANIFEST}: the run has format {manifest['format']}, and this deepal reads "
            f"formats 1 to {FORMAT}. Upgrade deepal."
        )
    return manifest["format"] < FORMAT or "upgrading_from" in manifest


def converted(root: Path) -> tuple[RunConfig, list[events.Event], "Keys"]:
    """The run's settings, one commit that holds all of its state, and the keys of its items."""
    old = _old_files(root)
    manifest = read_json(old / MANIFEST, OldManifest)
    config, is_outdated, is_first = read(old / "config.yaml", lambda text: _config(root, text))
    state, auto_model = RunState(root, config), is_first and config.choices.model == "dinov2"
    keys, of_items = _items(old, manifest, is_outdated)
    try:
        commit = [*_events(old, manifest, auto_model), *of_items]
        state.apply(commit := decoded(encoded(commit)))
        commit += _unfinished_work(state, manifest)
    except UserError:
        raise
    except DAMAGE as error:
        raise UserError(f"{old / MANIFEST}, or a file beside it, is damaged ({error}).") from error
    return config, [*commit, events.Outdated()] if is_outdated else commit, keys


def upgrade(root: Path) -> None:
    """The caller holds the lock. After a crash at any point, the next call does it again."""
    if not is_due(root):
        return
    config, commit, keys = converted(root)
    if (old := _old_files(root)) == root:
        old = root / f"format-{read_json(root / MANIFEST, Format)['format']}"
        shutil.rmtree(old, ignore_errors=True)  # An earlier release may have gone on since.
        for file in (file for pattern in REWRITTEN + RETIRED for file in root.glob(pattern)):
            atomic.make_below(root, (copy := old / file.relative_to(root)).parent)
            with atomic.replacing(copy) as scratch:
                shutil.copyfile(file, scratch)
        # From here on, earlier releases refuse the folder, and the copies are what counts.
        marker = {"format": FORMAT, "upgrading_from": old.name}
        atomic.write_text(root / MANIFEST, json.dumps(marker))
    save_config(root, config)
    for weights in (*root.glob("*.safetensors"), *root.glob("rounds/*/model.safetensors")):
        _remove_secrets(weights)
    if keys:
        ItemTable(root / ITEMS).save(keys)
    start_log(root, commit)
    for file in (file for pattern in (LABELS, *RETIRED) for file in root.glob(pattern)):
        file.unlink()
    atomic.write_text(root / MANIFEST, json.dumps({"format": FORMAT}))
    log.info("%s now has format %d. The files that this replaced are in %s.", root, FORMAT, old)
    if events.Outdated() in commit:
        log.warning(
            "It was begun by a release that read or trained on images otherwise. It now does so "
            "as a new run would, so its model is trained again, once. The labels stay."
        )


def model_settings(setup: Settings) -> Settings:
    """Convert the settings in the header of a weights file, which an upgrade does not rewrite."""
    if "learner" in setup:
        return setup
    lacking: Settings = {"zero_shot": False, "descriptions": None, "encoder": None, "fit": "crop"}
    lacking |= {"range": None, "multilabel": False, "class_changes": 0, "bytes": True}
    lacking["alpha"] = True
    setup = setup | {"train": setup.get("train", {}) | {"trainer": None}}
    return _in_present_terms(lacking | setup, is_first="fit" not in setup)


def is_backup(folder: Path) -> bool:
    return folder.name in ("format-1", "format-2") and (folder.parent / MANIFEST).exists()


def _old_files(root: Path) -> Path:
    copies = read_json(root / MANIFEST, Format).get("upgrading_from")
    return root / Path(str(copies)).name if copies else root


def _config(root: Path, text: str) -> tuple[RunConfig, bool, bool]:
    """Also whether its pixels or training are outdated, and if the first release began it."""
    saved = checked(yaml.safe_load(text), dict[str, Any])
    data, model = checked([saved.get("data", {}), saved.get("model", {})], list[dict])
    lacks_keys = "fit" not in data
    is_outdated = any(saved.get(key) == value for key, value in FIRST_RELEASE.items())
    if lacks_keys:
        on_pixels = str(data.get("_target_", "load_folder")).endswith("load_folder")
        on_pixels |= model.get("_target_") not in BUILT_IN_MODELS[1:]
        is_outdated = on_pixels or bool(model.get("frozen"))
        saved = {"zero_shot": False} | saved | {"data": data | {"fit": "crop"}}
        # That release took some flags for secrets, and saved their values only with the weights.
        header = json.loads(figures.notes_of(root / "model.safetensors").get("setup", "{}"))
        kept = header.get("model", {})
        hidden = [k for k in kept if k.lower().endswith(("token", "password", "secret", "key"))]
        saved["model"] = model | {k: kept[k] for k in hidden if MARK.search(str(model.get(k)))}
    saved["data"] = with_arguments_apart(saved.get("data", {}), is_argument=lambda _: True)
    saved["data"] |= {"group": False, "bytes": True, "alpha": True}
    if str(data.get("_target_")).endswith("load_named"):
        saved["data"] |= {"dataset": data.get("name"), "name": None}
    if str(data.get("_target_")).endswith(("load_table", "load_webdataset")):
        saved["data"]["first_label"] = 0
    config = RunConfig.parse(_in_present_terms(saved, lacks_keys))
    return config, is_outdated, lacks_keys or saved.get("solver") == "steps"


def _in_present_terms(saved: Settings, is_first: bool) -> Settings:
    """Convert a config, or the settings in the header of a weights file."""
    settings = {key: value for key, value in saved.items() if key not in (*FIRST_RELEASE, "solver")}
    settings["learner"] = "probe" if saved.get("solver") == "closed form" else "lightning"
    if saved.get("embedding") not in (None, FIRST_RELEASE["embedding"]):
        settings["embedding"] = saved["embedding"]
    is_published = saved.get("model", {}).get("_target_") not in BUILT_IN_MODELS
    if is_published and (is_first or saved.get("preprocessing") == "central"):
        settings["pretrained_digest"] = None  # The first release hashed the weights differently.
    if saved.get("model", {}).get("_target_") in WITH_LAYERS:
        settings["model"] = saved["model"] | {"layers": "last"}
    for group, section in settings.items():
        if isinstance(section, dict) and str(section.get("_target_")) in MOVED:
            settings[group] = section | {"_target_": MOVED[section["_target_"]]}
    return settings


def _events(old: Path, manifest: Settings, auto_model: bool) -> Iterator[events.Event]:
    def optional(name: str, kind: Any) -> Any:
        return read_json(old / name, kind) if (old / name).exists() else []

    data: Any = {key: manifest.get(key) for key in ("items", "fingerprint", "images")}
    yield events.DataRead(data | {"versions": manifest.get("versions", {})}, auto_model)
    yield from map(events.ChangesAccepted, manifest["changes"])
    lists = (
        manifest.get(f"{x}_classes", []) for x in ("added", "changed", "original", "reclaimed")
    )
    classes = Classes(manifest["classes"], manifest.get("multilabel", False), *lists)
    yield events.ClassesSet(classes.record())
    rows = read(old / METRICS_FILE, _rows) if (old / METRICS_FILE).exists() else []
    for folder in sorted(old.glob("rounds/*/query.json")):
        if (round := int(folder.parent.name)) > len(rows):
            raise UserError(loss_message(old / METRICS_FILE))
        yield events.Asked(round, read(folder, _query))
    if not (lines := [*_lines(old / LABELS)]) and rows and rows[-1]["labels"]:
        raise UserError(loss_message(old / LABELS))
    yield events.Answered(lines)
    yield from _unknown_classes(classes, lines) if classes.multilabel else ()
    yield from map(events.RoundEnded, rows)
    if audit := optional("audit.json", OldAudit):
        yield events.AuditDrawn(audit["ids"], audit["of"])
    yield events.ValidationDrawn(optional("validation.json", list[Id]))
    yield from (
        events.CandidatesCounted(*x) for x in enumerate(optional("embedded.json", list[Id]))
    )
    yield from map(events.SampleDrawn, optional("finish.json", list[DrawnSample]))
    if finish := manifest.get("finish"):
        # Nothing tells the run from a copy of it, so neither may write to `out` unasked.
        yield events.FinishSet({"written": None, "owner": None} | finish)
    yield from [events.DoubtsListed()] * manifest.get("doubts_written", 0)
    yield events.Stopped(manifest.get("stopped"))


def _unknown_classes(classes: Classes, lines: list[Any]) -> Iterator[events.ClassUnknown]:
    """When a class was added is not on record, but it was there once an answer named it."""
    last = {line["id"]: (at, line) for at, line in enumerate(lines) if "change" not in line}
    for name in classes.added:
        naming = (at for at, x in enumerate(lines) if name in classes.of(x["label"] or NO_CLASS))
        first = next(naming, len(lines))
        yield events.ClassUnknown(
            name, [id for id, (at, x) in last.items() if at < first and x["label"]]
        )


def _items(old: Path, manifest: Settings, is_outdated: bool) -> tuple["Keys", list[events.Event]]:
    """is_outdated: whether images are read differently now, so that damaged ones may decode."""
    from deepal.runtime.keys import Columns, Keys

    def parse(text: str) -> tuple[Keys, list[events.Event]]:
        saved = checked(json.loads(text), OldItems)
        contents, looks, left_out, originals = (
            {checked(int(id), Id): value for id, value in saved[name].items()}
            for name in ("contents", "looks", "left_out", "originals")
        )
        tag = saved.get("packed")
        keys = Keys(Columns([old / f"keys-{tag}.arrow"])) if tag else Keys.of(saved["keys"])
        if len(keys) < manifest["items"]:
            raise ValueError(f"it lists fewer items than {old / MANIFEST}")
        asked = {id: Identity(UNKNOWN_VERSION, x, looks.get(id, "")) for id, x in contents.items()}
        return keys, [
            events.ItemsListed(
                len(keys), "" if is_outdated else saved["stamp"], saved.get("encoder")
            ),
            *identified(asked),
            *left_out_as(ItemTable(old), left_out, originals),
        ]

    has_keys = manifest.get("images") or (old / "items.json").exists()
    return read(old / "items.json", parse) if has_keys else (Keys.of([]), [])


def _unfinished_work(state: RunState, manifest: Settings) -> list[events.Event]:
    """Complete a change of classes that was killed, and add digests to metrics without any."""
    commit: list[events.Event] = []
    changes = state.class_list.changes
    if changes and changes[-1][0] not in state.classes:
        commit.append(events.Answered(relabelled(state, state.class_list)))
        state.apply(commit)
    rows = state.history[figures.latest(state.history).start :]
    if manifest.get("retrained_before_round") == state.round:
        return commit
    digests = state.digests(state.weights_file())
    measured = {*state.audit, *state.labels_for("check")}
    if any(x["round"] == state.round and x["id"] in measured for x in state.log.latest.values()):
        digests["audit_digest"] = None  # An answer has come since.
    bare = (row for row in rows if row.get("model_digest") is None)
    return [*commit, *(events.Remeasured(row | digests) for row in bare)]


def _rows(text: str) -> list[MetricsRow]:
    cells = csv.DictReader(text.splitlines())
    rows = [{name: json.loads(x) if x else None for name, x in row.items()} for row in cells]
    if [row["round"] for row in checked(rows, list[MetricsRow])] != list(range(len(rows))):
        raise ValueError("its rounds do not count up from 0")
    return rows


def _query(text: str) -> QueryRecord:
    saved = json.loads(text)
    columns = {
        "importance" if name == "weights" else name: x for name, x in dict(saved["query"]).items()
    }
    return checked(columns | {key: saved[key] for key in ("keys", "select_s")}, QueryRecord)


def _lines(path: Path) -> Iterator[LabelLine]:
    texts = path.read_bytes().split(b"\n") if path.exists() else []
    for number, text in enumerate(texts, start=1):
        try:
            yield checked(json.loads(text), LabelLine)
        except DAMAGE:
            if text.strip() and number < len(texts):  # A crash may have torn the last.
                raise UserError(
                    f"{path}, line {number} is damaged. The other lines are untouched.\n"
                    'Mend it into JSON with "id", "key", "label" and "round", or delete it.'
                ) from None


def _remove_secrets(weights: Path) -> None:
    """Rewrite a safetensors file's header, which is JSON after an 8-byte length."""
    setup = json.loads(figures.notes_of(weights).get("setup", "{}"))
    if (safe := without_secrets(setup)) == setup:
        return
    with weights.open("rb") as old, atomic.replacing(weights) as scratch, scratch.open("wb") as new:
        header = json.loads(old.read(int.from_bytes(old.read(8), "little")))
        header["__metadata__"]["setup"] = json.dumps(safe, sort_keys=True)
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        new.write(len(text).to_bytes(8, "little") + text)
        shutil.copyfileobj(old, new)
