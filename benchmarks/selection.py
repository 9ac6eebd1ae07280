"""Times an MC-dropout selection beside one plain forward pass, and beside Baal.

All entrants get the same model and the same images, already in memory. The plain pass and Baal
run at several batch sizes, and the fastest counts. Baal's standard path costs T passes, so it
gets a part of the pool and its time is scaled up.
"""

import argparse
import contextlib
import copy
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import deepal
from benchmarks.kernel import INSTALL_PEERS
from benchmarks.timing import describe_machine, seconds, write_json
from deepal.config import presets
from deepal.config.run_config import ModelConfig
from deepal.data import from_arrays
from deepal.models.configured import build_model

MEMBERS, PICKS = 20, 100
POOLS = {"cpu": {"cnn": 8192, "resnet18": 1024}, "cuda": {"cnn": 200_000, "resnet18": 50_000}}
BATCHES = {"cpu": (16, 64, 128), "cuda": (512, 4096)}
TURNS = {"cpu": 11, "cuda": 3}


@torch.no_grad()
def plain_pass(model: nn.Module, images: Tensor, device: str, batch: int) -> None:
    for chunk in images.split(batch):
        model(chunk.to(device, non_blocking=True))


def baal_selection(model: nn.Module, device: str, cached: bool) -> Callable[..., Any]:
    from baal.active.heuristics import BALD
    from baal.bayesian.caching_utils import MCCachingModule
    from baal.bayesian.dropout import MCDropoutModule
    from baal.modelwrapper import ModelWrapper, TrainingArgs

    model = MCDropoutModule(copy.deepcopy(model))
    model = MCCachingModule(model) if cached else model

    def select(images: Tensor, batch: int, replicate: bool = False) -> Any:
        size = max(1, batch // MEMBERS) if replicate else batch
        settings = TrainingArgs(
            batch_size=size, use_cuda=device == "cuda", workers=0, replicate_in_memory=replicate
        )
        with contextlib.redirect_stdout(io.StringIO()):
            chunks = ModelWrapper(model, settings).predict_on_dataset_generator(
                TensorDataset(images), MEMBERS, verbose=False
            )
            return BALD()(chunks)[:PICKS]

    return select


def measure(name: str, count: int, device: str, repeats: int) -> dict[str, float]:
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    data = from_arrays({"x_train": pixels}, classes=range(10))
    model = (
        build_model(ModelConfig.checked(presets.preset("model", name)), data, None, seed=0)
        .to(device)
        .eval()
    )
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)

    ours = partial(deepal.query, model, data.train, PICKS, "kl_consensus", members=MEMBERS)
    passes = [partial(plain_pass, model, images, device, batch) for batch in BATCHES[device]]
    ours()
    # In turns, so that a drift in the machine's speed falls on all alike.
    turns = [[seconds(work, device) for work in (ours, *passes)] for _ in range(repeats)]
    own, *plain = np.median(turns, axis=0).tolist()
    times = {"plain pass": min(plain), "deepal": own}
    try:
        standard, caching = (baal_selection(model, device, cached) for cached in (False, True))
    except ImportError:
        print(f"Baal is left out. To add it: {INSTALL_PEERS}")
        return times
    for title, select, forms in (
        ("Baal", standard, (False, True)),
        ("Baal, MCCachingModule", caching, (False,)),
    ):
        rates = []
        for batch in BATCHES[device]:
            part = images[: max(batch, count // 16)]
            rates += [seconds(partial(select, part, batch, f), device) / len(part) for f in forms]
        times[title] = min(rates) * count
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="an eighth of the pool, once")
    parser.add_argument("--device", choices=list(POOLS), default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    results: dict[str, Any] = {"machine": describe_machine(arguments.device)}
    print(results["machine"])
    for name, count in POOLS[arguments.device].items():
        count, repeats = (count // 8, 1) if arguments.quick else (count, TURNS[arguments.device])
        times = results[name] = measure(name, count, arguments.device, repeats)
        print(f"\n{name}, {count:,} images of 32×32, T = {MEMBERS}")
        for title, time in times.items():
            ratios = (
                f"{time / times['plain pass']:6.2f}× a pass {time / times['deepal']:6.2f}× ours"
            )
            print(f"  {title:<22}{time:8.3f} s {ratios}", flush=True)
    if arguments.json:
        write_json(arguments.json, results)


if __name__ == "__main__":
    main()
