"""The scanner of tar shards, in which the files of one sample share a name up to its first dot."""

import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from deepal.data import images, storage
from deepal.data.groups import GROUP
from deepal.data.index import index_rows, indexed, leave_note, notes_of
from deepal.data.scanners.columns import Named
from deepal.data.scanners.key_folders import KeyFolders
from deepal.data.scanners.members import items_among, sample_and_member
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.splits import Splits, split_of_file
from deepal.data.storage import InMemory, is_hidden
from deepal.data.survey import kinds_of, passed_over
from deepal.errors import UserError
from deepal.runtime.keys import BATCH, Columns

SHARDS = (".tar", ".tgz", ".tar.gz")  # Compressed ones are found, to be refused with a reason.
LABEL_ENDINGS = ("cls", "cls.txt", "class", "label", "label.txt", "json")
MOST_BYTES = 1 << 30  # of one member
_SPLITS, _END = Splits(), bytes(tarfile.BLOCKSIZE)


def scan_shards(place: str, classes: Sequence[str], cache: Path, named: Named) -> Scan:
    """A top folder that is named as one of `classes` labels its images.

    named: a sample's image member, and the field of its JSON that names its group.
    """
    root, files = storage.find(place)
    if not (shards := [file for file in files if file.name.lower().endswith(SHARDS)]):
        raise UserError(f"There is no .tar file at {place}. Give a folder of them, or a pattern.")
    field = named.group or GROUP
    indexer = partial(index_shard, field=field, member=named.image)
    indexes = indexed(root, shards, indexer, f"{field} {named.image}", cache)
    others = sum(map(Counter[str], notes_of(indexes)), Counter[str]())
    index, remarks = Columns(indexes), [passed_over(others)] if others else []
    scan = Scan("webdataset", root, index, classes, remarks, KeyFolders(index, classes))
    scan.grouped_by = field if index.table["group"].null_count < len(index) else None
    return scan


def index_shard(
    shard: storage.Listed, beside: Path, field: str = GROUP, member: str | None = None
) -> Iterator[Any]:
    others: Counter[str] = Counter()
    rows = _rows(shard, others, field, member)
    while some := [*islice(rows, BATCH)]:
        columns = {name: [row[name] for row in some] for name in some[0]}
        yield index_rows(**columns, file=shard.address)
    leave_note(beside, others)


def _rows(
    shard: storage.Listed, others: Counter[str], field: str, wanted: str | None
) -> Iterator[dict[str, Any]]:
    """others: counts the members that are passed over, by kind. field: that of the groups."""
    found: dict[str, tuple[int, int, int]] = {}
    labels: dict[str, str | None] = {}
    groups: dict[str, str] = {}
    for member, content in _members(shard):
        key = member.name.removeprefix("./").encode(errors="backslashreplace").decode()
        if content is None:
            others["links"] += 1
        elif kind := next((k for k in LABEL_ENDINGS if key.lower().endswith(f".{k}")), None):
            sample, fields = key[: -len(kind) - 1], _fields(content, kind, f"{shard.name}/{key}")
            if fields.get(field) is not None:
                groups[sample] = str(fields[field]).strip()
            label = _label(fields)
            if label is not None and (kind != "json" or sample not in labels):
                labels[sample] = label
        elif images.is_image(key, partial(_as_file, content)):
            if key in found:
                raise UserError(f"{shard.place} has {key} twice. Give each image its own name.")
            found[key] = member.offset_data, member.size, zlib.crc32(content)
        else:
            others += kinds_of([key])
    items = items_among(found, labels, wanted, shard.place)
    for key, (start, size, checksum) in found.items():
        stem = key.rpartition(".")[0]
        if key not in items:
            others[f".{sample_and_member(key)[1][:20]}"] += 1
            continue
        inner = _from_split_on(key)
        label = labels.get(stem) or labels.get(sample_and_member(key)[0])
        in_folder = _SPLITS.test_class(inner) or _SPLITS.class_of(inner)
        yield {
            "key": key,
            "spare": f"{shard.name}/{key}",
            "start": start,
            "size": size,
            "checksum": checksum,
            "label": label or in_folder or None,
            "group": groups.get(stem) or groups.get(sample_and_member(key)[0]),
            "split": (in_folder and _SPLITS.of(inner)) or split_of_file(shard.name) or None,
        }


def _as_file(content: bytes, key: str) -> InMemory:
    return InMemory(Path(key), content)


def _from_split_on(key: str) -> str:
    """
    >>> _from_split_on("photos/train/cat/1.png"), _from_split_on("photos/1.png")
    ('train/cat/1.png', 'photos/1.png')
    """
    rest = key.partition("/")[2]
    return rest if _SPLITS.of(rest) and not _SPLITS.of(key) else key


def _members(shard: storage.Listed) -> Iterator[tuple[tarfile.TarInfo, bytes | None]]:
    try:
        with storage.opened(shard) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if member.size > MOST_BYTES:
                    raise tarfile.ReadError(f"{member.name} has over {MOST_BYTES:,} bytes")
                is_shown = not any(map(is_hidden, member.name.removeprefix("./").split("/")))
                if member.isfile() and is_shown and (content := archive.extractfile(member)):
                    yield member, content.read()
                elif is_shown and (member.issym() or member.islnk()):
                    yield member, None
            file.seek(archive.offset)
            if file.read(len(_END)) != _END:  # tarfile just stops there.
                raise tarfile.ReadError("it breaks off")
    except tarfile.TarError as error:
        raise UserError(
            f"{shard.place} is no whole, uncompressed tar file ({error}).\n"
            "Copy it again, or unpack its compression: images are read from the middle of it."
        ) from error


def _fields(content: bytes, kind: str, name: str) -> dict[str, Any]:
    try:
        found = json.loads(content) if kind == "json" else {"label": content.decode("utf-8-sig")}
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} cannot be read ({error}). Mend it, or leave it out.") from error
    return found if isinstance(found, dict) else {}


def _label(fields: dict[str, Any]) -> str | None:
    given = (fields.get(key) for key in ("label", "labels", "cls"))
    label = next((value for value in given if value is not None), None)
    if isinstance(label, list):
        return repr([*map(str, label)])
    return None if label is None else str(label).strip()
