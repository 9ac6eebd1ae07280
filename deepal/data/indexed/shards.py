"""The index of a tar shard, in which the files of one sample share a name up to its first dot."""

import json
import tarfile
import zlib
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from deepal.data import images, storage
from deepal.data.folder import ending, is_hidden
from deepal.data.indexed.index import MARKED, index_rows
from deepal.data.splits import Splits, split_of_file
from deepal.errors import UserError
from deepal.records import as_label
from deepal.runtime.keys import BATCH

LABEL_ENDINGS = ("cls", "cls.txt", "class", "label", "label.txt")
MOST_BYTES = 1 << 30  # of one member


def index_shard(shard: storage.Listed, _: Path) -> Iterator[Any]:
    rows = _rows(shard)
    while some := [*islice(rows, BATCH)]:
        columns = {name: [row[name] for row in some] for name in some[0]}
        yield index_rows(**columns, file=shard.name)


def _rows(shard: storage.Listed) -> Iterator[dict[str, Any]]:
    splits = Splits()
    for _, members in groupby(_members(shard), lambda pair: _parts(pair[0].name)[0]):
        found, label = [], None
        for member, content in members:
            kind = _parts(member.name)[1]
            if ending(member.name) in images.SUFFIXES:
                found.append((member, zlib.crc32(content)))
            elif kind in LABEL_ENDINGS or (kind == "json" and label is None):
                label = _label(content, kind, f"{shard.name}/{member.name}")
        # A further image is a mask or a depth map, unless the names only happen to start alike.
        least = min((member.name.count(".") for member, _ in found), default=0)
        for member, checksum in (pair for pair in found if pair[0].name.count(".") == least):
            key = member.name.removeprefix("./").encode(errors="backslashreplace").decode()
            yield {
                "key": key,
                "spare": f"{shard.name}/{key}",
                "start": member.offset_data,
                "size": member.size,
                "checksum": checksum,
                "label": label or splits.test_class(key) or splits.class_of(key) or None,
                "split": splits.of(key) or split_of_file(shard.name),
            }


def _members(shard: storage.Listed) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    try:
        with storage.opened(shard) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if member.size > MOST_BYTES:
                    raise tarfile.ReadError(f"{member.name} has over {MOST_BYTES:,} bytes")
                is_shown = not any(map(is_hidden, member.name.removeprefix("./").split("/")))
                if member.isfile() and is_shown and (content := archive.extractfile(member)):
                    yield member, content.read()
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(
                tarfile.BLOCKSIZE
            ):  # tarfile just stops there.
                raise tarfile.ReadError("it breaks off")
    except tarfile.TarError as error:
        raise UserError(
            f"{shard.place} is no whole, uncompressed tar file ({error}).\n"
            "Copy it again, or unpack its compression: images are read from the middle of it."
        ) from error


def _parts(name: str) -> tuple[str, str]:
    """
    >>> _parts("a.b/c.cls.txt")
    ('a.b/c', 'cls.txt')
    """
    folder, slash, last = name.rpartition("/")
    stem, _, kind = last.partition(".")
    return folder + slash + stem, kind.lower()


def _label(content: bytes, kind: str, name: str) -> str | None:
    try:
        found = json.loads(content) if kind == "json" else {"label": content.decode("utf-8-sig")}
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} cannot be read ({error}). Mend it, or leave it out.") from error
    given = (
        (found.get(key) for key in ("label", "labels", "cls")) if isinstance(found, dict) else ()
    )
    label = next((value for value in given if value is not None), None)
    if isinstance(label, list):
        return MARKED + as_label(map(str, label))
    return None if label is None else str(label).strip()
