"""The columns and the rows of a CSV, Parquet or JSON Lines file."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import csv

from deepal.data import storage
from deepal.data.csv_format import SEPARATORS, cells, separator_of, start_of
from deepal.data.parquet_images import parquet_file
from deepal.data.storage import ending
from deepal.errors import UserError
from deepal.runtime.keys import BATCH

PARQUET, JSON_LINES, CSV = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".csv", ".tsv")
KINDS = PARQUET, JSON_LINES, CSV
PARTITION = r"([^/=]+)=([^/]*)/"  # A folder that holds a column's value, as in label=cat/
LONGEST_ROW = 4 << 20  # bytes, in a CSV
JSON_BYTES = 4 << 20  # at a time


class NoSuchColumn(UserError):
    """A table lacks the column that was named, or has no clear choice."""


@dataclass
class TableFile:
    """batches: of the columns that it is given. classes: the names that a column's numbers have."""

    columns: list[str]
    batches: Callable[[list[str]], Iterator[Any]]
    classes: dict[str, list[str]] = field(default_factory=dict)


def open_table(file: storage.Listed, is_header: Callable[[list[str]], object]) -> TableFile:
    if ending(file.name) in PARQUET:
        return _parquet(file)
    return _json_lines(file) if ending(file.name) in JSON_LINES else _csv(file, is_header)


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


def _csv(file: storage.Listed, is_header: Callable[[list[str]], object]) -> TableFile:
    opener = partial(storage.opened, file)
    with opener() as raw:
        encoding, start = start_of(raw)
    if not (separator := separator_of(start, is_header)):
        splits = (next(cells(start.splitlines()[:1], other), []) for other in SEPARATORS)
        return TableFile(max(splits, key=len), lambda columns: iter(()))
    with io.TextIOWrapper(opener(), encoding, newline="") as text:
        rows: Any = cells(text, separator)
        header = [cell.lstrip("\ufeff").strip() for cell in next(filter(is_header, rows))]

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
