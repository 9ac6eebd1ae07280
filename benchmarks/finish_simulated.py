"""How often a finish passes its error, and what it costs, for made-up models of known errors."""

import argparse

import numpy as np

from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.tally import ErrorTally, Sample, risk_of

# Each model's true chance of an error, from the doubt that it states.
MODELS = {
    "calibrated": lambda doubts: doubts,
    "overconfident": lambda doubts: np.minimum(0.02 + 3 * doubts, 0.9),
    "useless": lambda doubts: np.full_like(doubts, 0.9),
}


def pool_of(model: str, items: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The doubts, by rank, and which guesses are wrong."""
    doubts = 0.9 * np.sort(rng.beta(0.25, 2.5, items))[::-1]
    return doubts, rng.random(items) < MODELS[model](doubts)


def finish(
    doubts: np.ndarray, wrong: np.ndarray, errors: list[float], rng: np.random.Generator
) -> list[tuple[int, float]]:
    """The labels bought and the true error, after each of `errors` in turn is certified."""
    answers, samples, found = {}, [], []
    for error in errors:
        while (tally := ErrorTally(len(wrong), answers, set(), samples)).bound > tally.allowed(
            error
        ):
            step = Forecast(tally, doubts, (), error, risk_of(len(samples))).step(rng)
            ranks = step.ranks.tolist()
            if step.kind == "sample":
                samples.append(Sample(ranks, [*answers], risk_of(len(samples))))
            answers |= zip(ranks, wrong[ranks].tolist(), strict=True)
        found.append((len(answers), (wrong.sum() - sum(answers.values())) / len(wrong)))
    return found


def oracle(wrong: np.ndarray, allowed: float) -> int:
    """The fewest labels from the top of the ranking that leave no more errors than allowed."""
    return int((wrong[::-1].cumsum() > allowed).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--items", type=int, default=5000)
    options, errors = parser.parse_args(), [0.05, 0.03, 0.01]
    print("model | past 5% | past any of 5, 3, 1% in turn | bought for 5% | by an oracle")
    for model in MODELS:
        rows = []
        for seed in range(options.trials):
            doubts, wrong = pool_of(model, options.items, rng := np.random.default_rng(seed))
            bought, left = np.array(finish(doubts, wrong, errors, rng)).T
            costs = np.array([bought[0], oracle(wrong, errors[0] * len(wrong))]) / len(wrong)
            rows.append([left[0] > errors[0], (left > errors).any(), *costs])
        print(model, *(f"{mean:.1%}" for mean in np.mean(rows, 0)), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
