"""The scanner of tables, whose rows hold paths, URLs or the images' bytes."""

import base64
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from deepal.config.secrets import DROPPED_FROM_URL, without_secrets
from deepal.data import storage
from deepal.data.groups import GROUP
from deepal.data.index import by_value, index_rows, indexed, leave_note, notes_of
from deepal.data.scanners.key_folders import KeyFolders
from deepal.data.scanners.labels import parsed_labels
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import split_mentioned, split_named, split_of_file
from deepal.data.scanners.table_files import KINDS, PARQUET, NoSuchColumn, TableFile, open_table
from deepal.data.source import class_names
from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.runtime.keys import Columns

USUAL_COLUMNS = {
    "image": [
        "image",
        "img",
        "path",
        "file",
        "filename",
        "filepath",
        "imagepath",
        "imgpath",
        "imagefile",
        "url",
        "imageurl",
        "uri",
        "imageuri",
        "imagebytes",
        "bytes",
        "jpg",
        "jpeg",
        "png",
        "photo",
        "picture",
    ],
    "label": "label labels class classes classname category target tags y".split(),  # noqa: SIM905
    "split": ["split", "subset", "set", "partition", "dataset", "phase", "usage"],
    "name": ["key", "id", "imageid", "name", "filename", "path", "imagepath"],
}
# A data URL, or what the base 64 of a JPEG, a PNG, a GIF or a WebP starts with.
_ENCODED = r"^(data:[^,]*;base64,|/9j/|iVBORw0KGgo|R0lGOD|UklGR)"


def scan_tables(
    place: str,
    classes: Sequence[str],
    cache: Path,
    image: str | None = None,
    label: str | None = None,
    group: str | None = None,
) -> Scan:
    """A folder's files of one kind: Parquet, or else JSON Lines, or else CSV."""
    root, files = storage.find(place)
    kinds = [[file for file in files if storage.ending(file.name) in kind] for kind in KINDS]
    tables, *others = [*filter(None, kinds)] or [files * (len(files) == 1)]
    if not tables:
        raise UserError(f"There is no table at {place}. Give a .csv, .parquet or .jsonl file.")
    remarks = [f"Passed over tables of another kind, such as {kind[0].name}." for kind in others]
    indexer = TableIndexer(image, label, group)
    indexes = indexed(root, tables, indexer, repr(indexer), cache)
    columns = dict.fromkeys(map(tuple, notes_of(indexes)))
    for images, labels in dict.fromkeys(names[:2] for names in columns):
        said = f'the labels in "{labels}"' if labels else "no column has labels"
        remarks.append(f'The images are in the column "{images}", and {said}.')
    index, labelled = Columns(indexes), all(labels for _, labels, _ in columns)
    scan = Scan("table", root, index, classes, remarks, KeyFolders(index, classes), labelled)
    scan.grouped_by = next((group for *_, group in columns if group), None)
    if not classes and storage.ending(tables[0].name) in PARQUET:
        scan.classes = _stated_classes(scan, tables[0])
    return scan


def _stated_classes(scan: Scan, parquet: storage.Listed) -> list[str]:
    """The class names in a Parquet file's metadata, in their order, including unused ones."""
    if not (stated := [*map(class_names, open_table(parquet, bool).classes.values())]):
        return []
    used = {name for some in parsed_labels(scan, multilabel=True) for name in some or ()}
    return next((names for names in stated if used <= {*names}), [])


@dataclass(frozen=True)
class TableIndexer:
    """image, label, group: the columns, if they were given."""

    image: str | None
    label: str | None
    group: str | None

    def __call__(self, file: storage.Listed, kept_bytes: Path) -> Iterator[Any]:
        try:
            table = open_table(file, self._is_header)
            yield from self._rows(file, table, kept_bytes)
        except UserError:
            raise
        except (pa.ArrowException, ValueError, OSError, RecursionError) as error:
            cause = without_secrets(str(error).partition("\n")[0][:300], mark=None)
            raise UserError(
                f"{file.place} cannot be read as a table ({cause}).\nMend it. Save a CSV as UTF-8."
            ) from error

    def _rows(self, file: storage.Listed, table: TableFile, kept_bytes: Path) -> Iterator[Any]:
        image = _choose("image", self.image, table.columns, file)
        assert image
        others = [column for column in table.columns if column != image]
        if self.label is None and "x" in map(str.lower, others):  # Beside x, y is a coordinate.
            others = [column for column in others if column.lower() != "y"]
        label = _choose("label", self.label, others, file)
        splits = sorted(_usual("split", others), key=lambda column: column.lower() != "split")
        name = next(iter(_usual("name", others)), None)
        grouping = (self.group or GROUP).casefold()
        group = next((x for x in others if x.casefold() == grouping and x != label), None)
        wanted = [*dict.fromkeys(filter(None, (image, label, name, group, *splits)))]
        leave_note(kept_bytes, [image, label, group])
        start, spill = 0, None
        with ExitStack() as held:
            for batch in filter(len, map(_without_blank_rows, table.batches(wanted))):
                content, path = _bytes_and_path(batch[image])
                found = {"split": _splits({name.lower(): batch[name] for name in splits}, file)}
                if label:
                    found["label"] = _labels(batch[label], table.classes.get(label))
                if group:
                    found["group"] = _labels(batch[group], None)
                rows, start = range(start, start + len(batch)), start + len(batch)
                if content is None:
                    yield index_rows(**_of_paths(path, file, rows), **found)
                    continue
                names = path if path is not None or not name else _text(batch[name])
                found |= _of_bytes(names, file, rows)
                if pa.types.is_string(content.type):  # Base64 is decoded once, into the cache.
                    if spill is None:
                        scratch = held.enter_context(atomic.replacing(kept_bytes))
                        spill = held.enter_context(scratch.open("wb"))
                    found |= _saved_to(content, spill) | {"file": str(kept_bytes.absolute())}
                else:
                    found |= _sizes_and_checksums(content)
                    found |= {"file": file.address, "column": image, "start": [*rows]}
                yield index_rows(**found)

    def _is_header(self, cells: list[str]) -> bool:
        names = [cell.lstrip("\ufeff").strip() for cell in cells]
        return self.image in names if self.image else bool(_usual("image", names))


def _usual(kind: str, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if re.sub(r"[\W_]", "", name).lower() in USUAL_COLUMNS[kind]]


def _choose(kind: str, given: str | None, columns: list[str], file: storage.Listed) -> str | None:
    """A column that is simply called image, or label, is a clear choice among several."""
    if given is False or given == "false":
        return None
    found = _usual(kind, columns) if given is None else [c for c in columns if c == str(given)]
    found = [name for name in found if name.lower() == kind] or found
    if len(found) == 1 or (not found and given is None and kind == "label"):
        return next(iter(found), None)
    trouble = f'no column "{given}"' if given and not found else f"no clear {kind} column"
    shown = ", ".join(name[:60] for name in columns[:40]) or "none"
    raise NoSuchColumn(
        f"{file.place} has {trouble}. Its columns are: {shown}.\n"
        f"Set data.{kind}_column, or call one of them {kind}."
    )


def _text(column: Any) -> Any:
    """Trim spaces, and the quotes that Arrow's parser keeps if a space precedes them."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    is_quoted = pc.any(pc.starts_with(text, '"')).as_py()
    return pc.replace_substring_regex(text, '^"(.*)"$', r"\1") if is_quoted else text


def _without_blank_rows(batch: Any) -> Any:
    """A spreadsheet may save blank rows below its last one."""
    if not all(pa.types.is_string(column.type) for column in batch.columns):
        return batch
    filled = (pc.not_equal(column.fill_null(""), "") for column in batch.columns)
    return batch.filter(reduce(pc.or_, filled))


def _splits(columns: dict[str, Any], file: storage.Listed) -> Any:
    said = [  # In a column called dataset, coco_val2017 is a photo's origin and no split.
        by_value(_text(column), split_named if name.startswith("data") else split_mentioned)
        for name, column in columns.items()
    ]
    if own := split_of_file(file.name):
        return pc.coalesce(*said, own) if said else own
    if "split" in columns:  # Any other word there still overrules the image's folder.
        said.append(by_value(_text(columns["split"]), lambda word: word and "pool"))
    return pc.coalesce(*said) if said else None


def _tidied(paths: Any) -> Any:
    if not pc.any(pc.match_substring_regex(paths, r"\\|^\./")).as_py():
        return paths
    return pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^\./", "")


def _bytes_and_path(column: Any) -> tuple[Any, Any]:
    """Either may be None. Hugging Face's image is a pair of them."""
    if pa.types.is_struct(column.type):
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        filled = {name: part for name, part in parts.items() if part.null_count < len(part)}
        if not {"bytes", "path"} & filled.keys():
            raise ValueError("its images have neither `bytes` nor `path`")
        has_both = {"bytes", "path"} <= filled.keys()
        if has_both and parts["path"].filter(parts["bytes"].is_null()).drop_null():
            raise ValueError("some of its images have bytes, and others only a path")
        return filled.get("bytes"), _text(filled["path"]) if "path" in filled else None
    if pa.types.is_nested(column.type):
        raise ValueError("it has several images a row, and each needs a row of its own")
    if "binary" in str(column.type):
        return column, None
    text = _text(column)
    return (
        (text, None)
        if pc.any(pc.match_substring_regex(text[:16], _ENCODED)).as_py()
        else (None, text)
    )


def _of_paths(paths: Any, file: storage.Listed, rows: range) -> dict[str, Any]:
    if (gap := pc.index(pc.utf8_length(paths.fill_null("")), 0).as_py()) >= 0:
        raise UserError(
            f"{file.place}: row {rows[gap] + 1} names no image. Fill it in, or remove it."
        )
    paths = _tidied(paths)
    if folder := posixpath.dirname(file.name):
        joined = pc.binary_join_element_wise(f"{folder}/", paths, "")
        paths = pc.if_else(pc.match_substring_regex(paths, r"^(/|\w+:/)"), paths, joined)
    keys, may_hold_secret = paths, pc.match_substring_regex(paths, r"://.*[@?]")
    if not pc.any(may_hold_secret).as_py():
        return {"key": paths}
    for pattern, replacement in DROPPED_FROM_URL:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return {"key": pc.if_else(may_hold_secret, keys, paths), "file": paths}


def _of_bytes(names: Any, file: storage.Listed, rows: range) -> dict[str, Any]:
    spare = pa.array([f"{file.name}#{row}" for row in rows], pa.string())
    if names is None:
        return {"key": spare, "spare": spare}
    named = [without_secrets(name, mark=None) if name else None for name in names.to_pylist()]
    return {"key": pc.coalesce(pa.array(named, pa.string()), spare), "spare": spare}


def _sizes_and_checksums(images: Any) -> dict[str, Any]:
    found = [image or b"" for image in images.to_pylist()]
    return {"size": [*map(len, found)], "checksum": [*map(zlib.crc32, found)]}


def _saved_to(texts: Any, file: BinaryIO) -> dict[str, Any]:
    images = [base64.b64decode((text or "").rpartition(",")[2]) for text in texts.to_pylist()]
    starts = []
    for image in images:
        starts.append(file.tell())
        file.write(image)
    return {"start": starts} | _sizes_and_checksums(pa.array(images, pa.binary()))


def _labels(column: Any, names: list[str] | None) -> Any:
    def named(value: Any) -> str:
        if names and isinstance(value, int) and value >= len(names):
            raise ValueError(f"it has the class number {value}, and {len(names)} class names")
        return names[value] if names and isinstance(value, int) and value >= 0 else str(value)

    if "list" in str(column.type):
        lists = column.to_pylist()
        return [None if row is None else repr([*map(named, row)]) for row in lists]
    if pa.types.is_floating(column.type):  # As pandas stores numbers with gaps.
        column = pc.if_else(pc.is_nan(column), None, column)
    if names:
        return [None if value is None else named(value) for value in column.to_pylist()]
    return _text(column)
