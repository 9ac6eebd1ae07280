"""Times a selection by each strategy that scikit-activeml or Baal also has, and BADGE's memory.

Both sides get the same features, the same linear head and the whole pool as candidates.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch
from torch import nn

import deepal
from benchmarks.timing import describe_machine, median_seconds, seconds
from deepal.wiring.from_python import as_strategy

WIDTH, CLASSES, LABELED = 384, 10, 100


def problem(items: int, width: int, classes: int) -> tuple[nn.Module, torch.Tensor]:
    """Overlapping classes, and a head that is unsure of some of the items."""
    torch.manual_seed(0)
    centres, head = 0.15 * torch.randn(classes, width), nn.Linear(width, classes)
    head.weight.data = centres.clone()
    features = torch.randn(items, width).add_(centres[torch.arange(items) % classes])
    return nn.Sequential(nn.Dropout(0.3), head), features


def badge_at_scale() -> tuple[float, float]:
    """Seconds, and the whole process's peak bytes."""
    model, features = problem(20_000, 768, 100)
    time = seconds(partial(deepal.query, model, features, 1000, "badge"))
    return time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    from benchmarks.peers import Baal, Skactiveml

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the items")
    shrink = 10 if parser.parse_args().quick else 1
    print(describe_machine())
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        time, peak = process.submit(badge_at_scale).result()
    print(f"BADGE, 1,000 of 20,000 × 100 × 768: {time:.1f} s, {peak / 1e9:.2f} GB at the peak")
    contests: list[tuple[str, int, int, Any, str]] = [
        *(
            (n, 10_000, 100, Skactiveml(n), "scikit-activeml")
            for n in ("margin", "k_center", "badge", "typiclust", "drop_query")
        ),
        ("max_herding", 5000, 50, Skactiveml("max_herding"), "scikit-activeml"),
        ("prob_cover", 5000, 50, Skactiveml("prob_cover"), "scikit-activeml"),
        ("batch_bald", 2000, 20, Baal("skactiveml_batch_bald"), "scikit-activeml"),
        ("batch_bald", 2000, 20, Baal("batch_bald"), "Baal"),
        ("epig", 10_000, 100, Baal("epig"), "Baal"),
    ]
    print("| strategy | items | picks | deepal, s | peer, s | ratio |\n" + "| --- " * 6 + "|")
    for name, items, k, peer, maker in contests:
        model, features = problem(items // shrink, WIDTH, CLASSES)
        whole_pool = {} if name == "margin" else {"candidates": items}
        select = partial(deepal.query, model, features, k, labeled=range(LABELED))
        ours = median_seconds(partial(select, as_strategy(name, **whole_pool)), repeats=3)
        theirs = seconds(partial(select, peer))
        if theirs < 3:  # The first call may have been spent on imports.
            theirs = min(theirs, seconds(partial(select, peer)))
        cells = f"{ours:.3f} | {theirs:.3f} ({maker}) | {theirs / ours:.1f}×"
        print(f"| `{name}` | {len(features):,} | {k} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
