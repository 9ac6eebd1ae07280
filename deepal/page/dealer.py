"""Which of the open images each browser is served, so that no two label the same one."""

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
from deepal.store.reading import read_json

GONE_S = 20  # without a word from a browser
LEAVING_S = 3  # after its tab closes, which a reload looks like too
WANTED_S = 5  # after a view last asked for so many images
RESTART_S = 60  # for people to come back to a server that was restarted


@dataclass(frozen=True)
class Visitor:
    """Who sends a request. A program has no `seat`, and sees every open image.

    seat: stands for one browser. want: how many images its view shows, or will show next.
    idle: nobody has touched it for a while.
    """

    name: str | None = None
    seat: str | None = None
    want: int = 0
    idle: bool = False


@dataclass
class _Seat:
    """Times until which it counts as present, and until which its images are its own.

    wants: until when it wants each count of images. Its tabs may show different views.
    undone: the ids that it took back, which are never spare.
    """

    name: str | None
    present: float = -inf
    keeps: float = -inf
    lost: set[int] = field(default_factory=set)
    undone: set[int] = field(default_factory=set)
    wants: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Hand:
    """lost: ids that it held, and another now does. others: each name, with its count of images."""

    ids: list[int]
    lost: list[int]
    others: list[tuple[str | None, int]]


class Dealer:
    """For any thread. Who holds what is kept in `path`, and so outlasts a restart."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        self._seats: dict[str, _Seat] = {}
        self._holders: dict[int, str] = {}
        with suppress(UserError):  # Without it, the images are dealt afresh.
            for seat, held in read_json(path, dict[str, dict[str, list[int]]]).items():
                for name, ids in held.items():
                    self._seats[seat] = _Seat(name or None, keeps=monotonic() + RESTART_S)
                    self._holders |= dict.fromkeys(ids, seat)

    def deal(self, visitor: Visitor, open_ids: Sequence[int]) -> Hand:
        """The visitor's images, topped up to what it wants and to its share of `open_ids`."""
        assert visitor.seat
        with self._lock:
            now, me = monotonic(), self._seats.setdefault(visitor.seat, _Seat(visitor.name))
            me.name, me.present = visitor.name, now + GONE_S
            if visitor.want and not visitor.idle:
                me.keeps, me.wants[visitor.want] = now + GONE_S, now + WANTED_S
            others = {key: seat for key, seat in self._seats.items() if seat is not me}
            working = sum(min(seat.keeps, seat.present) > now for seat in others.values())
            share = 0 if visitor.idle and working else ceil(len(open_ids) / (1 + working))
            lacking = min(visitor.want, share) - len(self._held_by(visitor.seat, open_ids))
            if lacking > 0 and (free := self._free(visitor, open_ids, now)[:lacking]):
                self._hand_over(free, visitor.seat)
                self._save(open_ids)
            present = ((key, seat.name) for key, seat in others.items() if seat.present > now)
            return Hand(
                self._held_by(visitor.seat, open_ids),
                [id for id in open_ids if id in me.lost],
                [(name, len(self._held_by(key, open_ids))) for key, name in present],
            )

    def give(self, visitor: Visitor, ids: Collection[int]) -> None:
        """An image whose answer is undone goes back to whoever undid it."""
        with self._lock:
            if visitor.seat:
                me = self._seats.setdefault(visitor.seat, _Seat(visitor.name))
                me.present = me.keeps = monotonic() + GONE_S
                me.undone.update(ids)
                self._hand_over(ids, visitor.seat)

    def held_by_others(self, visitor: Visitor, open_ids: Sequence[int]) -> list[int]:
        with self._lock:
            return [id for id in open_ids if self._holders.get(id, visitor.seat) != visitor.seat]

    def leave(self, visitor: Visitor) -> None:
        with self._lock:
            if seat := self._seats.get(visitor.seat or ""):
                seat.present = seat.keeps = min(seat.keeps, monotonic() + LEAVING_S)

    def _held_by(self, seat: str, open_ids: Sequence[int]) -> list[int]:
        return [id for id in open_ids if self._holders.get(id) == seat]

    def _free(self, visitor: Visitor, open_ids: Sequence[int], now: float) -> list[int]:
        """Those that nobody holds, and then those whose holder has gone, stopped or has spare."""

        def gives_way(seat: _Seat) -> bool:
            if seat.present == -inf and seat.name == visitor.name:  # The same person, anew.
                return True
            return seat.keeps < now and (seat.present < now or not visitor.idle)

        lapsed = {key for key, seat in self._seats.items() if gives_way(seat)} - {visitor.seat}
        unheld = [id for id in open_ids if id not in self._holders]
        free = unheld + [id for id in open_ids if self._holders.get(id) in lapsed]
        for key in () if visitor.idle else self._seats.keys() - lapsed - {visitor.seat}:
            seat = self._seats[key]
            if wants := [count for count, until in seat.wants.items() if until > now]:
                held = [id for id in self._held_by(key, open_ids) if id not in seat.undone]
                free += held[max(wants) :]
        return free

    def _hand_over(self, ids: Iterable[int], seat: str) -> None:
        for id in ids:
            if id in self._holders:
                self._seats[self._holders[id]].lost.add(id)
            self._holders[id] = seat
            self._seats[seat].lost.discard(id)

    def _save(self, open_ids: Sequence[int]) -> None:
        hands = ((key, seat, self._held_by(key, open_ids)) for key, seat in self._seats.items())
        held = {key: {seat.name or "": ids} for key, seat, ids in hands if ids}
        with suppress(OSError):  # The next answer will say what is wrong with the disk.
            atomic.write_text(self.path, json.dumps(held))
