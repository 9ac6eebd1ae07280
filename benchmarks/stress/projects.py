"""SIGKILL in what a project adds to a run: embedding, new classes, colleagues and the finish."""

import shutil
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from numpy.random import Generator

from benchmarks.stress.kills import Case, complete, die, killer
from benchmarks.stress.people import AtPage
from benchmarks.stress.process import Command, at_write
from benchmarks.stress.runs import BUDGET, Bench, cached_rows, make_photos, outcome, saved_lines
from deepal.store import RunFolder

KILLS = 16
NAMES = ("one", "two", "three")


class Colleagues(AtPage):
    """Three browsers, which answer at the same moments."""

    def visit(self, address: str, query: str, name: str | None = None) -> bool:
        def as_person(name: str) -> bool:
            return AtPage.visit(self, address, f"{query}&name={name}&seat={name}&want=1", name)

        with ThreadPoolExecutor(len(NAMES)) as pool:
            return any([*pool.map(as_person, NAMES)])

    def afterwards(self) -> None:
        super().afterwards()
        latest = RunFolder(self.out).log.latest if self.acknowledged else {}
        assert all(latest[id]["by"] == by for id, by in self.acknowledged.items()), (
            "Another's name."
        )


class Projects:
    """Every public method is one check."""

    def __init__(self, bench: Bench, rng: Generator) -> None:
        self._bench, self._rng = bench, rng

    def embedding_in_the_background(self) -> str:
        """How much is embedded depends on the clock, so only the features have a twin."""
        bench, photos = self._bench, make_photos(self._bench.new_folder(), 8000)
        settings, kills = (f"data.path={photos}", *bench.frozen), []

        def features(cache: Path) -> bytes:
            words = bench.words("embed", out := bench.new_folder(), *settings, f"cache={cache}")
            Command(words).expect(0)
            return (out / "x_train.npy").read_bytes()

        class Interrupted(AtPage):
            """Kills the server when the embedded share passes each of `marks`."""

            def attend(self, command: Command) -> None:
                if marks and marks[0] < cached_rows(cache) / 8000 < 1 and command.running():
                    kills.append(marks.pop(0))
                    command.send(signal.SIGKILL)
                    command.wait()
                super().attend(command)

        expected = features(bench.new_folder())
        for _ in range(2):
            cache, out = bench.new_folder(), bench.new_folder()
            marks = sorted(self._rng.uniform(0.02, 0.12, KILLS // 4))
            case = Case("", "run", (*settings, f"cache={cache}", "labeler=files"), Interrupted)
            complete(bench, case, out)
            outcome(out)
            assert features(cache) == expected, f"{cache} holds other features."
        assert kills, "No kill came while the pool was being embedded."
        return f"{len(kills)} kills with the pool partly embedded"

    def several_people(self) -> str:
        kills, runs = 0, 0
        while kills < KILLS:
            out, runs = self._bench.new_folder(), runs + 1
            start, used = killer(out, self._rng, 2, 6), []
            complete(
                self._bench,
                Case("", "run", ("labeler=files",), Colleagues),
                out,
                start,
                used.append,
            )
            kills += sum(command.status < 0 for command in used)
            outcome(out)
            people = {line["by"] for line in RunFolder(out).log.latest.values()}
            assert people == {*NAMES}, f"Only {people} were dealt images."
        return f"{kills} kills in {runs} runs"

    def class_changes(self) -> str:
        """Killed at each write in turn. What is left to do is read from the run's classes."""
        bench, halfway = self._bench, self._bench.new_folder()
        Command(bench.words("run", halfway, "loop.budget=12")).expect(0)
        changes = {"red": ["--rename", "red", "crimson"], "green": ["--remove", "green"]}

        def changed(sabotage_at: int | None) -> tuple[Path, bool]:
            out, was_killed = shutil.copytree(halfway, bench.new_folder()), False
            for name, words in changes.items():
                sabotage = sabotage_at and at_write(sabotage_at, out, die)
                command = Command(["classes", out, *words], sabotage)
                command.expect(0, -signal.SIGKILL)
                was_killed |= bool(command.status)
                if name in RunFolder(out).classes:
                    Command(["classes", out, *words]).expect(0)
            Command(bench.words("run", out)).expect(0)
            assert saved_lines(out).startswith(saved_lines(halfway)), f"{out} has lost labels."
            return out, was_killed

        twin = RunFolder(changed(None)[0])
        assert twin.classes == ["blue", "crimson"] and len(twin.log.labels) == BUDGET
        for write in range(1, 100):
            out, was_killed = changed(write)
            run = RunFolder(out)
            assert (run.classes, run.log.labels) == (twin.classes, twin.log.labels), out
            if not was_killed:
                return f"killed at each of {write - 1} writes"
        raise AssertionError("The change never ends.")

    def finishing(self) -> str:
        bench, trained, kills = self._bench, self._bench.new_folder(), 0
        Command(bench.words("run", trained, "train.steps=60")).expect(0)

        def finished(start: Callable[[Path], Callable]) -> tuple[bytes, int]:
            out = shutil.copytree(trained, bench.new_folder())
            begin, killed, kept = start(out), 0, b""
            while True:
                command, timer = begin(["finish", out, "--error", "0.1", "--out", out / "done"])
                if timer:
                    timer.start()
                command.expect(0, -signal.SIGKILL)
                assert saved_lines(out).startswith(kept), f"{out} has lost labels."
                kept, killed = saved_lines(out), killed + bool(command.status)
                if not command.status:
                    break
            log = RunFolder(out).log  # A disputed answer is taken back, and given again.
            assert len(kept.splitlines()) == len(log.labels) + 2 * len(log.disputed), (
                "Bought twice."
            )
            assert "Promised." in (out / "done/certificate.txt").read_text()
            assert not [*out.rglob(".*partial*")], f"{out} holds scratch files."
            return (out / "done/labels.csv").read_bytes(), killed

        expected, _ = finished(lambda out: lambda words: (Command(words), None))
        while kills < 2 * KILLS:
            labels, killed = finished(lambda out: killer(out, self._rng, 1, 4))
            assert labels == expected, "The labels differ from those of an unbroken finish."
            kills += killed
        return f"{kills} kills"
