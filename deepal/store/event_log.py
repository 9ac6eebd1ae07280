"""events.jsonl: the record of a run. A line is one commit, which counts whole or not at all."""

import json
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store.events import KINDS, Event
from deepal.store.reading import DAMAGE, checked
from deepal.store.state import RunState

EVENTS = "events.jsonl"


class EventLog:
    """Lines are only ever appended. Replay it before you append."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._committed_bytes = 0
        self._size: int | None = 0  # Of the file, as this process left it.

    def replay(self, state: RunState) -> None:
        text = self.path.read_bytes() if self.path.exists() else b""
        *lines, torn = text.split(b"\n")  # A torn last line was never acknowledged.
        for number, line in enumerate(lines, start=1):
            try:
                state.apply(decoded(line))
            except DAMAGE as error:
                raise UserError(
                    f"{self.path}, line {number} is damaged ({error}). Restore it from a copy.\n"
                    "The labels are also in labels.jsonl, untouched."
                ) from error
        if not (hasattr(state, "data") and hasattr(state, "class_list")):
            raise UserError(loss_message(self.path))
        self._committed_bytes, self._size = len(text) - len(torn), len(text)

    def append(self, commit: Sequence[Event]) -> list[Event]:
        """Returns once it is on disk, with the events as a replay will give them."""
        commit = decoded(line := encoded(commit))
        with atomic.naming(self.path), self.path.open("ab") as file:
            if self._size not in (None, file.tell()) or file.tell() < self._committed_bytes:
                raise UserError(
                    f"{self.path} was changed while the run had it open, so the newest answers "
                    "are not saved.\nCheck the file, and run the same command again."
                )
            self._size = None  # If this write fails, whatever it leaves is ours to cut off.
            file.truncate(self._committed_bytes)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._size = self._committed_bytes = self._committed_bytes + len(line)
        return commit


def start_log(root: Path, commit: Sequence[Event]) -> None:
    with atomic.replacing(root / EVENTS) as scratch:
        scratch.write_bytes(encoded(commit))


def loss_message(path: Path) -> str:
    return (
        f"{path} is missing, or has lost some of its lines.\n"
        "Restore it from a copy, or set another out. Nothing was bought again."
    )


def encoded(commit: Sequence[Event]) -> bytes:
    records = [{"event": type(event).__name__} | vars(event) for event in commit]
    return json.dumps(records, default=lambda number: number.item()).encode() + b"\n"


def decoded(line: bytes) -> list[Event]:
    commit = []
    for record in checked(json.loads(line), list[dict]):
        kind = KINDS[record["event"]]
        commit.append(kind(*(checked(record[field.name], field.type) for field in fields(kind))))
    return commit
