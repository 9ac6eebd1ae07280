"""Writing to a run folder, in an order that a crash at any point cannot spoil."""

import json
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepal.data import Source
from deepal.data.images import look
from deepal.errors import UserError, listed, suggest
from deepal.records import Answer, Query
from deepal.runtime import atomic
from deepal.store.catalog import MEDDLED
from deepal.store.figures import Row, without_figures
from deepal.store.folder import RunFolder, importance_of
from deepal.store.labels import Line
from deepal.store.tables import is_filled_in, write_csv, write_query

log = logging.getLogger(__name__)

METRICS = ("round", "labels", "accuracy", "train_s", "select_s")


class Store(RunFolder):
    """Made by `open_store`, which holds the lock."""

    def __init__(self, root: Path, source: Source) -> None:
        super().__init__(root)
        self.source = source
        for folder in (root, self.round_folder(self.round)):
            atomic.clear_scraps(folder)
        self._publish_weights()

    def save_query(self, query: Query, select_s: float) -> None:
        """query.csv is for people to fill in. query.json, written last, is the record."""
        folder = self.round_folder(query.round)
        atomic.make_below(self.root, folder)
        keys = {id: self.source.key(id) for id in query.ids.tolist()}
        if is_filled_in(folder / "query.csv"):
            raise UserError(
                f"{folder / 'query.json'} is missing, and the sheet beside it has been edited.\n"
                "Restore the first from a copy, or move the sheet away and give it as data.labels."
            )
        self._remember(list(keys))
        write_query(folder / "query.csv", query, keys)
        columns = {name: v.tolist() for name, v in vars(query).items() if hasattr(v, "tolist")}
        columns["population"] = query.population
        if "importance" in columns:
            columns["weights"] = columns.pop("importance")
        record = {"query": columns, "select_s": select_s, "keys": list(keys.values())}
        atomic.write_text(folder / "query.json", json.dumps(record))
        self.importance.update(importance_of(query))

    def save_audit(self, ids: list[int]) -> None:
        atomic.write_text(self.root / "audit.json", json.dumps({"ids": ids, "of": self.items}))
        self.audit, self.audit_of = ids, self.items

    def save_validation(self, ids: list[int]) -> None:
        atomic.write_text(self.root / "validation.json", json.dumps(ids))
        self.validation = ids

    def record_embedded(self, round: int, count: int) -> None:
        counts = self.embedded + [count] * (round + 1 - len(self.embedded))
        atomic.write_text(self.root / "embedded.json", json.dumps(counts))
        self.embedded = counts

    def record_retraining(self) -> None:
        """The last row of metrics.csv no longer describes the model."""
        self._update_manifest(retrained_before_round=self.round)

    def record_doubts(self) -> None:
        """doubts.csv is new, so whatever is typed there is news, even if an earlier one said it."""
        self._update_manifest(doubts_written=self.manifest.get("doubts_written", 0) + 1)

    def record_stop(self, reason: str | None) -> None:
        self._update_manifest(stopped=reason)

    def add_class(self, name: str) -> None:
        """It can be answered at once. The model gains its output when the run is next opened."""
        if not name.strip() or name != name.strip() or not name.isprintable():
            raise UserError(
                f"{name!r} cannot name a class. Use visible text, with no outer spaces."
            )
        if name.casefold() in {"skip", *(known.casefold() for known in self.classes)}:
            raise UserError(f'The name "{name}" is taken. Choose another.')
        added = [*self.manifest.get("added_classes", []), name]
        self._update_manifest(classes=[*self.classes, name], added_classes=added)

    def leave_out(self, ids: list[int], why: str = "damaged") -> None:
        if self.catalog is None:
            raise UserError(f"Item {self.source.key(ids[0])} is damaged. Mend or remove it.")
        for id in ids if why in MEDDLED else ():
            log.warning("%s is %s, and is left out.", self.source.key(id), why)
        self.catalog.left_out |= dict.fromkeys(ids, why)
        self.catalog.save(self.root)

    def leave_out_changed(self, ids: Iterable[int]) -> None:
        """Those whose files have gone, or show another picture than when they were asked for."""
        if self.catalog is None:
            return
        listed = np.array([id for id in ids if id < self.items and id not in self.left_out], int)
        changed: dict[str, list[int]] = {}
        for id in listed[self.source.touched(listed)].tolist():
            if (file := self.source.file(id)) is None or not file.exists():
                changed.setdefault("gone", []).append(id)
            elif id in self.catalog.looks and look(file) != self.catalog.looks[id]:
                changed.setdefault("replaced", []).append(id)
        for why, some in changed.items():
            self.leave_out(some, why)

    def save_catalog(self) -> None:
        """After it was brought into line with a watched folder."""
        assert self.catalog
        self.catalog.stamp = ""  # So that the next start matches the files afresh.
        self.catalog.save(self.root)
        gone = sum(why == "missing" for why in self.left_out.values())
        self._update_manifest(items=self.items - gone)

    def append(self, answers: Iterable[Answer]) -> None:
        """Log the answers that say something new. Good ones are kept even if others are refused."""
        lines: dict[tuple[int, str | None], Line] = {}
        mistakes, query = [], self.open_query()
        purposes = dict.fromkeys(query.ids.tolist() if query and query.is_check else (), "check")
        originals = self.catalog.originals if self.catalog else {}
        purposes |= self.held_out
        try:
            for answer in answers:
                if mistake := self._mistake(answer):
                    mistakes.append(mistake)
                else:
                    answer = replace(answer, id=originals.get(answer.id, answer.id))
                    lines[int(answer.id), answer.source] = self._line(answer, purposes)
        finally:
            news = [line for line in lines.values() if self.log.is_news(line)]
            self._remember([line["id"] for line in news])
            self.log.append(news)
        if mistakes:
            raise UserError(listed(mistakes, "The other answers are saved."))

    @property
    def staged_weights(self) -> Path:
        """Where this round's weights wait until `finish_round`."""
        return self.round_folder(self.round) / "model.safetensors"

    def finish_round(self, measures: Row) -> None:
        """The new row of metrics.csv is what makes the round count as finished."""
        select_s = self.select_s(self.round)
        row = {"round": self.round, "labels": len(self.log.labels), "select_s": select_s} | measures
        query = self.open_query()
        if self.round < len(self.embedded) and not (query and query.is_check):
            row["embedded"] = self.embedded[self.round]
        weights = self.staged_weights if self.staged_weights.exists() else self.weights_file()
        self._write_history([*self.history, row | self.digests(weights)])
        self._publish_weights()

    def revise(self, measures: dict[int, Row], of_model: bool) -> None:
        """Replace the figures of the last model. measures: for each round that describes it."""
        rows, digests = list(self.history), self.digests(self.weights_file())
        query, bought = self.open_query(), self.log.labels.keys()
        checks = bought & query.ids.tolist() if query and query.is_check else ()
        more = len(bought) - len(checks) - rows[-1]["labels"] if of_model else 0
        for round, found in measures.items():
            row = without_figures(rows[round], of_model) | found | digests
            rows[round] = row | {"labels": max(row["labels"] + more, 0)}
        self._write_history(rows)

    def _write_history(self, rows: list[Row]) -> None:
        header = list(dict.fromkeys([*METRICS, *(name for row in rows for name in row)]))
        write_csv(self.root / "metrics.csv", header, (map(row.get, header) for row in rows))
        self.history = [{name: row.get(name) for name in header} for row in rows]

    def _update_manifest(self, **entries: object) -> None:
        if (manifest := self.manifest | entries) != self.manifest:
            atomic.write_text(self.root / "manifest.json", json.dumps(manifest, indent=2) + "\n")
            self.manifest = manifest

    def _remember(self, ids: list[int]) -> None:
        """Note what these files hold, so that their labels can follow them through a rename."""
        if self.catalog is None:
            return
        known = self.catalog.contents.keys() | self.catalog.left_out.keys()
        if new := [id for id in ids if id not in known and id < self.items]:
            self.catalog.contents |= zip(
                new, self.source.contents(np.array(new)) or [], strict=True
            )
            self.catalog.looks |= {id: look(self.source.file(id)) for id in new}
            self.catalog.save(self.root)

    def _publish_weights(self) -> None:
        if weights := self.weights_file():
            weights.replace(self.root / "model.safetensors")

    def _mistake(self, answer: Answer) -> str | None:
        if not 0 <= answer.id < len(self.source):
            return f"The labeler answered for id {answer.id}, which is not in the pool."
        if answer.label is not None and answer.label not in self.classes:
            hint = suggest(str(answer.label), self.classes)
            return (
                f"Item {self.source.key(answer.id)}: {answer.label!r} is not a class name. {hint}"
            )
        return None

    def _line(self, answer: Answer, purposes: dict[int, str]) -> Line:
        id = int(answer.id)
        line = {"id": id, "key": self.source.key(id), "label": answer.label, "round": self.round}
        if purpose := purposes.get(id) or self.log.latest.get(id, {}).get("purpose"):
            line["purpose"] = purpose
        if answer.source:
            line["source"] = answer.source
        return line | ({"status": answer.status} if answer.label is None else {})
