"""Assigning the open images to browsers, so that no two people label the same one."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil, inf
from pathlib import Path
from threading import Lock
from time import monotonic

from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store.people import author
from deepal.store.reading import read_json

GONE_S = 20  # A browser that sends nothing for this long has gone.
LEAVING_S = 3  # A closed tab keeps its images for this long, since it may be reloading.
WANTED_S = 5  # A view's request for a number of images holds for this long.
RESTART_S = 60  # After a restart of the server, people have this long to come back.


@dataclass(frozen=True)
class Visitor:
    """Who sends a request. A program has no `seat`, and sees every open image.

    seat: identifies one browser. want: how many images its view shows, or will show next.
    idle: nobody has touched it for a while.
    """

    name: str | None = None
    seat: str | None = None
    want: int = 0
    idle: bool = False

    @property
    def authors(self) -> list[str]:
        """Itself, and for a browser also its name, which is all that a program's answers have."""
        by_name = [author(None, self.name)] if self.seat and self.name else []
        return [author(self.seat, self.name), *by_name]


@dataclass
class _Seat:
    """One browser. lost: ids that it held, and that another now holds.

    wants: for each number of images that one of its tabs asked for, when that request expires.
    undone: ids whose answers it took back. These never count as more than it wants.
    """

    name: str | None
    present_until: float = -inf
    holds_until: float = -inf
    lost: set[int] = field(default_factory=set)
    undone: set[int] = field(default_factory=set)
    wants: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    """One browser's ids, those that it `lost` to others, and how many the `others` hold."""

    ids: list[int]
    lost: list[int]
    others: list[tuple[str | None, int]]


class Assigner:
    """Thread-safe. The assignments are saved in `path`, so that they survive a restart."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        self._seats: dict[str, _Seat] = {}
        self._holders: dict[int, str] = {}
        with suppress(UserError):  # Without it, the images are assigned afresh.
            for seat, held in read_json(path, dict[str, dict[str, list[int]]]).items():
                for name, ids in held.items():
                    self._seats[seat] = _Seat(name or None, holds_until=monotonic() + RESTART_S)
                    self._holders |= dict.fromkeys(ids, seat)

    def assign(self, visitor: Visitor, open_ids: Sequence[int]) -> Assignment:
        """Top up the visitor's images to what it wants, within its share of `open_ids`."""
        assert visitor.seat
        with self._lock:
            now, me = monotonic(), self._seats.setdefault(visitor.seat, _Seat(visitor.name))
            me.name, me.present_until = visitor.name, now + GONE_S
            if visitor.want and not visitor.idle:
                me.holds_until, me.wants[visitor.want] = now + GONE_S, now + WANTED_S
            others = {key: seat for key, seat in self._seats.items() if seat is not me}
            working = sum(
                min(seat.holds_until, seat.present_until) > now for seat in others.values()
            )
            share = 0 if visitor.idle and working else ceil(len(open_ids) / (1 + working))
            lacking = min(visitor.want, share) - len(self._held_by(visitor.seat, open_ids))
            if lacking > 0 and (free := self._free(visitor, open_ids, now)[:lacking]):
                self._transfer(free, visitor.seat)
                self._save(open_ids)
            present = ((key, seat.name) for key, seat in others.items() if seat.present_until > now)
            return Assignment(
                self._held_by(visitor.seat, open_ids),
                [id for id in open_ids if id in me.lost],
                [(name, len(self._held_by(key, open_ids))) for key, name in present],
            )

    def give(self, visitor: Visitor, ids: Collection[int]) -> None:
        """An image whose answer is undone goes back to whoever undid it."""
        with self._lock:
            if visitor.seat:
                me = self._seats.setdefault(visitor.seat, _Seat(visitor.name))
                me.present_until = me.holds_until = monotonic() + GONE_S
                me.undone.update(ids)
                self._transfer(ids, visitor.seat)

    def held_by_others(self, visitor: Visitor, open_ids: Sequence[int]) -> list[int]:
        with self._lock:
            return [id for id in open_ids if self._holders.get(id, visitor.seat) != visitor.seat]

    def leave(self, visitor: Visitor) -> None:
        with self._lock:
            if seat := self._seats.get(visitor.seat or ""):
                seat.present_until = seat.holds_until = min(
                    seat.holds_until, monotonic() + LEAVING_S
                )

    def _held_by(self, seat: str, open_ids: Sequence[int]) -> list[int]:
        return [id for id in open_ids if self._holders.get(id) == seat]

    def _free(self, visitor: Visitor, open_ids: Sequence[int], now: float) -> list[int]:
        """Return the unheld ids, then those whose holder has gone, is idle or has too many."""

        def has_expired(seat: _Seat) -> bool:
            if seat.present_until == -inf and seat.name == visitor.name:
                return True  # The same person has come back after a restart, as a new seat.
            return seat.holds_until < now and (seat.present_until < now or not visitor.idle)

        expired = {key for key, seat in self._seats.items() if has_expired(seat)} - {visitor.seat}
        unheld = [id for id in open_ids if id not in self._holders]
        free = unheld + [id for id in open_ids if self._holders.get(id) in expired]
        for key in () if visitor.idle else self._seats.keys() - expired - {visitor.seat}:
            seat = self._seats[key]
            if wants := [count for count, until in seat.wants.items() if until > now]:
                held = [id for id in self._held_by(key, open_ids) if id not in seat.undone]
                free += held[max(wants) :]
        return free

    def _transfer(self, ids: Iterable[int], seat: str) -> None:
        for id in ids:
            if id in self._holders:
                self._seats[self._holders[id]].lost.add(id)
            self._holders[id] = seat
            self._seats[seat].lost.discard(id)

    def _save(self, open_ids: Sequence[int]) -> None:
        held = {}
        for key, seat in self._seats.items():
            if ids := self._held_by(key, open_ids):
                held[key] = {seat.name or "": ids}
        with suppress(OSError):  # The next answer will say what is wrong with the disk.
            atomic.write_text(self.path, json.dumps(held))
