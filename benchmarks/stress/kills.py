"""SIGKILL at random moments, in each setting and with each labeler."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from threading import Timer

from numpy.random import Generator

from benchmarks.stress.people import AtPage, AtSheets, AtStudio, Nobody
from benchmarks.stress.process import Command, at_write
from benchmarks.stress.runs import Bench, require_twins, saved_lines
from deepal.store import RunFolder

Start = Callable[[list[str]], tuple[Command, Timer | None]]


@dataclass
class Case:
    name: str
    command: str
    settings: tuple[str, ...]
    person: type[Nobody] = Nobody


def cases(bench: Bench) -> Iterator[Case]:
    labelers = {
        "simulated": (Nobody, "labeler=simulated"),
        "function": (Nobody, "labeler=function", "labeler.function=benchmarks.stress.runs:by_tint"),
        "teacher": (Nobody, "labeler=teacher", f"labeler.path={bench.teacher}"),
        "sheets": (AtSheets, "labeler=files"),
        "Label Studio": (AtStudio, "labeler=label_studio"),
        "page": (AtPage, "labeler=files"),
    }
    for command, name in product(("run", "stream", "synthesize"), labelers):
        person, *settings = labelers[name]
        if (command, name) == ("synthesize", "simulated"):
            settings.append("method.nearest=true")
        yield Case(f"{command}, {name}", command, tuple(settings), person)
    yield Case(
        "run, frozen trunk and audit", "run", (*bench.frozen, "loop.audit=4", "loop.check=4")
    )
    yield Case("stream, IWAL and warm starts", "stream", ("rule=iwal", "train.warm_start=true"))


def kill_often(bench: Bench, case: Case, kills: int, rng: Generator) -> str:
    """Over as many runs as it takes. Half the kills go by the clock, and half hit a write."""
    twin, started = bench.new_folder(), time.monotonic()
    commands = complete(bench, case, twin)
    seconds, runs = (time.monotonic() - started) / commands, 0

    def count(command: Command) -> None:
        nonlocal kills
        kills -= command.status == -signal.SIGKILL

    while kills > 0:
        out, runs = bench.new_folder(), runs + 1
        complete(bench, case, out, killer(out, rng, seconds, kills), count)
        require_twins(out, twin)
    return f"runs equal to their twin: {runs}"


def killer(out: Path, rng: Generator, seconds: float, kills: int) -> Start:
    """Starts commands, and kills them until that has come in time for `kills` of them."""
    started: list[Command] = []

    def start(words: list[str]) -> tuple[Command, Timer | None]:
        left = kills - sum(command.status == -signal.SIGKILL for command in started)
        sabotage = at_write(rng.integers(1, 40), out, die) if left % 2 else None
        started.append(command := Command(words, sabotage))
        if sabotage or not left:
            return command, None
        return command, Timer(rng.uniform(0, seconds), command.send, [signal.SIGKILL])

    return start


def complete(
    bench: Bench,
    case: Case,
    out: Path,
    start: Start = lambda w: (Command(w), None),
    ended: Callable[[Command], None] = lambda command: None,
) -> int:
    """Give the command until the run is over. Returns how often that was."""
    person, kept = case.person(out), b""
    os.environ["STRESS_RUN"] = str(out)
    for given in range(1, 200):
        command, timer = start(person.command(bench.words(case.command, out, *case.settings)))
        if timer:
            timer.start()
        status = command.wait(partial(person.attend, command))
        if timer:
            timer.cancel()
            timer.join()
        command.expect(0, -signal.SIGKILL, *([130] if issubclass(case.person, AtPage) else []))
        ended(command)
        person.afterwards()
        assert saved_lines(out).startswith(kept), f"{out} has lost labels."
        kept = saved_lines(out)
        if status >= 0 and RunFolder(out).stopped:
            return given
    raise AssertionError(f"{out} never ends.")


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
