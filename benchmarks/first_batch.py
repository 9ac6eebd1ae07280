"""How long `deepal run` takes to write its first batch, at the defaults and with an empty cache."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import describe_machine, seconds


def fill(folder: Path, photos: list[Path], count: int) -> None:
    """Where the photos run out they come again, with other bytes after the JPEG's end."""
    folder.mkdir()
    for number, row in enumerate(
        np.resize(np.random.default_rng(0).permutation(len(photos)), count)
    ):
        (folder / f"{number}.jpg").write_bytes(photos[row].read_bytes() + b"%d" % number)


def wait(photos: list[Path], count: int, settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch, "pool"), photos, count)
        words = ["data=folder", "data.path=pool", "data.classes=[a,b]", "out=run", *settings]
        command = [sys.executable, "-m", "deepal", "run", *words]
        env = os.environ | {"DEEPAL_CACHE": f"{scratch}/cache"}
        run = partial(
            subprocess.run, command, cwd=scratch, env=env, check=True, capture_output=True
        )
        taken = seconds(run)
        assert Path(scratch, "run/rounds/000/query.csv").exists()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("settings", nargs="*", help="such as model=siglip2")
    parser.add_argument("--counts", type=int, nargs="+", default=[300, 3000, 100_000])
    parser.add_argument("--quick", action="store_true", help="30 and 300 photos")
    options = parser.parse_args()
    photos = sorted(options.photos.rglob("*.jp*g"))
    print(describe_machine(), flush=True)
    wait(photos, 10, options.settings)  # Fetches the model, and compiles the kernels.
    for count in (30, 300) if options.quick else options.counts:
        print(f"{count:,} photos: {wait(photos, count, options.settings):.1f} s", flush=True)


if __name__ == "__main__":
    main()
