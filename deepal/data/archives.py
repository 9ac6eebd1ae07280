"""A zip of a folder, which is unpacked once, into the cache."""

import logging
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import BinaryIO

from deepal.data import eviction, storage
from deepal.data.source import digest
from deepal.errors import UserError

log = logging.getLogger(__name__)

MOST_MEMBERS = 1_000_000
_CURE = "Unpack it yourself, and give that folder."


def is_zip(place: str) -> bool:
    return storage.ending(place.partition("?")[0]) == ".zip" and not Path(place).is_dir()


def unpacked(place: str, cache: Path) -> Path:
    """The folder with its files, less a single one that holds them all."""
    if (file := storage.described(place, Path(place).name)) is None:
        raise UserError(f"{place} does not exist. Correct the path.")
    with eviction.writing(cache):
        entry = eviction.private_entry(cache / "downloads", place)
        folder = entry / digest(file.version, str(file.size))
        if not (file.version and folder.exists()):
            for old in entry.glob("[!.]*"):
                shutil.rmtree(old, ignore_errors=True)
            with TemporaryDirectory(prefix=".", dir=entry) as scratch:
                _unpack(file, Path(scratch, "files"))
                if not folder.exists():  # Another job of a sweep may have been faster.
                    Path(scratch, "files").rename(folder)
    inside = [*folder.iterdir()]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _unpack(file: storage.Listed, into: Path) -> None:
    into.mkdir()
    try:
        with storage.opened(file) as stream:
            if (count := _count_of_members(stream)) > MOST_MEMBERS:
                limit = f"the limit is {MOST_MEMBERS:,}"
                raise UserError(f"{file.place} has {count:,} files, and {limit}. {_CURE}")
            with zipfile.ZipFile(stream, metadata_encoding="utf-8") as archive:
                members = [member for member in archive.infolist() if _is_shown(member.filename)]
                size = sum(member.file_size for member in members)
                if size > (room := min(eviction.cap_bytes(), shutil.disk_usage(into).free)):
                    raise UserError(
                        f"{file.place} unpacks to {size:,} bytes, and the cache has room for "
                        f"{room:,.0f}. Raise DEEPAL_CACHE_GB, or free some disk. Or else: {_CURE}"
                    )
                log.info("Unpacking %s into the cache, once.", file.name)
                archive.extractall(into, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        cause = "it has a password" if "password" in str(error) else error
        raise UserError(f"{file.place} cannot be unpacked ({cause}). {_CURE}") from error


def _is_shown(name: str) -> bool:
    """`..` counts as hidden, so nothing lands outside the folder."""
    return not any(map(storage.is_hidden, PurePosixPath(name).parts))


def _count_of_members(stream: BinaryIO) -> int:
    """As the end of a zip states it, if over 65,535. zipfile would first load every entry."""
    stream.seek(max(stream.seek(0, 2) - (1 << 17), 0))
    _, found, record = stream.read().rpartition(b"PK\x06\x06")
    return int.from_bytes(record[28:36], "little") if found and b"PK\x06\x07" in record[:99] else 0
