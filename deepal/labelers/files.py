"""A person fills in each round's query.csv, beside a contact sheet of its images."""

import hashlib
import logging
import shlex
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Template

from deepal.errors import listed
from deepal.labelers.base import Labeler, LabelerContext, encode_picture
from deepal.labelers.sheet import Sheet, as_one, read_sheets, saved_forms
from deepal.labelers.spreadsheet import MAX_BYTES, has_code_page
from deepal.records import Answer, Query
from deepal.runtime import atomic
from deepal.store.tables import write_query

log = logging.getLogger(__name__)

PICTURE_SIDE = 320
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".fods", ".numbers", ".tsv", ".txt")


class Files(Labeler):
    """Earlier rounds' sheets are read too, so changing a cell there corrects its label."""

    _drawn_answers: object = None  # The answers that the contact sheet was last drawn with.

    def attach(self, desk: LabelerContext) -> None:
        super().attach(desk)
        self._logged_digests: dict[int, list[bytes]] = {}  # By round, once its answers are logged.
        self._context: object = None  # The classes and duplicates with which those were read.

    def submit(self, query: Query) -> None:
        run = self.desk.run
        folder, asked = run.round_folder(query.round), run.asked(query.round)
        if not (folder / "query.csv").exists():
            write_query(folder / "query.csv", run.query(query.round) or query, asked)
        # A watched stream submits every second, and drawing decodes every image.
        answers = query.round, [run.log.latest.get(id) for id in asked]
        outdated = len(query) < len(asked) and answers != self._drawn_answers
        if outdated or not (folder / "sheet.html").exists():
            atomic.write_text(folder / "sheet.html", self._contact_sheet(query.round, asked))
            self._drawn_answers = answers
        for suffix in UNSUPPORTED_SUFFIXES:
            if (other := folder / f"query{suffix}").exists():
                log.warning("%s is not read. Save it as .xlsx, .ods or CSV.", other)

    def poll(self) -> Iterator[Answer]:
        return read_sheets(self._changed_sheets())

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

    def _contact_sheet(self, round: int, keys: dict[int, str]) -> str:
        """Return one self-contained page that shows the images, in the order of query.csv."""
        template = Path(__file__).with_name("contact_sheet.html").read_text("utf-8")
        items = ((id, key, self._base64_jpeg(id)) for id, key in keys.items())
        page = Template(template, autoescape=True)
        return page.render(round=round, items=items, run=self.desk.run, skip=self.desk.skip_word)

    def _base64_jpeg(self, id: int) -> str | None:
        picture = self.desk.picture(id, PICTURE_SIDE)
        return None if picture is None else b64encode(encode_picture(picture, "jpeg")[0]).decode()

    def _changed_sheets(self) -> Iterator[Sheet]:
        """Yield the sheets with new answers or mistakes. Unchanged files are not parsed again."""
        run = self.desk.run
        originals = dict(run.originals)
        if (context := (run.class_list, originals)) != self._context:
            self._logged_digests, self._context = {}, context
        for round in range(run.round + 1):
            folder = run.round_folder(round)
            digests = _digests(folder)
            if digests and digests == self._logged_digests.get(round):
                continue
            files, asked = saved_forms(folder / "query.csv"), run.asked(round)
            if not (files and asked):
                continue
            sheet = as_one(self._read(file, round, asked) for file in files)
            if sheet.faults or any(self._is_news(answer, originals) for answer in sheet.answers):
                yield sheet
            elif digests == _digests(folder):  # It may have been saved while it was read.
                self._logged_digests[round] = digests

    def _read(self, file: Path, round: int, asked: dict[int, str]) -> Sheet:
        """Read one file. In a finished round, rows that were once read right only get a warning."""
        run = self.desk.run
        sheet = Sheet(file, asked, run.class_list, f"sheet {round}")
        originals = run.originals
        read = {originals.get(answer.id, answer.id) for answer in sheet.answers}
        if round == run.round or not sheet.faults or sheet.non_ascii_faults < sheet.faults:
            return sheet
        # Each bad row needs a logged answer from this sheet that a wrong encoding could now hide.
        unread = [line for id, line in run.log.said_by(sheet.source).items() if id not in read]
        hidden = sum(not f"{x.get('said', x['label'])}{x['key']}".isascii() for x in unread)
        if sheet.faults <= hidden and has_code_page(file):
            kept = "The labels that were saved from these rows earlier still count."
            log.warning("%s", listed(sheet.mistakes, kept, sheet.faults))
            sheet.mistakes, sheet.faults = [], 0
        return sheet

    def _is_news(self, answer: Answer, originals: dict[int, int]) -> bool:
        line = {"id": originals.get(answer.id, answer.id), "label": answer.label}
        status = answer.status if answer.label is None else None
        return self.desk.run.log.is_news(line | {"source": answer.source, "status": status})


def _digests(folder: Path) -> list[bytes]:
    """Hash the files of a round's sheet, since an edit may keep a file's size and time."""
    digests = []
    try:
        for path in saved_forms(folder / "query.csv"):
            if path.stat().st_size > MAX_BYTES:
                return []
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
    except OSError:  # Reading the sheet will say what is wrong, if anything is.
        return []
    return digests
