"""Reading a run folder. This needs no lock, and no torch."""

import csv
import json
from collections import Counter
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from deepal.config import presets, trust
from deepal.config.released import config_as_released, may_decode, setup_as_released
from deepal.config.run_config import ModelRecord, RunConfig
from deepal.errors import UserError
from deepal.records import NONE_OF_THESE, Purpose, Query
from deepal.store import figures, schemas
from deepal.store.catalog import CATALOG, Catalog
from deepal.store.classes import Classes
from deepal.store.figures import Row
from deepal.store.labels import LabelLog
from deepal.store.reading import checked, read, read_json

FORMATS = (1, 2)
SAMPLES = "finish.json"


class RunFolder:
    """A run as it stood when this was made. history: a row of metrics for each finished round."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not is_run(root):
            raise UserError(
                f"{root} is not a run folder: it has no manifest.json. "
                "Give the folder that `deepal run` wrote."
            )
        self.manifest = read(root / "manifest.json", _manifest)
        self.config: RunConfig = read(root / "config.yaml", _config)
        self.log = LabelLog(root / "labels.jsonl")
        metrics = root / "metrics.csv"
        self.history: list[Row] = read(metrics, _rows) if metrics.exists() else []
        audit = root / "audit.json"
        drawn: Any = read_json(audit, schemas.HeldOut) if audit.exists() else {"ids": [], "of": 0}
        self.audit: list[int] = drawn["ids"]
        self.audit_of: int = drawn["of"]  # How many items there were to draw from.
        held = root / "validation.json"
        self.validation: list[int] = read_json(held, list[int]) if held.exists() else []
        # For each round, how many items it chose among, where it did not wait for all.
        ready = root / "embedded.json"
        self.embedded: list[int] = read_json(ready, list[int]) if ready.exists() else []
        samples = root / SAMPLES
        self.samples: list[dict[str, list[int]]] = (
            read_json(samples, list[schemas.DrawnSample]) if samples.exists() else []
        )
        self.catalog: Catalog | None = (
            read(root / CATALOG, partial(Catalog.parse, root=root))
            if (root / CATALOG).exists()
            else None
        )
        if self.catalog and len(self.catalog.keys) < self.manifest["items"]:
            raise UserError(
                f"{root / CATALOG} lists fewer items than {root / 'manifest.json'} counts. "
                "Restore them from a copy."
            )

    @property
    def classes(self) -> list[str]:
        return self.manifest["classes"]

    @property
    def class_list(self) -> Classes:
        return Classes.in_manifest(self.manifest)

    @property
    def takes_none_of_these(self) -> bool:
        """Whether that answer can become a class. A module from elsewhere has a fixed width."""
        is_ours = (self.config.model.import_path or "").startswith("deepal.")
        is_free = NONE_OF_THESE not in map(str.casefold, self.classes)
        return NONE_OF_THESE in self.classes or (
            is_ours and is_free and not self.class_list.multilabel
        )

    @property
    def round(self) -> int:
        """The number of the round in progress, or of the next one."""
        return len(self.history)

    @property
    def items(self) -> int:
        """How many ids the data takes. Synthetic items come after them."""
        return len(self.catalog.keys) if self.catalog else self.manifest["items"]

    @property
    def open_items(self) -> int:
        """How many of those are not closed."""
        items = self.items
        return items - sum(id < items for id in self.closed)

    @property
    def measured(self) -> list[Row]:
        """`history`, less any figures of the last model that no longer hold."""
        of_model, of_audit = self.stale()
        stale = figures.latest(self.history) if of_audit else ()
        rows = enumerate(self.history)
        return [figures.without_figures(row, of_model) if n in stale else row for n, row in rows]

    @property
    def figures(self) -> Row:
        """All that is known of the saved model."""
        rows = self.measured[figures.latest(self.history).start :]
        return {name: value for row in rows for name, value in row.items() if value is not None}

    @property
    def open_audit(self) -> int:
        """How many of the audit's items still want an answer."""
        return len(set(self.audit) - self.closed)

    def stale(self) -> tuple[bool, bool]:
        """Whether the last figures are of another model, and whether the audit's have lapsed."""
        if not self.history:
            return False, False
        rows = self.history[figures.latest(self.history).start :]
        if any(row.get("model_digest") is None for row in rows):  # From before there were any.
            of_model = self.manifest.get("retrained_before_round") == self.round
            lines = (self.log.latest[id] for id in self._measured() if id in self.log.latest)
            return of_model, of_model or any(x["round"] == self.round for x in lines)
        now = self.digests(self.weights_file())
        of_model, of_audit = (
            any(now[name] not in (None, row.get(name)) for row in rows) for name in figures.DIGESTS
        )
        return of_model, of_model or of_audit

    def digests(self, weights: Path | None) -> Row:
        """Of what a measurement rests on. With no weights, nothing contradicts one."""
        tested = [value for part, value in self.manifest["fingerprint"].items() if "test" in part]
        checksum, labels, left_out = figures.checksum_of(weights), self.log.labels, self.left_out
        held = [(id, labels.get(id), id in left_out) for id in self._measured()]
        classes = [*self.classes, *self.class_list.changes]
        return {
            "model_digest": checksum and figures.digest(checksum, tested, classes),
            "audit_digest": figures.digest(held, self.open_audit),
        }

    def _measured(self) -> list[int]:
        checks = (id for id, line in self.log.latest.items() if line.get("purpose") == "check")
        return sorted({*self.audit, *checks})

    @cached_property
    def importance(self) -> dict[int, float]:
        """The importance weight of each id that was asked for with one."""
        queries = (self.query(round) for round in range(self.round + 1))
        return {id: weight for query in queries if query for id, weight in importance_of(query)}

    @property
    def awaited(self) -> list[int]:
        """Ids whose class was removed, and which are to be asked for again."""
        again = filter(self.log.is_awaited, self.log.asked_again)
        return [id for id in again if id not in self.left_out]

    @property
    def left_out(self) -> dict[int, str]:
        """Files that are missing, damaged or copies of others."""
        return self.catalog.left_out if self.catalog else {}

    @property
    def originals(self) -> dict[int, int]:
        """For each copy of a file, the id that stands for it."""
        return self.catalog.originals if self.catalog else {}

    @property
    def finishing(self) -> int | None:
        """The round in which a finish began, unless the run has gone back to training since."""
        since = self.manifest.get("finish", {}).get("since")
        if since is None or figures.latest(self.history).start >= since:
            return None
        query = self.open_query()
        return since if query is None or query.finishing or query.is_check else None

    @property
    def closed(self) -> set[int]:
        """Ids that need no answer: labelled, skipped or left out."""
        return self.log.settled | self.left_out.keys()

    @property
    def taken(self) -> set[int]:
        """Ids that a strategy may not pick: closed, held out, or asked for again anyway."""
        return self.closed.union(self.held_out, self.awaited)

    @property
    def measuring(self) -> set[int]:
        """Ids that are held out, or drawn for a check or a finish. They get no guess."""
        query = self.open_query()
        drawn = query.ids.tolist() if query and query.is_check else ()
        samples, originals = self.samples if self.finishing else (), self.originals
        blind = (originals.get(id, id) for sample in samples for id in sample["ids"])
        return {*self.validation, *self._measured(), *drawn, *blind}

    @property
    def unsearchable(self) -> set[int]:
        """Those, but for the items of a finish's sample that have their answer."""
        measuring = self.measuring
        return measuring - (measuring & self.log.settled).difference(
            self.validation, self._measured()
        )

    @property
    def held_out(self) -> dict[int, str]:
        """The purpose of each id that is set aside."""
        return dict.fromkeys(self.validation, "validation") | dict.fromkeys(self.audit, "audit")

    def key(self, id: int) -> str:
        """An answered item's key, as it is now."""
        return (
            self.catalog.keys[id]
            if self.catalog and id < self.items
            else self.log.latest[id]["key"]
        )

    def class_counts(self) -> Counter[str]:
        """How many labels name each class, in the order of the classes."""
        counts, classes = Counter(dict.fromkeys(self.classes, 0)), self.class_list
        for label, count in Counter(self.log.labels.values()).items():
            counts.update(dict.fromkeys(classes.of(label), count))
        return counts

    def labels_for(self, purpose: Purpose) -> dict[int, str]:
        """Those that a finish bought are trained on once the run goes back to training."""
        held_out, left_out, since = self.held_out, self.left_out, self.finishing

        def purpose_of(id: int) -> str:
            line = self.log.latest[id]
            usual = "finish" if since and line.get("finish") == since else "train"
            return held_out.get(id) or line.get("purpose", usual)

        labels = self.log.labels.items()
        return {
            id: label for id, label in labels if id not in left_out and purpose_of(id) == purpose
        }

    def round_folder(self, round: int) -> Path:
        return round_folder(self.root, round)

    def query(self, round: int) -> Query | None:
        record = self._query_record(round)
        return Query(**record["query"], round=round) if record else None

    def asked(self, round: int) -> dict[int, str]:
        """The round's ids, with the keys that they had then."""
        record = self._query_record(round)
        return dict(zip(record["query"]["ids"], record["keys"], strict=True)) if record else {}

    def select_s(self, round: int) -> float:
        """How long the round's query took to choose. It must have one."""
        return read(self.round_folder(round) / "query.json", _query)["select_s"]

    def open_query(self) -> Query | None:
        """The query that was asked but not yet trained on."""
        return self.query(self.round)

    def unanswered(self, query: Query) -> Query:
        closed = self.closed
        return query.take([row for row, id in enumerate(query.ids.tolist()) if id not in closed])

    def weights_file(self) -> Path | None:
        """The weights of the last finished round, even if a crash left them unmoved."""
        places = (self.round_folder(self.round - 1), self.root)
        return next((f for place in places if (f := place / "model.safetensors").exists()), None)

    def model_record(self, notes: dict[str, str]) -> ModelRecord | None:
        """What weights were saved with. None if their `notes` are missing or damaged."""
        try:
            saved = setup_as_released(
                json.loads(notes["setup"]), may_decode(self.config.data.plain())
            )
            choices = self.config.choices
            whole = presets.completed(saved, choices.command, choices.plain())
            return ModelRecord.checked({key: whole[key] for key in saved})
        except (KeyError, TypeError, ValueError):
            return None

    def plugins(self) -> set[str]:
        """The dotted paths, other than those in conf/, that this run or its teacher names."""
        teacher = teacher_of(self.config)
        runs = [self, teacher] if teacher else [self]
        records = (run.model_record(figures.notes_of(run.weights_file())) for run in runs)
        saved = [*(run.config for run in runs), *filter(None, records)]
        return trust.plugins_in([settings.plain() for settings in saved])

    def require_trust(self) -> None:
        """This must pass before anything is built from the folder's settings."""
        if plugins := trust.untrusted(self.plugins()):
            raise UserError(trust.refusal(self.root, plugins))

    def _query_record(self, round: int) -> dict[str, Any]:
        path = self.round_folder(round) / "query.json"
        return read(path, _query) if path.exists() else {}


def is_run(root: Path) -> bool:
    return (root / "manifest.json").is_file()


def teacher_of(config: RunConfig) -> RunFolder | None:
    """The run whose model labels for `config`, if there is one and it can be read."""
    if str(config.labeler.import_path).endswith("load_teacher"):
        with suppress(UserError, OSError, RuntimeError):  # Loading the teacher will say why.
            return RunFolder(Path(str(config.labeler.option("path"))).expanduser())
    return None


def trust_config(config: RunConfig, with_teacher: bool = False) -> RunConfig:
    """Record the plug-ins of a config that the user gave, and perhaps those of its teacher."""
    teacher = teacher_of(config) if with_teacher else None
    trust.record(trust.plugins_in(config.plain()) | (teacher.plugins() if teacher else set()))
    return config


def trust_run(root: Path) -> None:
    """What `--trust` does."""
    if is_run(root):
        trust.record(RunFolder(root).plugins())


def round_folder(root: Path, round: int) -> Path:
    return root / "rounds" / f"{round:03d}"


def importance_of(query: Query) -> list[tuple[int, float]]:
    if query.importance is None:
        return []
    return list(zip(query.ids.tolist(), query.importance.tolist(), strict=True))


def _manifest(text: str) -> dict[str, Any]:
    manifest = checked(json.loads(text), schemas.Format)
    if manifest["format"] not in FORMATS:
        raise UserError(
            f"the run has format {manifest['format']}, and this deepal reads formats 1 and 2. "
            "Upgrade deepal."
        )
    return checked(manifest, schemas.Manifest)


def _config(text: str) -> RunConfig:
    return RunConfig.parse(config_as_released(checked(yaml.safe_load(text), dict)))


def _rows(text: str) -> list[Row]:
    rows = [
        {name: json.loads(cell) if cell else None for name, cell in row.items()}
        for row in csv.DictReader(text.splitlines())
    ]
    checked(checked(rows, list[schemas.Labels]), list[dict[str, float | None]])
    if [row["round"] for row in rows] != list(range(len(rows))):
        raise ValueError("its rounds do not count up from 0")
    return rows


def _query(text: str) -> dict[str, Any]:
    record = checked(json.loads(text), schemas.SavedQuery)
    record["query"]["importance"] = record["query"].pop("weights", None)
    columns = [v for v in vars(Query(**record["query"])).values() if hasattr(v, "shape")]
    if any(column.shape != (len(record["keys"]),) for column in columns):
        raise ValueError("its columns differ in length")
    return record
