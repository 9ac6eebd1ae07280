"""The kernel from feature rows to `margin` scores, against the GPU's copy bandwidth."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import torch

from benchmarks.timing import describe_machine, median_seconds, write_json
from deepal.kernels import FoldedHead, reference

WIDTH, TOLERANCE, TARGET = 768, 1e-4, 0.8
CASES = [(torch.float16, 10), (torch.float32, 10), (torch.float16, 81)]


def measure(rows: int, dtype: torch.dtype, classes: int) -> dict[str, object]:
    features = torch.randn(rows, WIDTH, dtype=dtype, device="cuda")
    weight = torch.randn(classes, WIDTH, device="cuda") * 2 / WIDTH**0.5
    score = partial(FoldedHead(weight, None).score, features, "margin")
    exact = reference.score((features[-10_000:].double() @ weight.double().T)[None], ["margin"])
    error = (score()["margin"][-10_000:] - exact["margin"]).abs().max().item()
    if not error <= TOLERANCE:
        sys.exit(f"The kernel and the reference differ by {error:.2g} for {dtype}.")
    rate = features.nbytes / median_seconds(score, "cuda", repeats=3)
    copy = partial(torch.empty_like(features).copy_, features)
    copy_rate = 2 * features.nbytes / median_seconds(copy, "cuda", repeats=3)  # A read and a write.
    print(
        f"{dtype}, {classes} classes: {rate / 1e9:.0f} GB/s, {rate / copy_rate:.0%} of a copy's "
        f"{copy_rate / 1e9:.0f} GB/s (the target is {TARGET:.0%}). Largest error {error:.1g}."
    )
    case = {"dtype": str(dtype), "classes": classes, "rows": rows, "error": error}
    return case | {"bytes_per_s": rate, "copy_bytes_per_s": copy_rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    warnings.filterwarnings("error", "deepal scores on")  # A fallback would be timed otherwise.
    torch.manual_seed(0)
    results = [measure(options.rows, *case) for case in CASES]
    if options.json:
        write_json(options.json, {"machine": describe_machine("cuda"), "results": results})


if __name__ == "__main__":
    main()
