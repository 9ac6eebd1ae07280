"""A selection from memory-mapped rows of 768 float16 features and 10 classes, beside its limits.

The limits are a plain read of the rows, and the bare float32 products of a 20-member committee.
Each selection is a real strategy's, on the pool of a real run that has bought 100 labels. The
default strategy also works on 5,000 candidates, whatever the pool's size. Its pass is its time less
that on a pool of only those. All take turns, and the ratios are medians over the turns.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import deepal
from benchmarks.scale import CLASSES, make_pool
from benchmarks.timing import describe_machine, seconds
from deepal.config import presets
from deepal.pool import Pool
from deepal.wiring.reopen import reopened

WIDTH, MEMBERS, PICKS, CANDIDATES = 768, 20, 100, 5000


def read(file: Path) -> Callable[[], object]:
    """A sum of the bytes as int64, by torch. It is faster than NumPy's or Numba's on threads."""
    return torch.from_numpy(np.load(file, "c").view(np.int64)).sum


def products(rows: int, block: torch.Tensor) -> None:
    """On one block of float32 rows that stays in the cache."""
    weights = torch.randn(WIDTH, MEMBERS * CLASSES)
    out = torch.empty(len(block), MEMBERS * CLASSES)
    for _ in range(rows // len(block)):
        torch.mm(block, weights, out=out)


def select(strategy: str, pool: Pool) -> None:
    chooser = presets.create("strategy", presets.preset("strategy", strategy))
    chooser.select(pool, PICKS, np.random.default_rng(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = (
            make_pool(Path(scratch, "pool"), options.rows, "cpu", WIDTH),
            Path(scratch, "run"),
        )
        deepal.run("linear", folder, initial=100, budget=100, out=out, verbose=False, device="cpu")
        with reopened(out) as loop:
            pool = loop.planner.pool()
            default = presets.default_name("strategy")
            few = replace(pool, unlabeled=pool.unlabeled[:CANDIDATES])
            work = {
                "read": read(folder / "x_train.npy"),
                "margin": partial(select, "margin", pool),
                "default": partial(select, default, pool),
                "candidates": partial(select, default, few),
                "products": partial(products, options.rows, torch.randn(4096, WIDTH)),
                "kl_consensus": partial(select, "kl_consensus", pool),
            }
            turns = [{k: seconds(x) for k, x in work.items()} for _ in range(options.turns + 1)][1:]
    for turn in turns:
        turn["default's pass"] = turn["default"] - turn["candidates"]
    for name in turns[0]:
        print(f"{name}: {statistics.median(turn[name] for turn in turns):.2f} s")
    for a, b in (("margin", "read"), ("default's pass", "margin"), ("kl_consensus", "products")):
        print(f"{a} / {b}: {statistics.median(turn[a] / turn[b] for turn in turns):.2f}")


if __name__ == "__main__":
    main()
