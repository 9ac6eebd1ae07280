"""Finding and reading files, on this disk or behind a URL."""

import io
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal

from braceexpand import braceexpand

from deepal.config.secrets import without_secrets
from deepal.data import remote
from deepal.data.source import StoredFile, as_number, digest
from deepal.errors import UserError
from deepal.runtime import paths

BLOCK_BYTES = 8 << 20
MOST_FILES = 50_000
_OF_OTHER_PROGRAMS = {"__MACOSX", "@eaDir", "_temporary", "_delta_log", "_spark_metadata"}


@dataclass(frozen=True)
class Listed:
    """A file that was found. name: its path below where it was looked for."""

    name: str
    place: str
    size: int
    version: str

    @property
    def address(self) -> str:
        """Its name if that leads to it, or else its whole place, as for a URL with a query."""
        return self.name if self.place.endswith(self.name) else self.place

    @property
    def mark(self) -> int:
        """A number that changes with its size or its version."""
        return as_number(digest(f"{self.size} {self.version}"))


@dataclass(frozen=True)
class InMemory:
    """A `StoredFile` whose bytes have been read."""

    origin: StoredFile
    data: bytes

    def __str__(self) -> str:
        return str(self.origin)

    @property
    def suffix(self) -> str:
        return self.origin.suffix

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BytesIO(self.data)

    def exists(self) -> bool:
        return True


def is_url(place: object) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]+://", str(place)))


def list_files(
    folder: Path, prefix: str = "", above: tuple[str, ...] = (), dead: list[str] | None = None
) -> Iterator[str]:
    """Paths under `folder`, with forward slashes. What is hidden is ignored, and so are runs.

    dead: if given, links that lead nowhere are noted in it, and listed like files.
    """
    real = os.path.realpath(folder)
    is_run = (
        bool(above) and (folder / "manifest.json").exists() and (folder / "config.yaml").exists()
    )
    if real in above or is_run:  # A link back to a parent would never end.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if is_hidden(name):
                continue
            if entry.is_symlink() and not (folder / name).exists():
                if dead is not None:
                    dead.append(prefix + name)
                    yield prefix + name
            elif entry.is_dir():
                yield from list_files(folder / name, f"{prefix}{name}/", (*above, real), dead)
            elif entry.is_file():
                yield prefix + name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _OF_OTHER_PROGRAMS


def ending(key: str) -> str:
    """
    >>> ending("a.b/c.JPG"), ending("a.b/c")
    ('.jpg', '')
    """
    _, dot, last = key.rpartition(".")
    return f".{last.lower()}" if dot and "/" not in last else ""


def absolute(place: object) -> str:
    """The absolute form of a path or URL that the user gave."""
    text = paths.checked(place).removeprefix("file://")
    if is_url(text) and (bare := without_secrets(text, mark=None)) != text:
        raise UserError(
            f"The address {bare} was given with credentials in it, and would be "
            "saved. Leave them out, and put them where that storage's own tools look for them."
        )
    return text if is_url(text) else str(Path(text).expanduser().absolute())


def below(root: str, place: str) -> str:
    """`place` joined to `root`, unless it is absolute or a URL."""
    place = place.removeprefix("file://")
    if is_url(place) or Path(place).is_absolute():
        return place
    if is_url(root) and "../" in place:  # Object storage has no parent folders.
        protocol, _, rest = root.partition("://")
        return f"{protocol}://{posixpath.normpath(f'{rest}/{place}')}"
    return f"{root}/{place}"


def read(place: str, start: int = 0, size: int | None = None) -> bytes:
    """All of a file, or as much of it from `start` as there is of `size`."""
    if not is_url(place):
        with Path(place).open("rb") as file:
            file.seek(start)
            return file.read(size)
    return remote.read(place) if size is None else remote.read_range(place, start, size)


def opened(file: Listed) -> BinaryIO:
    if not is_url(file.place):
        return Path(file.place).open("rb")
    if not file.size:  # A web server need not state it.
        return io.BytesIO(read(file.place))
    return io.BufferedReader(_Ranges(file), BLOCK_BYTES)


def find(pattern: str) -> tuple[str, list[Listed]]:
    """The file, the files under the folder, or those that fit the pattern; and their folder."""
    pattern = pattern.rstrip("/")
    if pattern.startswith("http") and "?" in pattern:  # A query, and no pattern.
        root, _, name = pattern.partition("?")[0].rpartition("/")
        return root, [*filter(None, [described(pattern, name)])]
    fixed = re.split(r"[*?\[{]", pattern)[0]
    if fixed == pattern or Path(pattern).exists():
        if file := described(pattern, Path(pattern).name):
            return pattern.removesuffix(file.name)[:-1], [file]
        return pattern, _under(pattern)
    root, found = fixed.rpartition("/")[0], []
    for place in _expanded(pattern):
        if re.search(r"[*?\[]", place):
            found += _matching(root, place)
        elif file := described(place, place.removeprefix(f"{root}/")):
            found.append(file)
        else:
            raise UserError(f"{place} does not exist. Restore it, or correct the pattern.")
    return root, found


def described(place: str, name: str) -> Listed | None:
    if not is_url(place):
        found = Path(place).stat() if Path(place).is_file() else None
        return found and Listed(name, place, found.st_size, str(found.st_mtime_ns))
    stated = remote.size_and_version(place)
    return stated and Listed(name, place, *stated)


def _under(root: str) -> list[Listed]:
    if not is_url(root):
        names = sorted(list_files(Path(root))) if Path(root).is_dir() else []
        return [*filter(None, (described(f"{root}/{name}", name) for name in names))]
    found = sorted(remote.files_under(root).items())
    shown = (pair for pair in found if not any(map(is_hidden, pair[0].split("/"))))
    return [Listed(name, f"{root}/{name}", *stated) for name, stated in shown]


def _matching(root: str, pattern: str) -> list[Listed]:
    if is_url(root):
        from fsspec.utils import glob_translate

        fits = re.compile(glob_translate(pattern.removeprefix(f"{root}/"))).match
        return [file for file in _under(root) if fits(file.name)]
    places = sorted(glob(pattern, recursive=True))  # noqa: PTH207 (the pattern is absolute)
    named = ((place, Path(os.path.relpath(place, root))) for place in places)
    shown = ((place, name) for place, name in named if not {*name.parts} & _OF_OTHER_PROGRAMS)
    return [*filter(None, (described(place, name.as_posix()) for place, name in shown))]


def _expanded(pattern: str) -> list[str]:
    try:
        return [*islice(braceexpand(pattern, escape=False), MOST_FILES + 1)]
    except ValueError:
        raise UserError(f"{pattern} does not exist, and has a brace without its twin.") from None


class _Ranges(io.RawIOBase):
    def __init__(self, file: Listed) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self.file.size - self.position)
        found = read(self.file.place, self.position, size) if size > 0 else b""
        buffer[: len(found)] = found
        self.position += len(found)
        return len(found)
