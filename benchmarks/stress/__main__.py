"""Kill runs at random, put them through other faults, and watch long ones. Needs Linux."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.stress.faults import Faults
from benchmarks.stress.kills import cases, kill_often
from benchmarks.stress.long import level_off, long_cases
from benchmarks.stress.process import warm_up
from benchmarks.stress.projects import Projects
from benchmarks.stress.runs import Bench
from tests.mocks.label_studio import LEGACY

PARTS = ("kills", "faults", "projects", "long")


def checks(
    bench: Bench, arguments: argparse.Namespace
) -> Iterator[tuple[str, Callable[[], object]]]:
    rng, parts = np.random.default_rng(arguments.seed), arguments.parts or PARTS
    if "kills" in parts:
        everything = list(cases(bench))
        for case, share in zip(
            everything, np.array_split(range(arguments.kills), len(everything)), strict=True
        ):
            yield (
                f"{len(share)} kills: {case.name}",
                partial(kill_often, bench, case, len(share), rng),
            )
    if "faults" in parts:
        faults = Faults(bench, rng, arguments.small_disk)
        for name in (name for name in vars(Faults) if not name.startswith("_")):
            yield name.replace("_", " "), getattr(faults, name)
    if "projects" in parts:
        projects = Projects(bench, rng)
        for name in (name for name in vars(Projects) if not name.startswith("_")):
            yield name.replace("_", " "), getattr(projects, name)
    if "long" in parts:
        for case in long_cases(bench):
            yield f"100 rounds: {case.name}", partial(level_off, bench, case)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", dest="parts", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--match", default="", help="only the checks with this in their name")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="a file system of a few MB, to really fill")
    arguments = parser.parse_args()

    os.environ |= {"LABEL_STUDIO_API_KEY": LEGACY, "no_proxy": "127.0.0.1"}
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Neither CUDA nor a pool of threads survives a fork.
    torch.set_num_threads(1)
    warm_up()
    root, failures = Path(tempfile.mkdtemp(prefix="deepal-stress-")), 0
    chosen = [pair for pair in checks(Bench(root), arguments) if arguments.match in pair[0]]
    if not chosen or arguments.kills < 20:
        parser.error("Give a --match that some check has, and at least 20 --kills: one a case.")
    for name, check in chosen:
        try:
            found = check()
            print(f"ok    {name}{f' ({found})' if found else ''}", flush=True)
        except AssertionError as error:
            failures += 1
            print(f"FAIL  {name}: {error}", flush=True)
    if failures:
        print(f"{failures} failed. Their runs are in {root}.")
    else:
        shutil.rmtree(root)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
