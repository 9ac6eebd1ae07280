"""Files on this disk or, through fsspec, behind a URL. A read that fails is tried again."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from glob import glob
from itertools import islice
from pathlib import Path
from time import sleep
from typing import Any, BinaryIO, Literal, TypeVar

from braceexpand import braceexpand

from deepal.config.secrets import without_secrets
from deepal.data.source import StoredFile, as_number, digest
from deepal.errors import UserError
from deepal.runtime import extras, paths

T = TypeVar("T")

WAITS_S = (0.5, 1, 2, 4, 8)  # between tries
TIMEOUT_S = 30
CONNECTIONS = 32
BLOCK_BYTES = 8 << 20
MOST_FILES = 50_000


class Outage(UserError):
    """A read failed for a reason that says nothing about the image."""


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


def list_files(folder: Path, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Paths under `folder`, with forward slashes. What is hidden is ignored, and so are runs."""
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
            if entry.is_dir():
                yield from list_files(folder / name, f"{prefix}{name}/", (*above, real))
            elif entry.is_file():
                yield prefix + name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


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
    span = {} if size is None else {"start": start, "end": start + size}
    found = _with_retries(place, lambda: _system(place).cat_file(place, **span))
    is_whole = size is not None and len(found) > size  # A plain web server knows no ranges.
    return found[start : span["end"]] if is_whole else found


def opened(file: Listed) -> BinaryIO:
    if not is_url(file.place):
        return Path(file.place).open("rb")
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
    try:
        info = _with_retries(place, lambda: _info(place))
    except FileNotFoundError:
        return None
    return _listed(name, place, info) if info["type"] == "file" else None


def _info(place: str) -> dict[str, Any]:
    try:
        return _system(place).info(place)
    except FileNotFoundError as error:  # Over HTTP, fsspec says that of any failure.
        if place.startswith("http") and getattr(error.__cause__, "status", 0) not in (404, 410):
            raise ConnectionError(error.__cause__) from error
        raise


def _under(root: str) -> list[Listed]:
    if not is_url(root):
        names = sorted(list_files(Path(root))) if Path(root).is_dir() else []
        return [*filter(None, (described(f"{root}/{name}", name) for name in names))]
    system = _system(root)
    found = _with_retries(root, lambda: system.find(root, detail=True))
    start = len(system._strip_protocol(root).rstrip("/")) + 1
    named = sorted((path[start:], info) for path, info in found.items() if info["size"])
    shown = (pair for pair in named if not any(map(is_hidden, pair[0].split("/"))))
    return [_listed(name, f"{root}/{name}", info) for name, info in shown]


def _matching(root: str, pattern: str) -> list[Listed]:
    if is_url(root):
        return [file for file in _under(root) if fnmatchcase(file.place, pattern)]
    places = sorted(glob(pattern, recursive=True))  # noqa: PTH207 (the pattern is absolute)
    return [
        *filter(None, (described(p, Path(os.path.relpath(p, root)).as_posix()) for p in places))
    ]


def _expanded(pattern: str) -> list[str]:
    try:
        return [*islice(braceexpand(pattern, escape=False), MOST_FILES + 1)]
    except ValueError:
        raise UserError(f"{pattern} does not exist, and has a brace without its twin.") from None


def _listed(name: str, place: str, info: dict[str, Any]) -> Listed:
    known = ("ETag", "etag", "md5Hash", "LastModified", "Last-Modified", "mtime", "created")
    version = next((str(info[key]) for key in known if info.get(key)), "")
    return Listed(name, place, info["size"] or 0, version)


def _with_retries(place: str, action: Callable[[], T]) -> T:
    """Retry, and then raise `Outage`. FileNotFoundError means that the server said so."""
    _system(place)
    for wait in (*WAITS_S, None):
        try:
            return action()
        except Exception as error:  # Each back end has errors of its own.
            status, said = getattr(error, "status", None), str(error) or type(error).__name__
            lacks_bucket = isinstance(error, FileNotFoundError) and "bucket does not" in said
            if (isinstance(error, FileNotFoundError) and not lacks_bucket) or status == 410:
                raise FileNotFoundError(without_secrets(place, mark=None)) from None
            refused = (
                isinstance(error, PermissionError) or status in (401, 403) or "credentials" in said
            )
            if wait is None or refused or lacks_bucket:
                cure = "Check the address and the credentials" if wait else "Wait until it is back"
                place, said = without_secrets([place, said], mark=None)
                raise Outage(
                    f"{place} cannot be read ({said}).\n"
                    f"{cure}, or take it out of the data, and repeat the command. Nothing is lost."
                ) from None
            sleep(wait)
    raise AssertionError


def _system(place: str) -> Any:
    return _system_for(place.partition("://")[0])


@cache
def _system_for(protocol: str) -> Any:
    """Each back end finds its own credentials."""
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if protocol in ("s3", "s3a"):
        extras.require("s3fs", "s3", "Reading from S3")
        limits = {"connect_timeout": TIMEOUT_S, "read_timeout": TIMEOUT_S}
        limits["max_pool_connections"] = CONNECTIONS
        options["config_kwargs"] = limits | {"retries": {"max_attempts": 0}}
    elif protocol in ("http", "https"):
        waits = extras.require("aiohttp", "s3", "Reading URLs").ClientTimeout
        timeout = waits(sock_connect=TIMEOUT_S, sock_read=TIMEOUT_S)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True}
    elif protocol in ("gs", "gcs"):
        options["requests_timeout"] = TIMEOUT_S
    try:
        system = fsspec.filesystem(protocol, **options)
    except (ImportError, ValueError) as error:
        raise UserError(f"{protocol}:// cannot be read: {error}.") from error
    system.retries = 1  # Ours take the place of its own.
    if protocol in ("s3", "s3a"):
        system.max_concurrency = 1  # Or each read would first ask for the file's size.
    return system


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
