"""Other mishaps. Each ends in a clear error or none, and the run then equals its twin."""

import errno
import os
import resource
import shutil
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from numpy.random import Generator

from benchmarks.stress.process import Command, at_write
from benchmarks.stress.runs import Bench, require_twins, saved_lines

REPEATS = 6


class Faults:
    """Every public method is one fault. small_disk: a file system that may be filled."""

    def __init__(self, bench: Bench, rng: Generator, small_disk: Path | None) -> None:
        self._bench, self._rng, self._small_disk = bench, rng, small_disk
        self._twin, started = bench.new_folder(), time.monotonic()
        self._run(self._twin).expect(0)
        self._seconds = time.monotonic() - started

    def a_torn_last_line(self) -> None:
        for _ in range(REPEATS):
            out, whole = self._halfway(), saved_lines(self._twin)
            following = whole[len(saved_lines(out)) :].partition(b"\n")[0]
            with (out / "labels.jsonl").open("ab") as log:
                log.write(following[: self._rng.integers(1, len(following))])
            with (out / "events.jsonl").open("ab") as log:
                log.write(b'[{"event": "Answered", "lines": [' + following)
            self._finish(out)

    def a_full_disk(self) -> None:
        def no_space() -> None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        for count in self._rng.choice(range(1, 100), 2 * REPEATS, replace=False):
            out = self._bench.new_folder()
            said = self._run(out, sabotage=at_write(count, out, no_space)).expect(2)
            assert "No space left" in said, said
            self._finish(out)
        for size in (100, 1500, 3000):  # Writes that are cut short.
            out = self._halfway()
            self._run(out, sabotage=partial(_limit_files, size)).expect(2)
            self._finish(out)
        for free in range(8, 168, 16) if self._small_disk else ():
            self._fill(self._small_disk, 1024 * free)

    def a_damaged_checkpoint(self) -> None:
        for damage in DAMAGE:
            out = self._halfway()
            damage(out / "model.safetensors")
            assert "Training it again" in self._finish(out)

    def a_damaged_cache(self) -> None:
        for damage in DAMAGE:
            out = self._halfway()
            files = [*(self._bench.root / "cache").glob("features-*/*/[0-9]*")]
            assert files, "There is no cache."
            for file in files:
                damage(file)
            self._finish(out)

    def a_second_writer(self) -> None:
        out = self._bench.new_folder()
        first = self._paused(out)
        assert "Another process is writing" in self._run(out).expect(2)
        assert "Another process is writing" in Command(["label", out, "--port", 0]).expect(2)
        first.send(signal.SIGCONT)
        first.expect(0)
        self._finish(out)
        for _ in range(REPEATS):  # Two that start at once.
            out = self._bench.new_folder()
            for command in [self._run(out), self._run(out)]:
                said = command.expect(0, 2)
                assert not command.status or "Another process" in said, said
            self._finish(out)

    def ctrl_c(self) -> None:
        statuses = []
        for _ in range(3 * REPEATS):
            command = self._run(out := self._bench.new_folder())
            time.sleep(self._rng.uniform(0.05, self._seconds))
            command.send(signal.SIGINT)
            command.expect(0, 130)
            statuses.append(command.status)
            self._finish(out)
        assert 130 in statuses, "Ctrl-C stopped no run."

    def a_moved_run_folder(self) -> None:
        self._finish(self._halfway().rename(self._bench.new_folder()))
        for _ in range(REPEATS):  # While it runs.
            command = self._paused(out := self._bench.new_folder())
            moved = out.rename(self._bench.new_folder())
            command.send(signal.SIGCONT)
            assert "was moved" in command.expect(2) and not out.exists()
            self._finish(moved)

    def a_moved_data_folder(self) -> None:
        bench, out = self._bench, self._halfway()
        elsewhere = shutil.copytree(bench.photos, bench.new_folder())
        aside = bench.photos.rename(bench.new_folder())
        try:
            assert "Set data.path" in self._run(out).expect(2)
            assert "Set data.path" in Command(["label", out, "--port", 0]).expect(2)
            self._finish(out, f"data.path={elsewhere}")
        finally:
            aside.rename(bench.photos)
        command = self._paused(out := bench.new_folder(), f"data.path={elsewhere}")
        shutil.rmtree(elsewhere)  # While it runs.
        command.send(signal.SIGCONT)
        assert "are gone, such as" in command.expect(2)
        self._finish(out)

    def a_lost_log(self) -> None:
        out = self._halfway()
        kept = (out / "events.jsonl").rename(out / "copy")
        assert "events.jsonl is missing" in self._run(out).expect(2)
        kept.rename(out / "events.jsonl")
        self._finish(out)

    def _run(self, out: Path, *more: str, sabotage: Callable[[], None] | None = None) -> Command:
        return Command(self._bench.words("run", out, *self._bench.frozen, *more), sabotage)

    def _halfway(self) -> Path:
        self._run(out := self._bench.new_folder(), "loop.budget=12").expect(0)
        return out

    def _paused(self, out: Path, *more: str) -> Command:
        """A run that stands still in the middle of its work."""
        stops = [signal.SIGSTOP]

        def pause() -> None:
            if stops:
                os.kill(os.getpid(), stops.pop())

        command = self._run(out, *more, sabotage=at_write(self._rng.integers(25, 70), out, pause))
        os.waitid(os.P_PID, command.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return command

    def _fill(self, disk: Path, free: int) -> None:
        ballast, out = disk / "deepal-ballast", disk / "deepal-run"
        room = shutil.disk_usage(disk).free
        assert room < 1 << 28, f"{disk} is too large to fill. Give a file system of a few MB."
        try:
            ballast.write_bytes(bytes(room - free))
            said = self._run(out).expect(0, 2)
            assert "No space left" in said or "The budget is spent" in said, said
            ballast.unlink()
            self._finish(out)
        finally:
            ballast.unlink(missing_ok=True)
            shutil.rmtree(out, ignore_errors=True)

    def _finish(self, out: Path, *more: str) -> str:
        kept = saved_lines(out)
        said = self._run(out, *more).expect(0)
        assert saved_lines(out).startswith(kept), f"{out} has lost labels."
        require_twins(out, self._twin)
        return said


def _cut(file: Path) -> None:
    os.truncate(file, file.stat().st_size // 2)


def _flip(file: Path) -> None:
    raw = bytearray(file.read_bytes())
    raw[-3] ^= 0x40
    file.write_bytes(raw)


def _blank(file: Path) -> None:
    file.write_bytes(bytes(file.stat().st_size))


DAMAGE = (_cut, _flip, _blank, Path.unlink)


def _limit_files(size: int) -> None:
    sys.dont_write_bytecode = True  # A cut .pyc would break later imports.
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
