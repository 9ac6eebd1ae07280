"""What a run's events add up to."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deepal.config.run_config import RunConfig
from deepal.records import NONE_OF_THESE, Purpose, Query
from deepal.store import events, figures
from deepal.store.classes import Classes
from deepal.store.figures import Row
from deepal.store.items import ITEMS, ItemTable
from deepal.store.labels import LabelLog, Line
from deepal.store.people import People
from deepal.store.schemas import DataRecord, DrawnSample, FinishRecord, LabelLine, ResumeChange

METRICS = ("round", "labels", "accuracy", "train_s", "select_s")
NOTABLE_GROWTH = 0.02  # of the pool
_OF_QUERY = ("ids", "scores", "probabilities", "importance", "population", "finishing")


class RunState:
    """history: a row of metrics for each round that has ended. queries: by their rounds.

    embedded: for each round, how many items it chose among, where it did not wait for all.
    importance: the weight of each id that was asked for with one.
    groups: the code of each id that was asked for or held out, if the pool has groups.
    unknown: for a label of a multilabel run, the classes that came only after it was given.
    earlier: such a label while it is asked for again. It stays in use until the answer comes.
    class_history: each `class_list` so far. class_edits: those changes that were made on the page.
    before_removal: for a removed class, the labels' lines that then said whether it was present.
    raised: the budget that a command gave, and what the page has made of it.
    added_from: the first id that was added to the pool and has not been looked at yet.
    grown_at: the round in which the pool last changed so much that earlier figures stop nothing.
    stale_reading, stale_weights: after `Outdated`, until the data is read, and the model measured.
    The other fields are those of the events.
    """

    data: DataRecord
    class_list: Classes

    def __init__(self, root: Path, config: RunConfig) -> None:
        self.root, self.config = root, config
        self.item_table, self.log = ItemTable(root / ITEMS), LabelLog()
        self.people = People()
        self.class_history: list[Classes] = []
        self.class_edits: list[events.ClassesEdited] = []
        self.before_removal: dict[str, list[Line]] = {}
        self.raised: events.BudgetRaised | None = None
        self.history: list[Row] = []
        self.queries: dict[int, dict[str, Any]] = {}
        self.importance: dict[int, float] = {}
        self.audit: list[int] = []
        self.validation: list[int] = []
        self.checks: list[int] = []
        self.strange: list[int] = []
        self.groups: dict[int, int] = {}
        self.unknown: dict[int, set[str]] = {}
        self.earlier: dict[int, str] = {}
        self.added_from: int | None = None
        self.embedded: list[int] = []
        self.samples: list[DrawnSample] = []
        self.changes: list[ResumeChange] = []
        self.finish: FinishRecord | None = None
        self.stopped: str | None = None
        self.audit_among = self.doubt_lists = self.grown_at = 0
        self.auto_model = self.stale_reading = self.stale_weights = False

    def apply(self, commit: Iterable[events.Event]) -> None:
        items = self.items if self.history and not self.config.stream else None
        for event in commit:
            match event:
                case events.DataRead(data, auto_model):
                    self.data, self.auto_model = data, auto_model
                    self.stale_reading = False
                case events.ChangesAccepted(change):
                    self.changes.append(change)
                case events.ClassesSet(classes):
                    self._set_classes(Classes(**classes))
                case events.ItemsListed() | events.Identified() | events.LeftOut():
                    self.item_table.apply(event)
                case events.Asked(round, query):
                    self.queries[round] = query
                    self.importance |= zip(query["ids"], query.get("importance", ()), strict=False)
                case events.Answered(lines):
                    for line in lines:
                        self._answer(line)
                case events.Dissented(lines):
                    for line in lines:
                        self.people.add(line | {"refused": True})
                case events.DisputesDismissed(author, ids):
                    self.people.dismiss(author, ids)
                case events.Named(seat, name):
                    self.people.names[seat] = name
                case events.BudgetRaised(was, budget):
                    given = self.raised.was if self.raised and self.raised.budget == was else was
                    self.raised = events.BudgetRaised(given, budget)
                case events.ClassesEdited():
                    self.class_edits.append(event)
                case events.ClassKnown(name, ids):
                    for id in ids:
                        if rest := self.unknown.pop(id, set()) - {name}:
                            self.unknown[id] = rest
                case events.ClassUnknown(name, ids):
                    self.unknown |= {id: {name, *self.unknown.get(id, ())} for id in ids}
                case events.RoundEnded(row) | events.Remeasured(row):
                    self._set_metrics(row, replaces=isinstance(event, events.Remeasured))
                case events.AuditDrawn(ids, among):
                    self.audit, self.audit_among = ids, among
                case events.ValidationDrawn(ids):
                    self.validation = ids
                case events.ChecksDrawn(ids):
                    self.checks = ids
                case events.Grouped(ids, groups):
                    known = self.groups | dict(zip(ids, groups, strict=True))
                    self.groups = {id: group for id, group in known.items() if group is not None}
                case events.AddedCompared(strange):
                    if strange or self.items >= (1 + NOTABLE_GROWTH) * (self.added_from or 0):
                        self.grown_at = self.round
                    self.strange, self.added_from = strange, None
                case events.CandidatesCounted(round, count):
                    self.embedded += [count] * (round + 1 - len(self.embedded))
                case events.FinishSet(finish):
                    self.finish = finish
                case events.SampleDrawn(sample):
                    self.samples.append(sample)
                case events.SampleGrown(ids):
                    self.samples[-1] = self.samples[-1] | {"ids": self.samples[-1]["ids"] + ids}
                case events.DoubtsListed():
                    self.doubt_lists += 1
                case events.Stopped(reason):
                    self.stopped = reason
                case events.Outdated():
                    self.stale_reading = self.stale_weights = True
        if items is not None and self.items > items:
            self.added_from = self.added_from or items

    def _answer(self, line: LabelLine) -> None:
        id, is_by_run = line["id"], "change" in line
        before = self.earlier.pop(id, None) or self.log.latest.get(id, {}).get("label")
        self.log.add(line)
        self.people.add(line)
        is_asked_again = is_by_run and line["label"] is None and id in self.unknown
        if (is_asked_again or "disputed" in line) and before and self.class_list.fits(before):
            self.earlier[id] = before
        elif not is_by_run or line["label"] is None:
            self.unknown.pop(id, None)

    def _set_classes(self, classes: Classes) -> None:
        """With several classes an image, a label says nothing of a class that came after it."""
        news = classes.changes[len(self.class_list.changes) :] if self.class_history else ()
        for name in (old for old, new in news if new is None):
            known = (id for id in self.log.labels if name not in self.unknown.get(id, ()))
            self.before_removal[name] = [self.log.latest[id] for id in known]
        self.class_history.append(classes)
        if classes.multilabel and (labels := self.log.labels | self.earlier):
            before, changes = self.class_list, len(self.class_list.changes)
            offered = {classes.after(name, changes) for name in before.names if before.multilabel}
            for id, label in labels.items():
                unasked = {classes.after(name, changes) for name in self.unknown.pop(id, ())}
                said = {classes.after(name, changes) for name in before.of(label)}
                lacking = {x for x in classes.names if x in unasked or x not in offered} - said
                self.unknown |= {id: lacking} if lacking else {}
                if self.earlier.pop(id, None) and None not in said:
                    self.earlier[id] = classes.label([*map(str, said)])
        elif self.earlier:
            since = len(self.class_list.changes)
            renamed = ((id, classes.after(label, since)) for id, label in self.earlier.items())
            self.earlier = {id: label for id, label in renamed if label}
        self.class_list = classes

    def _set_metrics(self, row: Row, replaces: bool) -> None:
        """All rows get the same columns. `history` is replaced, so that views see the change."""
        number, rows = row["round"], self.history
        if not (number < len(rows) if replaces else number == len(rows)):
            raise ValueError(f"round {number} is out of turn")
        empty = dict.fromkeys([*METRICS, *(rows[0] if rows else ()), *row])
        rows = rows if rows and len(rows[0]) == len(empty) else [empty | old for old in rows]
        self.history = [*rows[:number], empty | row, *rows[number + 1 :]]
        self.stale_weights = False

    @property
    def classes(self) -> list[str]:
        return [*self.class_list.names]

    @property
    def takes_none_of_these(self) -> bool:
        """Whether "none of these" can be a class. A user's module has a fixed width."""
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
        return self.item_table.count or self.data["items"]

    @property
    def open_items(self) -> int:
        """How many of the data's items are neither answered nor left out."""
        items = self.items
        return items - sum(id < items for id in self.closed)

    @property
    def measured(self) -> list[Row]:
        """`history`, without the last model's figures if those are out of date."""
        of_model, of_audit = self.stale()
        stale = figures.latest(self.history) if of_audit else ()
        rows = enumerate(self.history)
        return [figures.without_figures(row, of_model) if n in stale else row for n, row in rows]

    @property
    def figures(self) -> Row:
        """The latest value of each metric of the saved model."""
        rows = self.measured[figures.latest(self.history).start :]
        return {name: value for row in rows for name, value in row.items() if value is not None}

    @property
    def open_audit(self) -> int:
        """How many of the audit's items still want an answer."""
        return len(set(self.audit) - (self.closed - self.unknown.keys()))

    @property
    def audit_lacks(self) -> int:
        """How many of the images that were added since it was drawn belong in the audit."""
        return max(round(len(self.audit) * (self.items / (self.audit_among or self.items) - 1)), 0)

    def stale(self) -> tuple[bool, bool]:
        """Whether the last figures are of another model, and whether the audit's are outdated."""
        rows = self.history[figures.latest(self.history).start :]
        now = self.digests(self.weights_file())
        of_model, of_audit = (
            any(now[name] not in (None, row.get(name)) for row in rows) for name in figures.DIGESTS
        )
        return of_model, of_model or of_audit

    def digests(self, weights: Path | None) -> Row:
        """Of the model and of the held-out labels. With no weights, the model's is None."""
        tested = [value for part, value in self.data["fingerprint"].items() if "test" in part]
        checksum, labels, left_out = figures.checksum_of(weights), self.log.labels, self.left_out
        held = [(id, labels.get(id), id in left_out) for id in self._audited_or_checked()]
        classes = [*self.classes, *self.class_list.changes]
        lacking = [self.audit_lacks] if self.audit_lacks else []
        return {
            "model_digest": checksum and figures.short_digest(checksum, tested, classes),
            "audit_digest": figures.short_digest(held, self.open_audit, *lacking),
        }

    def _audited_or_checked(self) -> list[int]:
        checks = (id for id, line in self.log.latest.items() if line.get("purpose") == "check")
        return sorted({*self.audit, *checks})

    @property
    def awaited(self) -> list[int]:
        """Ids that lost their labels to a change of the classes, and are to be asked for again."""
        again = filter(self.log.is_awaited, self.log.asked_again)
        return [id for id in again if id not in self.left_out]

    @property
    def second_opinions(self) -> list[int]:
        """Ids whose answers a finish has disputed, and that have had no second one yet."""
        settled, left_out = self.log.settled, self.left_out
        return [id for id in self.log.disputed if id not in settled and id not in left_out]

    @property
    def bought_to_finish(self) -> list[int]:
        return [id for id in self.log.labels if self.log.latest[id].get("finish")]

    @property
    def left_out(self) -> dict[int, str]:
        """Files that are missing, damaged or copies of others."""
        return self.item_table.left_out

    @property
    def originals(self) -> dict[int, int]:
        """For each copy of a file, the id that stands for it."""
        return self.item_table.originals

    @property
    def finishing(self) -> int | None:
        """A finish's first round after training, unless the run has gone back to training."""
        since = self.finish and self.finish["since"]
        if not since or figures.latest(self.history).start >= since:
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
        return self.closed.union(self.held_out, self.awaited, self.second_opinions)

    @property
    def measuring(self) -> set[int]:
        """Ids that are held out, or drawn for a check or a finish. They get no guess."""
        query = self.open_query()
        drawn = query.ids.tolist() if query and query.is_check else ()
        samples, originals = self.samples if self.finishing else (), self.originals
        blind = (originals.get(id, id) for sample in samples for id in sample["ids"])
        return {*self.held_out, *self._audited_or_checked(), *drawn, *blind, *self.second_opinions}

    @property
    def hidden_from_search(self) -> set[int]:
        """Ids that search must hide, because they measure the model."""
        held_out = {*self.held_out, *self._audited_or_checked()}
        return held_out | (self.measuring - self.log.settled)

    @property
    def held_out(self) -> dict[int, str]:
        """The purpose of each id that is set aside."""
        samples = {"check": self.checks, "validation": self.validation, "audit": self.audit}
        return {id: purpose for purpose, ids in samples.items() for id in ids}

    @property
    def held_groups(self) -> set[int]:
        """The codes of the groups that nothing is trained on."""
        return {self.groups[id] for id in self.held_out if id in self.groups}

    def keeps_raise(self, budget: int) -> bool:
        """Whether `budget` is one that the page has raised to the run's present budget."""
        return self.raised == events.BudgetRaised(budget, self.config.loop.budget)

    def key(self, id: int) -> str:
        """An answered item's key, as it is now."""
        table = self.item_table
        return table.keys[id] if id < table.count else self.log.latest[id]["key"]

    def class_counts(self) -> Counter[str]:
        """How many labels name each class, in the order of the classes."""
        counts, classes = Counter(dict.fromkeys(self.classes, 0)), self.class_list
        for label, count in Counter(self.log.labels.values()).items():
            counts.update(dict.fromkeys(classes.of(label), count))
        return counts

    def labels_for(self, purpose: Purpose) -> dict[int, str]:
        """The labels in use for `purpose`. A finish's become `train` if training goes on.

        The other labels in a held-out group are `unused`.
        """
        held_out, left_out, since = self.held_out, self.left_out, self.finishing
        held_groups = self.held_groups

        def purpose_of(id: int) -> str:
            line = self.log.latest[id]
            usual = "unused" if self.groups.get(id) in held_groups else "train"
            usual = "finish" if since and line.get("finish") == since else usual
            return held_out.get(id) or line.get("purpose", usual)

        labels = sorted((self.log.labels | self.earlier).items())
        return {
            id: label for id, label in labels if id not in left_out and purpose_of(id) == purpose
        }

    def is_corrected(self, notes: dict[str, str]) -> bool:
        """Whether a label has changed that the weights with these `notes` were trained on."""
        lines = self.log.lines
        count = int(notes.get("answers") or sum(line["round"] < self.round for line in lines))
        since = {line["id"] for line in lines[count:]} - self.held_out.keys()
        then = {x["id"]: x for x in lines[:count] if x["id"] in since}.values()
        trained = (x for x in then if x["label"] and not (x.get("purpose") or x.get("finish")))
        now = self.log.labels | self.earlier
        return any(line["label"] != now.get(line["id"]) for line in trained)

    def finish_with(self, **entries: Any) -> events.FinishSet:
        """The event that changes these entries of the finish."""
        assert self.finish
        return events.FinishSet(self.finish | entries)  # type: ignore[arg-type]

    def round_folder(self, round: int) -> Path:
        return round_folder(self.root, round)

    def query(self, round: int) -> Query | None:
        if not (record := self.queries.get(round)):
            return None
        return Query(**{name: x for name, x in record.items() if name in _OF_QUERY}, round=round)

    def asked(self, round: int) -> dict[int, str]:
        """The round's ids, with the keys that they had then."""
        record = self.queries.get(round)
        return dict(zip(record["ids"], record["keys"], strict=True)) if record else {}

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


def round_folder(root: Path, round: int) -> Path:
    return root / "rounds" / f"{round:03d}"
