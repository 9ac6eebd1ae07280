"""Files behind URLs, through fsspec. A request that fails is tried again."""

import ftplib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from tempfile import TemporaryFile
from threading import RLock, local
from time import sleep
from typing import Any, TypeVar
from urllib.parse import quote

from cachetools import LRUCache

from deepal.config.secrets import without_secrets
from deepal.errors import UserError
from deepal.runtime import extras

T = TypeVar("T")

WAITS_S = (0.5, 1, 2, 4, 8)  # between tries
TIMEOUT_S = 30
CONNECTIONS = 32
_WITH_HOST = "ftp", "sftp", "ssh"  # A connection is to one host, and for one thread.
# What the back ends call a file's version, the most exact first.
_VERSIONS = "ETag etag md5Hash blob_id LastModified Last-Modified mtime modify created"


class Outage(UserError):
    """A read failed for a reason that says nothing about the image."""


class Refused(Outage):
    """The server would not give the file."""


class NoAnswer(Outage):
    """The web server was not reached."""


@dataclass
class _Server:
    """What this process has learnt of one. Until it has served a range, one is asked at a time.

    copies: of the files that it sent whole when a range was asked for. versions: as last seen.
    """

    has_ranges: bool = False
    is_dead: bool = False
    lock: Any = field(default_factory=RLock)
    copies: LRUCache[str, Any] = field(default_factory=lambda: LRUCache(64))
    versions: LRUCache[str, object] = field(default_factory=lambda: LRUCache(256))


_servers, _lock, _own = defaultdict[str, _Server](_Server), RLock(), local()


def read(place: str) -> bytes:
    return _with_retries(place, lambda system, address: system.cat_file(address))


def read_range(place: str, start: int, size: int) -> bytes:
    """A plain web server knows no ranges and sends the whole file, which is then kept on disk."""
    with _lock:
        server = _servers[_host(place)]
    with nullcontext() if server.has_ranges or not place.startswith("http") else server.lock:
        if copy := server.copies.get(place):
            copy.seek(start)
            return copy.read(size)
        span = {"start": start, "end": start + size}
        found = _with_retries(place, lambda system, address: system.cat_file(address, **span))
        if len(found) <= size:
            server.has_ranges |= start > 0  # From 0, a small file would look the same.
            return found
        server.copies[place] = copy = TemporaryFile()  # noqa: SIM115 (It goes when it is dropped.)
        copy.write(found)
        return found[start : span["end"]]


def size_and_version(place: str) -> tuple[int, str] | None:
    """None if it is no file. The size is 0, or the version empty, where the server states none."""
    try:
        info = _with_retries(place, _info)
    except FileNotFoundError:
        return None
    size, version = _stated(info)
    with _lock:
        server, mark = _servers[_host(place)], (size, version or object())
        if server.versions.get(place) != mark:
            server.copies.pop(place, None)  # It may be of an earlier version.
        server.versions[place] = mark
    return (size, version) if info["type"] == "file" else None


def files_under(root: str) -> dict[str, tuple[int, str]]:
    """The size and the version of each file that is not empty, by its path below `root`."""
    found = _with_retries(root, lambda system, at: system.find(at, detail=True), listing=True)
    start = len(_system(root, True)._strip_protocol(root).rstrip("/")) + 1
    return {path[start:]: _stated(info) for path, info in found.items() if info["size"]}


def _stated(info: dict[str, Any]) -> tuple[int, str]:
    versions = (str(info[key]) for key in _VERSIONS.split() if info.get(key))
    return int(info["size"] or 0), next(versions, "")


def _info(system: Any, address: str) -> dict[str, Any]:
    try:
        return system.info(address)
    except FileNotFoundError as error:  # Over HTTP, fsspec says that of any failure.
        cause = error.__cause__
        if address.startswith("http") and getattr(cause, "status", 0) not in (404, 410):
            raise cause if isinstance(cause, Exception) else ConnectionError() from None
        raise


def _with_retries(place: str, action: Callable[[Any, str], T], listing: bool = False) -> T:
    """action(system, address). Retry, and then raise `Outage`.

    FileNotFoundError means that the server said so.
    """
    with _lock:
        server = _servers[_host(place)]
    for wait in (*WAITS_S, None):
        try:
            return action(_system(place, listing), _address(place))
        except UserError:
            raise
        except Exception as error:  # Each back end has errors of its own.
            status, said = getattr(error, "status", None), str(error) or type(error).__name__
            lacks_bucket = isinstance(error, FileNotFoundError) and "bucket does not" in said
            is_gone = isinstance(error, FileNotFoundError) or status == 410
            if is_gone and not (lacks_bucket or isinstance(error.__cause__, ftplib.error_temp)):
                raise FileNotFoundError(without_secrets(place, mark=None)) from None
            refused = (
                isinstance(error, PermissionError) or status in (401, 403) or "credentials" in said
            )
            is_silent = place.startswith("http") and status is None
            if wait is None or refused or lacks_bucket or (is_silent and server.is_dead):
                cure = "Wait until it is back"
                cure = "Check the address and the credentials" if refused or lacks_bucket else cure
                place, said = without_secrets([place, said], mark=None)
                kind = Refused if refused else NoAnswer if is_silent else Outage
                raise kind(
                    f"{place} cannot be read ({said}).\n"
                    f"{cure}, or take it out of the data, and repeat the command. Nothing is lost."
                ) from None
            vars(_own).clear()  # A connection of this thread's may be broken.
            sleep(wait)
    raise AssertionError


def is_alone(failure: Outage, place: str, others: Sequence[str]) -> bool:
    """Whether a refusal or a silence is of this address or its host, as some of `others` answer."""
    is_silent = isinstance(failure, NoAnswer)
    if not (is_silent or isinstance(failure, Refused)):
        return False
    for other in (x for x in others if x != place and not (is_silent and _host(x) == _host(place))):
        with suppress(Exception):  # Each back end has errors of its own.
            _system(other, False).cat_file(_address(other), start=0, end=1)
            _servers[_host(place)].is_dead |= is_silent  # Its other files get one try each.
            return True
    return False


def _host(place: str) -> str:
    return "/".join(place.split("/", 3)[:3])


def _address(place: str) -> str:
    """A web address with what must be quoted quoted, and the rest, such as a signature, kept."""
    if not place.startswith("http"):
        return place.removeprefix(_host(place)) if place.startswith(_WITH_HOST) else place
    protocol, _, host = (start := _host(place)).partition("://")
    host = host if host.isascii() else host.encode("idna").decode()
    return f"{protocol}://{host}" + quote(
        place[len(start) :].partition("#")[0], "%/:=&?~+!$,;'@()*[]"
    )


def _system(place: str, listing: bool) -> Any:
    """One for all threads, where it can serve them. FTP, for one, cannot."""
    protocol = place.partition("://")[0]
    if protocol not in _WITH_HOST:
        return _system_for(protocol, listing and protocol in ("s3", "s3a"))
    import fsspec

    if (host := _host(place)) not in vars(_own):
        options = {"use_listings_cache": False, "skip_instance_cache": True, "timeout": TIMEOUT_S}
        try:
            vars(_own)[host] = fsspec.url_to_fs(place, **options)[0]
        except ImportError as error:
            raise UserError(f"{protocol}:// cannot be read: {error}.") from error
    return vars(_own)[host]


@cache
def _system_for(protocol: str, listing: bool) -> Any:
    """Each back end finds its own credentials. listing: it retries each page of one itself."""
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if protocol in ("s3", "s3a"):
        extras.require("s3fs", "s3", "Reading from S3")
        limits = {"connect_timeout": TIMEOUT_S, "read_timeout": TIMEOUT_S}
        limits["max_pool_connections"] = CONNECTIONS
        retries = {"max_attempts": len(WAITS_S) * listing, "mode": "legacy"}
        options["config_kwargs"] = limits | {"retries": retries}
    elif protocol in ("http", "https"):
        waits = extras.require("aiohttp", "s3", "Reading URLs").ClientTimeout
        timeout = waits(sock_connect=TIMEOUT_S, sock_read=TIMEOUT_S)
        options |= {"client_kwargs": {"timeout": timeout, "trust_env": True}, "encoded": True}
    elif protocol in ("gs", "gcs"):
        options["requests_timeout"] = TIMEOUT_S
    try:
        system = fsspec.filesystem(protocol, **options)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"{protocol}:// cannot be read: {error}.") from error
    system.retries = 1  # Ours take the place of its own.
    if protocol in ("s3", "s3a"):
        system.max_concurrency = 1  # Or each read would first ask for the file's size.
    return system
