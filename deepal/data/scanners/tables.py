"""The scanner of tables, whose rows hold paths, URLs or the images' bytes."""

import base64
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from deepal.config.secrets import DROPPED_FROM_URL, without_secrets
from deepal.data import storage
from deepal.data.archives import is_zip, unpacked
from deepal.data.index import by_value, index_rows, indexed, leave_note, notes_of
from deepal.data.scanners.columns import NO, YES, Named, Roles, roles_of
from deepal.data.scanners.key_folders import KeyFolders
from deepal.data.scanners.labels import names_in
from deepal.data.scanners.locating import Locator
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import split_mentioned, split_named, split_of_file
from deepal.data.scanners.table_files import (
    JSON,
    KINDS,
    LISTS,
    PARQUET,
    NoSuchColumn,
    TableFile,
    open_table,
)
from deepal.data.source import class_names
from deepal.errors import MOST_SHOWN, UserError
from deepal.runtime import atomic
from deepal.runtime.keys import Columns

# Hugging Face keeps the splits of each subset in a folder of its own.
_OF_SUBSET = r"([^=]+)/(?:train|test|validation)(?:-\d+-of-\d+[^/]*|/\d{4}\.parquet)"
_TOTAL = r"^(grand |sub)?(totals?|sum|count):?$"
# A data URL, or what the base 64 of a JPEG, a PNG, a GIF or a WebP starts with.
_ENCODED = r"^(data:[^,]*;base64,|/9j/|iVBORw0KGgo|R0lGOD|UklGR)"


def scan_tables(
    place: str,
    classes: Sequence[str],
    cache: Path,
    named: Named,
    images: str | None = None,
    locate: bool = True,
) -> Scan:
    """A folder's files of the first of the `KINDS` that it has. images: where those lie."""
    root, files = storage.find(str(unpacked(place, cache)) if is_zip(place) else place)
    tables, remarks = _tables_among(files, place)
    if 1 < len(tables) <= MOST_SHOWN and storage.ending(tables[0].name) not in PARQUET:
        strays = [table for table in tables if not _names_images(table, root, named, cache)]
        if len(strays) < len(tables):
            tables = [table for table in tables if table not in strays]
            remarks += [
                f"Passed over {x.name}, which has no clear column of images." for x in strays
            ]
    scan = scan_files(
        root, tables, classes, cache, named, Locator(root, images) if locate else None
    )
    scan.remarks = remarks + scan.remarks
    return scan


def scan_files(
    root: str,
    tables: list[storage.Listed],
    classes: Sequence[str],
    cache: Path,
    named: Named,
    locator: Locator | None,
) -> Scan:
    def index(named: Named) -> tuple[list[Path], list[Roles]]:
        indexes = indexed(root, tables, TableIndexer(named), repr(named), cache)
        return indexes, [Roles(**note) for note in notes_of(indexes)]

    indexes, roles = index(named)
    if any(x.is_guessed for x in roles) and any(x.label and not x.is_guessed for x in roles):
        indexes, roles = index(named := replace(named, may_guess=False))
    if classes and named.label is None and any(x.depend_on(classes) for x in roles):
        # Most tables need no such second pass, and keep one index whatever the classes.
        indexes, roles = index(replace(named, classes=tuple(classes)))
    rows = Columns([*map(locator.located, tables, indexes)] if locator else indexes)
    classes = classes or [*dict.fromkeys(name for x in roles for name in x.categories)]
    labelled = [bool(x.label or x.flags) for x in roles]
    remarks = [*dict.fromkeys(map(_in_words, roles))]
    if sources := [table.name for table, has in zip(tables, labelled, strict=True) if has]:
        more = f", and {len(sources) - MOST_SHOWN:,} more" * (len(sources) > MOST_SHOWN)
        remarks.append(f"The labels are from {', '.join(sources[:MOST_SHOWN])}{more}.")
    scan = Scan("table", root, rows, classes, remarks, KeyFolders(rows, classes), all(labelled))
    scan.grouped_by = next((x.group for x in roles if x.group), None)
    if not classes and storage.ending(tables[0].name) in PARQUET:
        scan.classes = _stated_classes(scan, tables[0])
    return scan


def _names_images(table: storage.Listed, root: str, named: Named, cache: Path) -> bool:
    try:
        indexed(root, [table], TableIndexer(named), repr(named), cache)
    except NoSuchColumn as error:
        return "data.image_column" not in str(error)
    return True


def is_submission(name: str) -> bool:
    """Whether it is a contest's sample of a submission, whose labels are placeholders."""
    return bool(re.search(r"(submission|sample.?sub)(?![a-z])", posixpath.basename(name), re.I))


def _tables_among(
    files: list[storage.Listed], place: str
) -> tuple[list[storage.Listed], list[str]]:
    if len(files) == 1:
        is_sample = is_submission(files[0].name)
        return files, [
            "A submission's labels count only if data.label_column names them."
        ] * is_sample
    samples = [file.name for file in files if is_submission(file.name)]
    meant = [file for file in files if may_be_table(file.name) and file.name not in samples]
    kinds = [[file for file in meant if storage.ending(file.name) in kind] for kind in KINDS]
    if not any(kinds):
        raise UserError(f"There is no table at {place}. Give a .csv, .parquet or .jsonl file.")
    tables, *others = filter(None, kinds)
    subsets = sorted({found[1] for x in tables if (found := re.fullmatch(_OF_SUBSET, x.name))})
    subsets = [folder for folder in subsets if not split_named(posixpath.basename(folder))]
    if len(subsets) > 1 and not re.search(r"[*?\[{]", place):
        raise UserError(
            f"{place} has the subsets {', '.join(subsets[:MOST_SHOWN])}. Set data.path to the "
            f"folder of one, or for all of them to {place}/**/*{storage.ending(tables[0].name)}"
        )
    remarks = [f"Passed over tables of another kind, such as {kind[0].name}." for kind in others]
    return tables, remarks + [f"Passed over {x}, whose labels are placeholders." for x in samples]


def may_be_table(name: str) -> bool:
    """Most text and JSON files of a data set are none, and only their names tell."""
    is_told = split_mentioned(name) or re.search("coco|annot|label|instances", name, re.I)
    return bool(is_told) or storage.ending(name) not in (*JSON, *LISTS)


def _in_words(roles: Roles) -> str:
    said = f'the labels in "{roles.label}"' if roles.label else "no column has labels"
    if roles.flags:
        said = f"the labels in a column for each of {len(roles.flags)} classes"
    elif not roles.label and roles.unused:
        said += ". If one has, set data.label_column; if each class has its own, data.classes"
    return f'The images are in the column "{roles.image}", and {said}.'


def _stated_classes(scan: Scan, parquet: storage.Listed) -> list[str]:
    """The class names in a Parquet file's metadata, in their order, including unused ones."""
    if not (stated := [*map(class_names, open_table(parquet, len).classes.values())]):
        return []
    used = {name for value in scan.labels.values if value for name in names_in(value)}
    return next((names for names in stated if used <= {*names}), [])


@dataclass(frozen=True)
class TableIndexer:
    named: Named

    def __call__(self, file: storage.Listed, kept_bytes: Path) -> Iterator[Any]:
        try:
            table = open_table(file, self.named.is_header)
            yield from self._rows(file, table, kept_bytes)
        except UserError:
            raise
        except (pa.ArrowException, ValueError, OSError, RecursionError) as error:
            cause = without_secrets(str(error).partition("\n")[0][:300], mark=None)
            raise UserError(
                f"{file.place} cannot be read as a table ({cause}).\nMend it. Save a CSV as UTF-8."
            ) from error

    def _rows(self, file: storage.Listed, table: TableFile, kept_bytes: Path) -> Iterator[Any]:
        def sample(column: str) -> list[str]:
            cells = (x for batch in islice(table.batches([column]), 1) for x in batch[0][:2000])
            return [str("" if x.as_py() is None else x.as_py()).strip() for x in cells]

        named = self.named
        if is_submission(file.name) and named.label is None:
            named = replace(named, label="false")
        roles = roles_of(table.columns, named, sample, file.place)
        roles.categories = table.categories or [*roles.flags]
        image, label, name, group = roles.image, roles.label, roles.name, roles.group
        leave_note(kept_bytes, asdict(roles))
        start, spill = 0, None
        with ExitStack() as held:
            batches = (_only_items(batch, image) for batch in table.batches(roles.columns))
            for batch in filter(len, batches):
                content, path = _bytes_and_path(batch[image])
                found = {"split": _splits({x.lower(): batch[x] for x in roles.splits}, file)}
                if label:
                    found["label"] = _labels(batch[label], table.classes.get(label))
                elif roles.flags:
                    found["label"] = _flagged(batch, roles.flags)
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


def _text(column: Any) -> Any:
    """Trim spaces, and the quotes that Arrow's parser keeps if a space precedes them."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    is_quoted = pc.any(pc.starts_with(text, '"')).as_py()
    return pc.replace_substring_regex(text, '^"(.*)"$', r"\1") if is_quoted else text


def _only_items(batch: Any, image: str) -> Any:
    """A spreadsheet may have blank rows, and a total below the last item."""
    if not all(pa.types.is_string(column.type) for column in batch.columns):
        return batch
    filled = (pc.not_equal(column.fill_null(""), "") for column in batch.columns)
    batch = batch.filter(reduce(pc.or_, filled))
    last = pc.utf8_trim_whitespace(batch[image][-3:].fill_null(""))
    if not pc.any(pc.match_substring_regex(last, _TOTAL, ignore_case=True)).as_py():
        return batch
    names = pc.utf8_trim_whitespace(batch[image].fill_null(""))
    return batch.filter(pc.invert(pc.match_substring_regex(names, _TOTAL, ignore_case=True)))


def _flagged(batch: Any, flags: dict[str, str]) -> Any:
    """The list of classes whose columns say yes. A row that says nothing has no label."""

    def label(row: str) -> str:
        cells = dict(zip(flags, row.split("\0"), strict=True))
        for name in (name for name, cell in cells.items() if cell not in (*YES, *NO, "", "nan")):
            raise UserError(
                f'The column of "{name}" has {cells[name]}, which is neither 1 nor 0. Write one of '
                "those in its place, or leave that class out of data.classes."
            )
        is_empty = not {*cells.values()} & {*YES, *NO}
        return "" if is_empty else repr([name for name, cell in cells.items() if cell in YES])

    texts = (pc.utf8_lower(_text(batch[column]).fill_null("")) for column in flags.values())
    return by_value(pc.binary_join_element_wise(*texts, "\0"), label)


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
    if not pc.any(pc.match_substring_regex(paths, r"\\|^\./|\x00")).as_py():
        return paths
    paths = pc.replace_substring(paths, "\0", "\ufffd")  # No file has it, and `open` would raise.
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
