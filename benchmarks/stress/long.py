"""Over 100 rounds, what a run holds must level off. It is watched from outside, through /proc."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.stress.kills import Case
from benchmarks.stress.people import AtPage
from benchmarks.stress.process import Command
from benchmarks.stress.runs import Bench, make_photos
from deepal.wiring import runner

ROUNDS, BATCH = 100, 2
# From the second quarter of a run to the last. The disk gains each round's query and its labels,
# and the cache a thumbnail of each labelled image, by which its copies are found.
THUMBNAILS_KB = 3.1 * BATCH * ROUNDS / 2
MOST_GROWTH = {"MB": 10, "files": 1, "threads": 1, "KB on disk": 200 + THUMBNAILS_KB}


def long_cases(bench: Bench) -> Iterator[Case]:
    photos = make_photos(bench.root / "many", 900)
    sizes = f"loop.initial={BATCH}", f"loop.batch={BATCH}", f"loop.budget={ROUNDS * BATCH}"
    shared = f"data.path={photos}", *sizes
    teacher = "labeler=teacher", f"labeler.path={bench.teacher}"
    yield Case("run", "run", (*shared, *bench.frozen))
    yield Case(
        "run, by an ensemble",
        "run",
        (*shared, "strategy=vote_entropy", "strategy.committee=ensemble"),
    )
    yield Case("stream", "stream", shared)
    yield Case("synthesize", "synthesize", (*shared, *teacher))
    yield Case("page", "run", (*shared, "labeler=files"), AtPage)


def level_off(bench: Bench, case: Case) -> str:
    out, samples = bench.new_folder(), []
    words, person = bench.words(case.command, out, *case.settings), case.person(out)
    if case.person is AtPage:
        Command(words).expect(0)
    # The first curve opens its fonts for good, so it is drawn early, and then often.
    command = Command(person.command(words), lambda: setattr(runner, "REDRAW_S", 0.5))

    def sample() -> None:
        person.attend(command)
        with suppress(OSError, KeyError):  # Files come and go, and so does the process.
            samples.append(_held(command.pid, out, bench.root / "cache"))
        time.sleep(0.1)

    command.wait(sample)
    command.expect(0, 130)
    rounds, *columns = np.array(samples).T
    assert rounds.max() >= ROUNDS - 2, f"{out} stopped after {rounds.max()} rounds."
    parts = []
    for (unit, most), values in zip(MOST_GROWTH.items(), columns, strict=True):
        early, late = (np.median(values[rounds // (ROUNDS // 4) == n]) for n in (1, 3))
        parts.append(f"{early:,.0f} → {late:,.0f} {unit}")
        assert late - early <= most * (2 if case.person is AtPage else 1), parts[-1]
    return ", ".join(parts)


def _held(pid: int, out: Path, cache: Path) -> list[float]:
    process = Path("/proc", str(pid))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    memory, threads = int(status["VmRSS"].split()[0]), int(status["Threads"])
    rounds = len((out / "metrics.csv").read_text().splitlines()) - 1
    disk = sum(f.stat().st_size for d in (out, cache) for f in d.rglob("*") if f.is_file())
    return [rounds, memory / 1024, len([*(process / "fd").iterdir()]), threads, disk / 1024]
