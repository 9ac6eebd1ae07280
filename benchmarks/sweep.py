"""The CPU time of a sweep of 45 small jobs on ready features.

scripts/bench sweep DATA [--beside CHECKOUT]

DATA is as for benchmarks/cases.py. Three sets, three strategies and five seeds buy 100 labels each.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

SWEEP = "run -m data=arrays data.path=groceries.npz,satellite.npz,cifar10.npz loop.budget=100"
SWEEP += " strategy=random,margin,badge seed=range(5)"


def cpu_seconds(checkout: Path, work: Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, variables = used(), {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    command = sys.executable, "-m", "deepal", *SWEEP.split(), "out=runs"
    subprocess.run(command, cwd=work, env=os.environ | variables, check=True, capture_output=True)
    shutil.rmtree(work / "runs")
    return used() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="other checkouts")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        shutil.copy(options.data / "cifar10_dinov2.npz", (work := Path(folder)) / "cifar10.npz")
        for name in ("groceries", "satellite"):
            saved = np.load(options.data / "photos" / f"{name}.npz")
            parts = {f"x_{split}": saved[f"dinov2_{split}"] for split in ("train", "test")}
            np.savez(work / name, y_train=saved["y_train"], y_test=saved["y_test"], **parts)
        for checkout in (Path(__file__).parents[1], *options.beside):
            print(f"{checkout}: {cpu_seconds(checkout, work):.1f} CPU-seconds", flush=True)


if __name__ == "__main__":
    main()
