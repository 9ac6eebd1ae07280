"""An index has a row for each image. That of a table or a shard is kept in the cache."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deepal.data import eviction
from deepal.data.source import digest
from deepal.data.storage import MOST_FILES, Listed
from deepal.errors import UserError
from deepal.runtime import atomic, progress
from deepal.runtime.keys import hashes_of, write_batches
from deepal.runtime.launched import own_share

log = logging.getLogger(__name__)

VERSION = "7"
COLUMNS = {
    "key": "string",  # The image's own name, or its path.
    "key_hash": "uint64",
    "spare": "string",  # For images that are packed in a file: a unique key, used if names repeat.
    "spare_hash": "uint64",
    "file": "string",  # What holds it, if that is not `key`. It may be relative to the data's root.
    "column": "string",  # Of a Parquet file, where `start` is then a row.
    "start": "int64",
    "size": "int64",  # −1 where only a read would tell.
    "checksum": "int64",  # Of packed bytes. For a whole file, any version that a listing gave.
    "label": "string",
    "split": "string",  # train, test, val or pool
    "group": "string",
}

Indexer = Callable[[Listed, Path], Iterable[Any]]


def index_rows(key: Any, **columns: Any) -> Any:
    """A batch of an index. A column is an array, a list, or one value for all rows."""
    count = len(key)
    given = {"key": key, "spare": "", "start": 0, "size": -1, "checksum": 0} | columns
    arrays: dict[str, Any] = {}
    for name, kind in COLUMNS.items():
        if name.endswith("_hash"):
            value: Any = hashes_of(arrays[name.removesuffix("_hash")])
        elif isinstance(value := given.get(name), str | int | None):
            value = pa.repeat(pa.scalar(value, pa.type_for_alias(kind)), count)
        arrays[name] = pa.array(value, kind) if isinstance(value, list | np.ndarray) else value
    return pa.record_batch(arrays, pa.schema(COLUMNS))


def by_value(texts: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to an Arrow array, once for each distinct value. Empty becomes null."""
    coded = texts.dictionary_encode()
    changed = [change(text) or None for text in coded.dictionary.to_pylist()]
    return pa.array(changed, "string").take(coded.indices)


def leave_note(beside: Path, note: object) -> None:
    """Save an indexer's findings about its whole file, beside the index."""
    atomic.write_text(beside.with_suffix(".json"), json.dumps(note))


def notes_of(indexes: Iterable[Path]) -> list[Any]:
    files = (index.with_suffix(".json") for index in indexes)
    return [json.loads(file.read_bytes()) for file in files if file.exists()]


def indexed(
    root: str, files: Sequence[Listed], indexer: Indexer, options: str, cache: Path
) -> list[Path]:
    """The index of each file under `root`. Processes that start together begin at different ones.

    indexer: from a file to batches of its index. It may keep bytes in the further path it is given.
    """
    if len(files) > MOST_FILES:
        raise UserError(
            f"There are {len(files):,} files, and the limit is {MOST_FILES:,}. Join some."
        )
    with eviction.writing(cache):
        entry = eviction.private_entry(cache / "index", root)
    folders = [entry / digest(VERSION, f.place, f.name, options) for f in files]
    paths = [
        at / f"{digest(f.version, str(f.size))}.arrow" for at, f in zip(folders, files, strict=True)
    ]

    def is_due(n: int) -> bool:
        return not (files[n].version and paths[n].exists())  # A web server may give no version.

    due, (place, count) = [*filter(is_due, range(len(files)))], own_share()
    if sum(files[n].size for n in due) > 1e8:
        log.info("Indexing %s files, once.", f"{len(due):,}")
    with progress.long_task("Indexing" if due else None, len(due)) as advance:
        for n in sorted(due, key=lambda n: (n - place * len(files) // count) % len(files)):
            if is_due(n):
                path = paths[n]
                with eviction.writing(cache):
                    path.parent.mkdir(parents=True, exist_ok=True)
                for old in (old for old in path.parent.iterdir() if path.stem not in old.name):
                    old.unlink(missing_ok=True)
                batches = indexer(files[n], path.with_suffix(".bytes"))
                write_batches(path, pa.schema(COLUMNS), batches)
            advance(1)
    return paths
