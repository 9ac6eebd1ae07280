"""A table of results by seed, each set against those of random picks."""

import numpy as np

from deepal.reporting.stats import estimate


def print_paired(title: str, results: dict[str, np.ndarray]) -> None:
    print(f"\n{title}, with the gain over random and its 95% interval:")
    for name, values in results.items():
        gain = estimate(list(100 * (values - results["random"])))
        assert gain
        said = "" if name == "random" else f"{gain.mean:+.1f} ({gain.low:+.1f} to {gain.high:+.1f})"
        print(f"| {name} | {values.mean():.1%} | {said} |", flush=True)
