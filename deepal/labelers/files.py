"""A person fills in each round's query.csv, beside a contact sheet of its images."""

import hashlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path

from deepal.labelers.base import Labeler
from deepal.labelers.contact_sheet import contact_sheet
from deepal.labelers.desk import LabelerContext
from deepal.labelers.sheet import Sheet, as_one, read_sheets, saved_forms
from deepal.labelers.spreadsheet import MOST_BYTES
from deepal.records import Answer, Query
from deepal.runtime import atomic
from deepal.store.tables import write_query

log = logging.getLogger(__name__)

UNREAD = (".xls", ".xlsb", ".fods", ".numbers", ".tsv", ".txt")


class Files(Labeler):
    """Earlier rounds' sheets are read too, so changing a cell there corrects its label."""

    _marked: object = None  # The answers that the contact sheet was last drawn with.

    def attach(self, desk: LabelerContext) -> None:
        super().attach(desk)
        self._logged: dict[int, list[bytes]] = {}  # Each round's files, once all in them is logged.
        self._terms: object = None  # What else decides how a sheet is read.

    def submit(self, query: Query) -> None:
        run = self.desk.run
        folder, asked = run.round_folder(query.round), run.asked(query.round)
        if not (folder / "query.csv").exists():
            write_query(folder / "query.csv", run.query(query.round) or query, asked)
        # A watched stream submits every second, and drawing decodes every image.
        marks = query.round, [run.log.latest.get(id) for id in asked]
        outdated = len(query) < len(asked) and marks != self._marked
        if outdated or not (folder / "sheet.html").exists():
            atomic.write_text(folder / "sheet.html", contact_sheet(self.desk, query.round, asked))
            self._marked = marks
        for other in (f for end in UNREAD if (f := folder / f"query{end}").exists()):
            log.warning("%s is not read. Save it as .xlsx, .ods or CSV.", other)

    def poll(self) -> Iterator[Answer]:
        return read_sheets(self._sheets_with_news())

    def instructions(self) -> str:
        run, query = self.desk.run, self.desk.run.open_query()
        folder, left = run.round_folder(run.round), len(run.unanswered(query)) if query else 0
        may_proceed = not (run.finishing or run.awaited)
        has_stale = any(map(run.log.is_awaited, run.log.said_by(f"sheet {run.round}")))
        return (
            f"{left} items need a label. Either label them in the browser:\n"
            f"  deepal label {shlex.quote(str(run.root))}\n"
            f"or look at {folder / 'sheet.html'}, fill in the label column of\n"
            f'{folder / "query.csv"} ("{self.desk.skip_word}" skips an item), '
            "and run the same command again."
            + " Cells that name a removed class need another." * has_stale
            + "\nTo go on without the rest, add loop.proceed=true." * may_proceed
        )

    def _sheets_with_news(self) -> Iterator[Sheet]:
        """A sheet is passed over only while its bytes are those whose answers the log holds."""
        run = self.desk.run
        originals = dict(run.originals)
        if (terms := (run.class_list, originals)) != self._terms:
            self._logged, self._terms = {}, terms
        for round in range(run.round + 1):
            folder = run.round_folder(round)
            digests = _digests(folder)
            if digests and digests == self._logged.get(round):
                continue
            files, asked = saved_forms(folder / "query.csv"), run.asked(round)
            if not (files and asked):
                continue
            sheet = as_one(Sheet(file, asked, run.class_list, f"sheet {round}") for file in files)
            if sheet.faults or any(self._is_news(answer, originals) for answer in sheet.answers):
                yield sheet
            elif digests == _digests(folder):  # It may have been saved while it was read.
                self._logged[round] = digests

    def _is_news(self, answer: Answer, originals: dict[int, int]) -> bool:
        line = {"id": originals.get(answer.id, answer.id), "label": answer.label}
        status = answer.status if answer.label is None else None
        return self.desk.run.log.is_news(line | {"source": answer.source, "status": status})


def _digests(folder: Path) -> list[bytes]:
    """Of a round's sheet, or none. An edit may keep a file's size and its time."""
    digests = []
    try:
        for path in saved_forms(folder / "query.csv"):
            if path.stat().st_size > MOST_BYTES:
                return []
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    except OSError:  # Reading the sheet will say what is wrong, if anything is.
        return []
    return digests
