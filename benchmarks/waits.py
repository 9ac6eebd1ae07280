"""The waits of whole commands at the defaults, with the model on disk and the features not.

They are the first batch, the embedding rate of `deepal embed` beyond its start-up, and the CPU time
of repeating a finished run. With --against, another checkout takes turns with this one.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import describe_machine, seconds

FEW, MORE = 32, 288  # photos; the rate comes from the difference


def fill(folder: Path, photos: list[Path], count: int) -> None:
    """Where the photos run out they come again, with other bytes after the JPEG's end."""
    folder.mkdir(parents=True)
    rows = np.resize(np.random.default_rng(0).permutation(len(photos)), count)
    for number, row in enumerate(rows):
        (folder / f"{number}.jpg").write_bytes(photos[row].read_bytes() + b"%d" % number)


def measure(checkout: Path, scratch: Path, counts: list[int]) -> dict[str, float]:
    env = os.environ | {"PYTHONPATH": str(checkout), "DEEPAL_CACHE": str(scratch / "work/cache")}

    def deepal(*words: str, afresh: bool = True) -> float:
        if afresh:
            shutil.rmtree(scratch / "work", ignore_errors=True)
        command = [sys.executable, "-m", "deepal", *words, "out=work/out"]
        options = {"cwd": scratch, "env": env, "check": True, "capture_output": True}
        return seconds(partial(subprocess.run, command, **options))

    def repeated(*words: str) -> float:
        deepal("run", *words)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        deepal("run", *words, afresh=False)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    found, folder, names = {}, "data=folder", "data.classes=[cat,dog,bird]"
    for count in counts:
        found[f"first batch of {count:,}, s"] = deepal("run", folder, f"data.path={count}", names)
    few, more = (deepal("embed", folder, f"data.path={count}") for count in (FEW, MORE))
    return found | {
        "embedding, images a second": (MORE - FEW) / (more - few),
        "repeat on photos, CPU s": repeated(folder, "data.path=labelled", "loop.budget=20"),
        "repeat on the digits, CPU s": repeated("loop.budget=20"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--counts", type=int, nargs="+", default=[3000], help="of the first batch")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    photos = sorted(options.photos.rglob("*.jp*g"))
    checkouts = [Path(__file__).parents[1], *filter(None, [options.against])]
    found: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in checkouts])
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for count in {*options.counts, FEW, MORE}:
            fill(Path(scratch, str(count)), photos, count)
        for name, half in (("one", photos[::2]), ("other", photos[1::2])):
            fill(Path(scratch, "labelled/train", name), half, 20)
        for _ in range(options.turns):  # The median passes over a first turn's compiling.
            for place, checkout in enumerate(checkouts):
                for name, x in measure(checkout.resolve(), Path(scratch), options.counts).items():
                    found[name][place].append(x)
    for name, (ours, *others) in found.items():
        medians = " against ".join(f"{statistics.median(x):.1f}" for x in (ours, *others))
        ratios = (f", a ratio of {statistics.median(np.divide(ours, x)):.2f}" for x in others)
        print(f"{name}: {medians}", *ratios, sep="")


if __name__ == "__main__":
    main()
