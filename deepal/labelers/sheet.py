"""The answers in a sheet of labels, and its mistakes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from deepal.data.csv_format import MISREAD
from deepal.data.workbook import WORKBOOK_SUFFIXES
from deepal.errors import MOST_SHOWN, SheetError, UserError, listed
from deepal.labelers.cells import LabelReader, NameLookup, plain, quoted
from deepal.labelers.spreadsheet import Row, is_workbook, read_rows
from deepal.records import Answer
from deepal.store.classes import Classes


class Sheet:
    """The CSV or workbook at `path`, about the `items` (id → key).

    Reading `answers` sets `faults`, the count of mistakes, and `mistakes`, the first few messages.
    non_ascii_faults: the faults whose label or item name is not ASCII, and so may be misread.
    """

    def __init__(self, path: Path, items: Mapping[int, str], classes: Classes, source: str) -> None:
        self.path, self.items, self.classes, self.source = path, items, classes, source
        self.keys = NameLookup({key: id for id, key in items.items()})
        self.labels = LabelReader(classes)
        self.mistakes: list[str] = []
        self.faults = self.non_ascii_faults = 0

    @cached_property
    def answers(self) -> list[Answer]:
        found: dict[int, tuple[int | str, Answer]] = {}
        conflicts: dict[int, int | str] = {}
        for number, answer in self._answers():
            if found.setdefault(answer.id, (number, answer))[1].label != answer.label:
                conflicts.setdefault(answer.id, number)
        for id, second in conflicts.items():
            first, _ = found.pop(id)
            self._add_mistake(
                f"{self.path}, rows {first} and {second}: {self.items[id]} has two labels."
            )
        return [answer for _, answer in found.values()]

    def _answers(self) -> Iterator[tuple[int | str, Answer]]:
        try:
            for number, row in self._rows():
                if "class" in row and self._uses_class_column:
                    row["label"] = row["class"]
                cell = row.get("label", "")
                try:
                    self._require_whole(cell, row.get("beside") or self._rest_of_label(cell, row))
                    if plain(cell) or cell.strip() in self.labels.exact:  # A quote may be a class.
                        yield number, Answer(self._id(row), self._label(cell), source=self.source)
                    else:
                        self._note_empty(row)
                except UserError as error:
                    item = row.get("id") or row.get("key", "")
                    self.non_ascii_faults += not (cell + item).isascii()
                    may_be_misread = not ("".join(row.values()).isascii() or is_workbook(self.path))
                    self._add_mistake(
                        f"{self.path}, row {number}: {error}" + f" {MISREAD}" * may_be_misread
                    )
        except SheetError as error:
            self._add_mistake(str(error))

    def _note_empty(self, row: dict[str, str]) -> None:
        """A hook for a row with an empty label, which by default is just not answered yet."""

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.path)

    @cached_property
    def _uses_class_column(self) -> bool:
        """Whether the `class` column has the names, and `label` only numbers or nothing."""
        pairs = set()
        with suppress(SheetError):  # `answers` reports it.
            for _, row in self._rows():
                pairs.add((plain(row.get("label", "")), self.labels.find(row.get("class", ""))))
        labels = {label for label, _ in pairs if label}
        known = {label for label in labels if self.labels.find(label)}
        if labels and (known == labels or not all(map(str.isdecimal, known))):
            return False
        numbered = [label for label, name in pairs if name and (label.isdecimal() or not labels)]
        return bool(numbered) and (not labels or len(numbered) == len({*numbered}))

    def _add_mistake(self, message: str) -> None:
        self.faults += 1
        if self.faults <= MOST_SHOWN:
            self.mistakes.append(message)

    def _id(self, row: dict[str, str]) -> int:
        """Find the row's item. Its key may be garbled, but must not be that of another item."""
        by_key, cell = self.keys.find(row.get("key", "")), plain(row.get("id", ""))
        digits = re.sub(
            r"[ ,.'](?=\d{3}\b)|[.,]0*$", "", normalize("NFKC", row.get("id", "")).strip()
        )
        id = int(digits) if re.fullmatch(r"\d{1,18}", digits) else None
        if id is not None and id in self.items and by_key not in (None, id):
            raise UserError(f'id {id} is "{self.items[id]}", but the key names another item.')
        if by_key is not None:
            return by_key
        if id is None or id not in self.items:
            name = quoted(row.get("key") or cell)
            raise UserError(f"{name} is not an item that this sheet can label.")
        return id

    def _rest_of_label(self, cell: str, row: dict[str, str]) -> str:
        """Return the next cell of an overlong row, if the two together form a label."""
        rest = row.get("next", "")
        wholes = (f"{cell}{mark}{rest}" for mark in (",", ", ", ".", "|"))
        return rest if cell.strip() and any(map(self.labels.find, wholes)) else ""

    def _require_whole(self, cell: str, beside: str) -> None:
        """Refuse a label that a separator has split in two. A note beside it is allowed."""
        if not beside.strip():
            return
        if not cell.strip():
            if self.labels.find(beside):
                raise UserError(f"{quoted(beside)} is beside the label column. Move it there.")
            return
        joined = (f"{cell}{mark}{beside}" for mark in (",", ", ", "."))
        if {*map(self.labels.find, (beside, *joined))} - {None, self.labels.find(cell)}:
            raise UserError(
                f"the label {quoted(cell)} goes on in the next cell, {quoted(beside)}. "
                "Put all of it in one cell, in quotes if it holds the separator."
            )

    def _label(self, cell: str) -> str | None:
        return self.labels.read(cell, hint=self.faults < MOST_SHOWN)


def saved_forms(csv: Path) -> list[Path]:
    """The CSV, and any workbook that it was saved as."""
    return [
        path for end in (".csv", *WORKBOOK_SUFFIXES) if (path := csv.with_suffix(end)).is_file()
    ]


def as_one(sheets: Iterable[Sheet]) -> Sheet:
    """Merge the saved forms of one sheet. For each item, the newest file's answer counts."""
    *others, last = ordered = sorted(sheets, key=lambda sheet: sheet.path.stat().st_mtime)
    last.answers = [*{one.id: one for sheet in ordered for one in sheet.answers}.values()]
    for other in others:
        last.mistakes, last.faults = last.mistakes + other.mistakes, last.faults + other.faults
    return last


def read_sheets(sheets: Iterable[Sheet]) -> Iterator[Answer]:
    """Yield every good answer, and only then raise for the bad rows, so that none is lost."""
    mistakes, faults, good = [], 0, 0
    for sheet in sheets:
        answers = sheet.answers
        yield from answers
        mistakes += sheet.mistakes
        faults += sheet.faults
        good += len(answers) if sheet.faults else 0
    if faults:
        cure = f"The other {good} labels are saved. Correct that and run the same command again."
        raise SheetError(listed(mistakes, cure, faults))
