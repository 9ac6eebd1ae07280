"""The audit beside a test set of other groups, when the run knows the groups and when it does not.

scripts/bench audit EMBEDDED

EMBEDDED holds what `deepal embed` wrote for each set, from a table with a `group` column.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import deepal


def last_round(path: Path, grouped: bool, options: argparse.Namespace, seed: int) -> list[float]:
    settings = {"loop.audit": options.audit, "data.group": None if grouped else False}
    with TemporaryDirectory() as out:
        given = {"budget": options.audit + options.labels, "seed": seed, "verbose": False}
        row = deepal.run("linear", path, out=out, settings=settings, **given).history[-1]
    audit, low, high = row["audit_accuracy"], row["audit_low"], row["audit_high"]
    lower = row.get("audit_far_accuracy") or audit
    return [audit, lower, low, high, row["accuracy"], low <= row["accuracy"] <= high]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embedded", type=Path)
    parser.add_argument("--sets", nargs="+", default=["tiles", "redcells"])
    parser.add_argument("--audit", type=int, default=100)
    parser.add_argument("--labels", type=int, default=200, help="to train on")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| set | groups | audit | for stop.accuracy | low | high | test set | in the interval |")
    for name in options.sets:
        for grouped in (True, False):
            path, seeds = options.embedded / name, range(options.seeds)
            means = np.mean([last_round(path, grouped, options, seed) for seed in seeds], 0)
            print("", name, grouped, *(f"{100 * x:.1f}" for x in means), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
