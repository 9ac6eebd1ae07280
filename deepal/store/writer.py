"""An open run: turning queries, answers and metrics into its events."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepal.data import Source
from deepal.data.encoded import GONE, ImageSource
from deepal.data.groups import NO_GROUP
from deepal.data.reader import GONE_VERSION
from deepal.errors import SheetError, UserError, listed, suggest
from deepal.records import NONE_OF_THESE, Answer, Ids, Query, SimulatedAnswer
from deepal.store.committing import WritableRun
from deepal.store.event_log import EVENTS
from deepal.store.events import (
    Answered,
    Asked,
    Event,
    FinishSet,
    Grouped,
    LeftOut,
    Remeasured,
    RoundEnded,
    Stopped,
)
from deepal.store.figures import Row, without_figures
from deepal.store.items import identified
from deepal.store.labels import Line
from deepal.store.reclassing import adding
from deepal.store.reconcile import Match
from deepal.store.schemas import FinishRecord
from deepal.store.tables import is_filled_in

log = logging.getLogger(__name__)


class Items(NamedTuple):
    """A run's items under its ids, and the classes as the data names them.

    pool: as it was loaded. shown: as a labeler sees it, with any synthetic items after it.
    groups: the code of each id of the pool, if that has several groups.
    """

    pool: Source
    shown: Source
    classes: Sequence[str]
    groups: Ids | None = None


class Store(WritableRun):
    """Made by `open_store`, which holds the lock."""

    def __init__(self, root: Path, items: Items) -> None:
        super().__init__(root)
        self.pool, self.source, self.data_classes, self.pool_groups = items
        self._reserved: tuple[set[int], Ids] = set(), np.empty(0, np.int64)
        self._publish_weights()

    def save_query(self, query: Query, select_s: float) -> None:
        sheet = self.round_folder(query.round) / "query.csv"
        if is_filled_in(sheet):
            raise UserError(
                f"{sheet} has been edited, but {EVENTS} lacks its query.\n"
                "Restore that from a copy, or move the sheet away and give it as data.labels."
            )
        sheet.unlink(missing_ok=True)
        self.identify(ids := query.ids.tolist())
        record = {name: v.tolist() for name, v in vars(query).items() if isinstance(v, np.ndarray)}
        record |= {"population": query.population, "finishing": query.finishing}
        record |= {"keys": [*map(self.source.key, ids)], "select_s": select_s}
        self.commit(Asked(query.round, record))

    def begin_finish(self, error: float, recall: Mapping[str, float], out: Path) -> None:
        """A finish that is under way takes the new goal, and keeps its samples and answers."""
        finish = FinishRecord(
            error=float(error),
            out=str(out),
            owner=str(self.root.resolve()),
            since=self.finishing or self.round,
            budget=self.config.loop.budget,
            expected=0,
            written=None,
            recall={**recall},
            class_changes=len(self.class_list.changes),
        )
        self.commit(FinishSet(finish), Stopped(None))

    def record_stop(self, reason: str | None) -> None:
        if reason != self.stopped:
            self.commit(Stopped(reason))

    def identify(self, ids: Iterable[int], outdated: Iterable[int] = ()) -> None:
        """Record what these items hold, so that their labels never pass to others.

        outdated: further ids, whose recorded identities are to be replaced.
        """
        known, ids = self.item_table.identities, [*ids]
        new = (id for id in ids if id not in known and id not in self.left_out)
        due = sorted(id for id in {*new, *outdated} if id < len(self.pool))
        now = zip(due, self.pool.identities(np.array(due, np.int64)), strict=False)
        found = {id: identity for id, identity in now if identity.digest != GONE}
        for id in (id for id in found if id in known and not found[id].digest):
            found[id] = found[id]._replace(digest=known[id].digest)  # digests_train.npy is gone.
        self.commit(*identified(found), *self.grouping(ids))

    def grouping(self, ids: Iterable[int]) -> list[Event]:
        """The event that records the groups of these items, unless that is done."""
        codes = self.pool_groups
        now = {id: None if codes is None else int(codes[id]) for id in ids if id < len(self.pool)}
        news = {id: code for id, code in now.items() if code not in (NO_GROUP, self.groups.get(id))}
        return [Grouped([*news], [*news.values()])] if news else []

    @property
    def reserved(self) -> Ids:
        """All the ids of the held-out groups."""
        if (held := self.held_groups) != self._reserved[0] and self.pool_groups is not None:
            self._reserved = held, np.flatnonzero(np.isin(self.pool_groups, [*held]))
        return self._reserved[1]

    def relist(self, match: Match) -> None:
        """Bring the item table up to date with a watched folder."""
        match.save_keys(self.item_table)
        self.commit(*match.events)
        self.identify((), match.touched)

    def leave_out(self, ids: list[int], why: str) -> None:
        if ids and not self.item_table.count:
            raise UserError(f"Item {self.source.key(ids[0])} is damaged. Mend or remove it.")
        for id in ids if why != "damaged" else ():
            log.warning("%s is %s, and is left out.", self.source.key(id), why)
        if ids:
            self.commit(LeftOut(ids, why, []))

    def leave_out_unreadable(self, ids: list[int]) -> None:
        """A file that has gone since it was listed is not damaged, and counts if it returns."""
        self.leave_out_changed(ids)
        self.leave_out([id for id in ids if id not in self.left_out], "damaged")

    def leave_out_changed(self, ids: Iterable[int]) -> None:
        """Leave out local files that are gone, or changed their picture since being asked."""
        files, asked = self.pool, self.item_table.identities
        if not (isinstance(files, ImageSource) and files.reader.is_local):
            return
        in_use = np.fromiter((id for id in ids if id not in self.left_out), np.int64)
        in_use = in_use[in_use < len(files)]
        versions = files.versions(in_use)
        self.leave_out(in_use[versions == GONE_VERSION].tolist(), "gone")
        is_known = np.isin(in_use, [*asked]) & (versions != GONE_VERSION)
        now = zip(in_use[is_known].tolist(), versions[is_known].tolist(), strict=True)
        rewritten = [id for id, version in now if version != asked[id].version]
        looks = zip(rewritten, files.looks(np.array(rewritten, int)), strict=True)
        self.leave_out([id for id, look in looks if look != asked[id].look], "replaced")

    def append(self, answers: Iterable[Answer]) -> None:
        """Log the answers that say something new. Good ones are kept even if others are refused."""
        said: dict[tuple[int, str | None], Line] = {}
        mistakes: list[str] = []
        query, news = self.open_query(), []
        purposes = dict.fromkeys(query.ids.tolist() if query and query.is_check else (), "check")
        purposes |= self.held_out
        since = self.finishing
        try:
            for answer in answers:
                with _noted_in(mistakes):
                    line = self._line(answer, purposes, since)
                    said[line["id"], answer.source] = line
        finally:
            for line in filter(self.log.is_news, said.values()):
                with _noted_in(mistakes):
                    news.append(self._in_present_names(line))
            news = [x for x in news if self.log.is_news(x) and not self._is_respelt(x)]
            self.identify(line["id"] for line in news)
            self.commit(*[Answered(news)] * bool(news))
        if mistakes:
            raise SheetError(listed(mistakes, "The other answers are saved."))

    def withdraw(self, emptied: Mapping[str, set[int]]) -> None:
        """Take labels back. emptied: by source, the ids that it no longer labels.

        A label from elsewhere stays, and one that the source had overruled counts again.
        """
        lines = []
        for id in sorted({id for ids in emptied.values() for id in ids}):
            sources = [source for source, ids in emptied.items() if id in ids]
            blank = {"id": id, "key": self.key(id), "label": None, "round": self.round}
            undone = [blank | {"source": source, "status": "undone"} for source in sources]
            if not (undone := [*filter(self.log.is_news, undone)]):
                continue
            latest, standing = self.log.latest[id], self.log.standing(id, without=sources)
            if latest.get("source") in sources:
                lines += undone + self._said_again(standing)
        if lines:
            self.commit(Answered(lines))
            log.info(
                "%d labels are taken back, since their cells are empty now.",
                len({x["id"] for x in lines}),
            )

    @property
    def staged_weights(self) -> Path:
        """Where this round's weights wait until `finish_round`."""
        return self.round_folder(self.round) / "model.safetensors"

    def finish_round(self, measures: Row) -> None:
        select_s = self.queries[self.round]["select_s"]
        row = {"round": self.round, "labels": len(self.log.labels), "select_s": select_s} | measures
        query = self.open_query()
        if self.round < len(self.embedded) and not (query and (query.is_check or query.finishing)):
            row["embedded"] = self.embedded[self.round]
        weights = self.staged_weights if self.staged_weights.exists() else self.weights_file()
        self.commit(RoundEnded(row | self.digests(weights)))
        self._publish_weights()

    def revise(self, measures: dict[int, Row], of_model: bool) -> None:
        """Replace the figures of the last model. measures: for each round that describes it."""
        rows, digests = list(self.history), self.digests(self.weights_file())
        query, since = self.open_query(), self.finishing
        finished = (id for id, line in self.log.latest.items() if line.get("finish") == since)
        bought = self.log.labels.keys() - ({*finished} - self.held_out.keys() if since else ())
        checks = bought & {*query.ids.tolist()} if query and query.is_check else ()
        counted = next(row["labels"] for row in reversed(rows) if not row.get("finishing"))
        more = len(bought) - len(checks) - counted if of_model else 0
        for round, found in measures.items():
            if rows[round].get("finishing"):
                rows[round] = rows[round] | digests
            else:
                row = without_figures(rows[round], of_model) | found | digests
                rows[round] = row | {"labels": max(row["labels"] + more, 0)}
        self.commit(*(Remeasured(rows[round]) for round in measures))

    def _said_again(self, line: Line | None) -> list[Line]:
        """Repeat an earlier answer in today's names, unless its class was removed."""
        if not (line and line["label"] and (label := self.class_list.present(line["label"]))):
            return []
        said = {"said": line["label"]} if label != line["label"] else {}
        kept = {name: value for name, value in line.items() if name != "change"}
        return [said | kept | {"label": label, "round": self.round}]

    def _publish_weights(self) -> None:
        if weights := self.weights_file():
            weights.replace(self.root / "model.safetensors")

    def _line(self, answer: Answer, purposes: dict[int, str], finishing: int | None) -> Line:
        """The log's line, with the label as given. A correction keeps the earlier purpose."""
        if not 0 <= answer.id < len(self.source):
            raise UserError(f"The labeler answered for id {answer.id}, which is not in the pool.")
        id = int(self.originals.get(answer.id, answer.id))
        line = {"id": id, "key": self.source.key(id), "label": answer.label, "round": self.round}
        before = self.log.latest.get(id, {})
        bought_in = before.get("finish") if before else finishing
        further = {
            "purpose": purposes.get(id) or before.get("purpose"),
            "finish": None if self.log.is_awaited(id) else bought_in,  # Those are for training.
            "source": answer.source,
            "by": answer.by,
            "seat": answer.seat,
            "undone_by": answer.undone_by,
            "searched": answer.searched,
            "simulated": isinstance(answer, SimulatedAnswer),
            "status": answer.label is None and answer.status,
        }
        return line | {name: value for name, value in further.items() if value}

    def _is_respelt(self, line: Line) -> bool:
        """Whether a cell is unchanged, and only its class was respelt, as ant to Ant."""
        known = self.log.last_said(line)
        if not (line.get("source") and line["label"] and known.get("label")):
            return False
        said = (str(x.get("said", x["label"])).casefold() for x in (known, line))
        then, now = ({*self.class_list.of(words)} for words in said)
        return then == now and self.class_list.present(known["label"]) == line["label"]

    def _in_present_names(self, line: Line) -> Line:
        if (said := line["label"]) is None:
            return line
        if said == NONE_OF_THESE and said not in self.classes and self.takes_none_of_these:
            self.commit(*adding(self, said)[0])
        classes = self.class_list
        names = classes.of(said) if isinstance(said, str) else [said]
        is_data = line.get("source") == "folder"
        become = classes.of_data(self.data_classes).get if is_data else classes.now
        for name in (name for name in names if become(name) not in self.classes):
            why = "was removed" if name in classes.former else "is not a class name"
            hint = suggest(str(name), self.classes)
            where = f", in {line['source']}" if line.get("source") and not is_data else ""
            where = re.sub(r"sheet (\d+)", r"the query.csv of round \1", where)
            raise UserError(f"Item {line['key']}{where}: {name!r} {why}. {hint}")
        label = classes.label([str(become(name)) for name in names])
        return line if label == said else line | {"label": label, "said": said}


@contextmanager
def _noted_in(mistakes: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as mistake:
        mistakes.append(str(mistake))
