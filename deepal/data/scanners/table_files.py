"""The columns and the rows of a table's file."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from deepal.data import images, storage
from deepal.data.csv_format import SEPARATORS, cells, separator_of, start_of
from deepal.data.index import by_value
from deepal.data.parquet_images import parquet_file
from deepal.data.scanners.coco import coco_rows, is_coco
from deepal.data.scanners.splits import split_mentioned, split_named
from deepal.data.storage import ending
from deepal.data.workbook import HEADER_ROWS, WORKBOOK_SUFFIXES, worksheets
from deepal.errors import UserError
from deepal.runtime.keys import BATCH

PARQUET, JSON_LINES, CSV = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".csv", ".tsv")
JSON, LISTS = (".json",), (".txt", ".lst")
KINDS = PARQUET, JSON_LINES, CSV, WORKBOOK_SUFFIXES, JSON, LISTS  # In a folder, the first counts.
PARTITION = r"([^/=]+)=([^/]*)/"  # A folder that holds a column's value, as in label=cat/
LONGEST_ROW = 4 << 20  # bytes, in a CSV
JSON_BYTES = 4 << 20  # at a time
MOST_WHOLE_BYTES = 250_000_000  # of JSON or a workbook, which cannot be read in pieces
_ENDINGS = "|".join(suffix[1:] for suffix in sorted(images.SUFFIXES))
_PATH_AND_LABEL = (
    rf'(?i)^\s*"?(?P<path>.*?\.(?:{_ENDINGS}))"?(?:(?P<between>[\s,;|])[\s,;|]*(?P<label>.*?))?\s*$'
)

IsHeader = Callable[[list[str]], int]


class NoSuchColumn(UserError):
    """A table lacks the column that was named, or has no clear choice."""


@dataclass
class TableFile:
    """batches: of the columns that it is given. classes: the names that a column's numbers have.

    categories: the classes in their order, where the file lists them.
    """

    columns: list[str]
    batches: Callable[[list[str]], Iterator[Any]]
    classes: dict[str, list[str]] = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)


def open_table(file: storage.Listed, is_header: IsHeader) -> TableFile:
    """is_header: 0 for a row that is none, 1 for one that may be, and more for one that is."""
    suffix = ending(file.name)
    if suffix in PARQUET:
        return _parquet(file)
    if suffix in WORKBOOK_SUFFIXES:
        return _workbook(file, is_header)
    if suffix in JSON:
        return _json(file)
    return _json_lines(file) if suffix in JSON_LINES else _csv(file, is_header)


def _parquet(file: storage.Listed) -> TableFile:
    table = parquet_file(file)
    schema, groups = table.schema_arrow, range(table.num_row_groups)
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    named = {column: _class_names(feature) for column, feature in features.items()}

    folders = re.findall(PARTITION, file.name)
    partitions = {
        name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in folders
        if name not in (*schema.names, "y")  # Here that is a year, and no label.
    }

    def batches(columns: list[str]) -> Iterator[Any]:
        for batch in stored([column for column in columns if column not in partitions]):
            for name in partitions.keys() & columns:
                value = pa.scalar(partitions[name], pa.string())
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            yield batch

    def stored(columns: list[str]) -> Iterator[Any]:
        for group in groups:
            held = table.metadata.row_group(group)
            rows = (32 << 20) * held.num_rows // max(held.total_byte_size, 1)
            yield from table.iter_batches(min(max(rows, 16), 1 << 16), [group], columns)

    classes = {column: names for column, names in named.items() if names}
    return TableFile([*schema.names, *partitions], batches, classes)


def _class_names(feature: Any) -> list[str] | None:
    """The names in a Hugging Face ClassLabel, or in a list of those."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    return feature.get("names") or _class_names(feature.get("feature"))


def _csv(file: storage.Listed, is_header: IsHeader) -> TableFile:
    opener = partial(storage.opened, file)
    with opener() as raw:
        encoding, start = start_of(raw)
    if _is_list(start):
        return _list(file, encoding)
    least = 2 if separator_of(start, lambda row: is_header(row) > 1) else 1

    def is_the_header(row: list[str]) -> bool:
        return is_header(row) >= least

    if not (separator := separator_of(start, is_the_header)):
        splits = (next(cells(start.splitlines()[:1], other), []) for other in SEPARATORS)
        return TableFile(max(splits, key=len), lambda columns: iter(()))
    with io.TextIOWrapper(opener(), encoding, newline="") as text:
        rows: Any = cells(text, separator)
        header = [cell.lstrip("\ufeff").strip() for cell in next(filter(is_the_header, rows))]

    def batches(columns: list[str]) -> Iterator[Any]:
        options = {"skip_rows": rows.line_num, "column_names": header, "use_threads": False}
        options["encoding"] = encoding.removesuffix("-sig")
        types = dict.fromkeys(columns, pa.string())  # Or 007 would become 7.
        short: list[str] = []  # Rows without their last, empty cells. Arrow can only skip them.

        def set_aside(row: Any) -> str:
            short.append(row.text)
            return "skip" if row.actual_columns < row.expected_columns else "error"

        with opener() as plain:
            yield from csv.open_csv(
                plain,
                csv.ReadOptions(block_size=LONGEST_ROW, **options),
                csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside
                ),
                csv.ConvertOptions(column_types=types, include_columns=columns),
            )
        rest = (dict(zip(header, next(cells([row], separator)), strict=False)) for row in short)
        while some := [*islice(rest, BATCH)]:
            yield pa.RecordBatch.from_pylist(some, pa.schema(types))

    return TableFile(header, batches)


def _is_list(start: str) -> bool:
    lines = [line for line in start[:2000].splitlines() if line.strip()][:2]
    return bool(lines) and all(re.match(_PATH_AND_LABEL, line) for line in lines)


def _list(file: storage.Listed, encoding: str) -> TableFile:
    """With no header: a path on each line, and any label after it."""

    def batches(columns: list[str]) -> Iterator[Any]:
        with io.TextIOWrapper(storage.opened(file), encoding) as text:
            while lines := pa.array([x for x in text.readlines(JSON_BYTES) if x.strip()]):
                parts = pc.extract_regex(lines, _PATH_AND_LABEL)
                for line in lines.filter(parts.is_null())[:1].to_pylist():
                    raise ValueError(f"the line {line.strip()[:80]!r} names no image file")
                rests = pc.binary_join_element_wise(
                    parts.field("between"), parts.field("label"), ""
                )
                found = {"path": parts.field("path")}
                found["label"] = by_value(rests, lambda rest: _label_and_split(rest)[0])
                found["split"] = by_value(rests, lambda rest: _label_and_split(rest)[1])
                yield pa.record_batch(found).select(columns)

    return TableFile(["path", "label", "split"], batches)


def _label_and_split(rest: str) -> tuple[str, str]:
    """rest: of a line after its path, starting with the separator. Spaces may be in a name."""
    fields = [*filter(None, next(cells([rest[1:]], rest[0]), []))] if rest else []
    split = fields.pop() if len(fields) > 1 and split_named(fields[-1]) and rest[0] != " " else ""
    are_numbers = [bool(re.fullmatch(r"-?[\d.]+", field)) for field in fields]
    if len(fields) > 1 and not all(are_numbers) and (rest[0] != " " or sum(are_numbers) > 1):
        raise UserError(
            f"A list has several fields after a path: {rest.strip()[:80]!r}. Give it a header that "
            "names them, with one called label."
        )
    return " ".join(fields), split


def _workbook(file: storage.Listed, is_header: IsHeader) -> TableFile:
    """Every worksheet that has a header. A title such as "test" is its rows' split."""
    records, columns = [], list[str]()
    for title, rows in worksheets(io.BytesIO(_whole(file, "CSV")), file.place):
        top = [*islice(rows, HEADER_ROWS)]
        at = max(range(len(top)), key=lambda at: is_header(top[at]), default=None)
        if at is not None and is_header(top[at]):
            header, split = [cell.strip() for cell in top[at]], split_mentioned(title)
            further = {"split": split} if split else {}
            below = (row for row in chain(top[at + 1 :], rows) if any(row))
            records += [further | dict(zip(header, row, strict=False)) for row in below]
        columns = columns or next(filter(any, top), [])
    return _of_records(records) if records else TableFile(columns, lambda _: iter(()))


def _json(file: storage.Listed) -> TableFile:
    """COCO's, or a list of objects, or JSON Lines under this ending."""
    try:
        content = json.loads(_whole(file, "JSON Lines or Parquet"))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return _json_lines(file)
        raise
    if is_coco(content):
        rows, categories = coco_rows(content)
        table = _of_records(rows)
        # Its other fields, such as file_name and id, must not compete with these.
        table.columns = [x for x in table.columns if x not in ("file_name", "id", "coco_url")]
        return replace(table, categories=categories)
    if not (isinstance(content, list) and all(isinstance(row, dict) for row in content)):
        raise ValueError("it is neither COCO JSON nor a list of objects")
    return _of_records(content)


def _whole(file: storage.Listed, other_kind: str) -> bytes:
    if file.size > MOST_WHOLE_BYTES:
        raise UserError(
            f"{file.place} has {file.size:,} bytes, and the limit is {MOST_WHOLE_BYTES:,}. "
            f"Save its images and labels as {other_kind}."
        )
    return storage.read(file.place)


def _of_records(records: list[dict[str, Any]]) -> TableFile:
    def batches(columns: list[str]) -> Iterator[Any]:
        for some in (records[at : at + BATCH] for at in range(0, len(records), BATCH)):
            yield pa.record_batch({c: _array([row.get(c) for row in some]) for c in columns})

    return TableFile([*dict.fromkeys(name for row in records for name in row if name)], batches)


def _json_lines(file: storage.Listed) -> TableFile:
    def records() -> Iterator[list[dict[str, Any]]]:
        with storage.opened(file) as lines:
            while some := lines.readlines(JSON_BYTES):
                found = [json.loads(line) for line in some if line.strip()]
                if not all(isinstance(record, dict) for record in found):
                    raise ValueError("a line is no JSON object")
                yield found

    def batches(columns: list[str]) -> Iterator[Any]:
        for some in filter(None, records()):
            yield pa.record_batch({c: _array([row.get(c) for row in some]) for c in columns})

    names = dict.fromkeys(name for some in records() for record in some for name in record)
    return TableFile([*names], batches)


def _array(values: Sequence[Any]) -> Any:
    """Arrow's own reader would refuse a column that has numbers and text, or is empty at first."""

    def as_text(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(as_text, value)]
        if value is None or isinstance(value, dict):
            return value
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return pa.array([*map(as_text, values)])
