"""Times `deepal.score` beside a plain read, eager torch, torch.compile and two peers.

Every entrant turns the same float32 logits into the four scores that both peers offer, and must
agree with ours. One that has several settings runs with each, and reports its fastest.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.table import Table
from torch import Tensor

from benchmarks.timing import describe_machine, median_seconds, write_json
from deepal.kernels import score

NAMES = ("least_confidence", "margin", "entropy", "kl_consensus")
SHAPES = [(20, 200_000, 10), (20, 20_000, 100), (20, 2048, 1000)]
GIGABYTE_SHAPES = [(20, 1_400_000, 10), (20, 140_000, 100), (20, 14_000, 1000), (20, 640, 21_843)]
INSTALL_PEERS = "pip install --no-deps -r scripts/peers.txt"
TOLERANCE = 1e-4
CHUNKS = (1 << 18, 1 << 21)  # logits; NumPy and eager torch are faster on what the cache holds

Scores = tuple[Any, ...]  # arrays or tensors, in the order of NAMES
Settings = Iterator[Callable[[], Scores]]


def formulas(logits: Tensor) -> Scores:
    """The scores as one would write them in torch for speed: one softmax, shared by all."""
    log_p = logits.log_softmax(-1)
    p = log_p.exp()
    mean = p.mean(0)
    first, second = mean.topk(2).values.unbind(-1)
    entropy = -torch.xlogy(mean, mean).sum(-1)
    return 1 - first, 1 - (first - second), entropy, entropy + (p * log_p).sum(-1).mean(0)


def whole_and_chunked(function: Callable[[Tensor], Scores], logits: Tensor) -> Settings:
    def chunked(size: int) -> Scores:
        parts = [function(chunk) for chunk in logits.split(size, dim=1)]
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))

    yield partial(function, logits)
    if logits.is_cpu:
        yield from (partial(chunked, max(size // logits[:, 0].numel(), 1)) for size in CHUNKS)


def ours(logits: Tensor) -> Settings:
    yield lambda: tuple(score(logits, NAMES).values())


def eager(logits: Tensor) -> Settings:
    return whole_and_chunked(formulas, logits)


def compiled(logits: Tensor) -> Settings:
    torch.compiler.reset()
    yield partial(torch.compile(formulas, dynamic=False, fullgraph=True), logits)


# Each peer gets torch's softmax, which beats SciPy's, and takes it and the mean only once.


def baal(logits: Tensor) -> Settings:
    from baal.active.heuristics import BALD, Certainty, Entropy, Margin

    def scores(chunk: Tensor) -> Scores:
        p = chunk.softmax(-1)
        mean = p.mean(0).numpy()
        return (
            1 - Certainty().get_uncertainties(mean),
            1 - Margin().get_uncertainties(mean),
            Entropy().get_uncertainties(mean),
            BALD().get_uncertainties(p.permute(1, 2, 0).numpy()),
        )

    return whole_and_chunked(scores, logits)


def scikit_activeml(logits: Tensor) -> Settings:
    from skactiveml.pool import average_kl_divergence, uncertainty_scores

    def scores(chunk: Tensor) -> Scores:
        p = chunk.softmax(-1)
        mean = p.mean(0).numpy()
        methods = "least_confident", "margin_sampling", "entropy"
        soft = (uncertainty_scores(mean, method=method) for method in methods)
        # Its default floor on probabilities, 1e-7, shifts the score when classes are many.
        return *soft, average_kl_divergence(p.numpy(), eps=1e-20)

    return whole_and_chunked(scores, logits)


ENTRANTS = {"deepal": ours, "eager torch": eager, "torch.compile": compiled}
PEERS = {"Baal": baal, "scikit-activeml": scikit_activeml}


def check_equal(entrant: str, found: Scores, expected: dict[str, Tensor]) -> None:
    for name, values in zip(NAMES, found, strict=True):
        gap = (torch.as_tensor(values) - expected[name]).abs().max().item()
        if not gap <= TOLERANCE:
            raise SystemExit(f"{entrant} and deepal differ by {gap:.2g} in {name}.")


def measure(shape: tuple[int, int, int], device: str, repeats: int) -> dict[str, Any]:
    generator = torch.Generator(device).manual_seed(0)
    logits = torch.randn(shape, generator=generator, device=device).mul_(3)
    expected = score(logits, NAMES)
    timed = partial(median_seconds, device=device, repeats=repeats)
    seconds = {"plain read": timed(logits.sum)}
    skipped = {}
    for entrant, settings in (ENTRANTS | PEERS if device == "cpu" else ENTRANTS).items():
        try:
            runs = list(settings(logits))
            for run in runs:
                check_equal(entrant, run(), expected)
        except ImportError:
            skipped[entrant] = f"install it with: {INSTALL_PEERS}"
        except torch._dynamo.exc.BackendCompilerFailed as error:
            skipped[entrant] = str(error).strip().partition("\n")[0]
        else:
            seconds[entrant] = min(map(timed, runs))
    result = {"shape": shape, "bytes": logits.nbytes, "seconds": seconds, "skipped": skipped}
    if device == "cuda":  # a copy moves each byte twice, and scoring moves it once
        copy = timed(partial(torch.empty_like(logits).copy_, logits))
        result["copy_bytes_per_s"] = 2 * logits.nbytes / copy
    return result


def tabulate(result: dict[str, Any]) -> Table:
    table = Table(
        "", "ms", "GB/s", "× deepal's time", title="T, N, C = {}, {}, {}".format(*result["shape"])
    )
    if copy := result.get("copy_bytes_per_s"):
        table.add_column(f"of a copy's {copy / 1e9:.0f} GB/s")
    for entrant, seconds in result["seconds"].items():
        rate, ratio = result["bytes"] / seconds, seconds / result["seconds"]["deepal"]
        share = [f"{rate / copy:.0%}"] if copy else []
        table.add_row(entrant, f"{seconds * 1e3:.2f}", f"{rate / 1e9:.1f}", f"{ratio:.2f}", *share)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench kernel", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="less data and fewer repeats")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, help="torch's own count by default")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Leave out --device cuda.")
    if options.threads is not None:
        if options.threads < 1:
            parser.error("--threads must be 1 or more.")
        torch.set_num_threads(options.threads)

    if options.device == "cuda":
        shapes = GIGABYTE_SHAPES[:3] if options.quick else SHAPES + GIGABYTE_SHAPES
    else:
        shapes = [(t, n // 10, c) for t, n, c in SHAPES] if options.quick else SHAPES
    # A fallback would time the reference under the kernel's name.
    warnings.filterwarnings("error", "deepal scores on")
    console = Console(highlight=False, markup=False)
    machine = describe_machine(options.device)
    console.print(", ".join(f"{key}: {value}" for key, value in machine.items()))
    results = []
    for shape in shapes:
        results.append(measure(shape, options.device, repeats=3 if options.quick else 7))
        console.print(tabulate(results[-1]))
    for entrant, reason in results[-1]["skipped"].items():
        console.print(f"Skipped {entrant}: {reason}", soft_wrap=True)
    if options.json:
        write_json(options.json, {"machine": machine, "scores": NAMES, "results": results})


if __name__ == "__main__":
    main()
