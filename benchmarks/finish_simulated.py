"""How often a finish passes its error, and what it costs, for made-up models of known errors."""

import argparse

import numpy as np

from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.recall import RecallTally
from deepal.selection.finish.tally import ErrorTally, risk_of

RECALL = 0.97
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


def classes_of(wrong: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Of four classes, by rank: whether the guess is the first, and whether the truth is."""
    guesses = rng.integers(4, size=len(wrong))
    return guesses == 0, (guesses + wrong * rng.integers(1, 4, len(wrong))) % 4 == 0


def finish(
    doubts: np.ndarray,
    wrong: np.ndarray,
    errors: list[float],
    rng: np.random.Generator,
    recall: float | None = None,
) -> list[tuple[int, float, float]]:
    """The labels bought, the true error and the first class's recall, after each of `errors`."""
    answers, samples, found = {}, [], []
    guessed, truth = classes_of(wrong, rng)

    def forecast(error: float) -> Forecast:
        tally = ErrorTally(len(wrong), {**answers}, set(), [*samples])
        having = {rank for rank in answers if truth[rank]} if recall else set()
        recalls = [RecallTally("", recall, tally, guessed, having, len(having))] if recall else []
        return Forecast(tally, doubts, (), error, risk_of(len(samples)), recalls)

    for error in errors:
        while not (now := forecast(error)).is_met:
            if not (ranks := now.doubtful().tolist()):
                samples[len(samples) - bool(now.growing) :] = [now.drawn(rng)]
                ranks = samples[-1].ranks
            answers |= zip(ranks, wrong[ranks].tolist(), strict=True)
        missed = np.delete(truth & ~guessed, [*answers]).sum() / truth.sum()
        found.append((len(answers), (wrong.sum() - sum(answers.values())) / len(wrong), 1 - missed))
    return found


def oracle(wrong: np.ndarray, allowed: float) -> int:
    """The fewest labels from the top of the ranking that leave no more errors than allowed."""
    return int((wrong[::-1].cumsum() > allowed).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--items", type=int, default=5000)
    options, errors = parser.parse_args(), [0.05, 0.03, 0.01]
    print(
        "model | past 5% | past any of 5, 3, 1% in turn | bought for 5% | by an oracle | "
        f"past 5% or under a recall of {RECALL:.0%} | bought for both"
    )
    for model in MODELS:
        rows = []
        for seed in range(options.trials):
            doubts, wrong = pool_of(model, options.items, rng := np.random.default_rng(seed))
            bought, left, _ = np.array(finish(doubts, wrong, errors, rng)).T
            ((for_both, error, recall),) = finish(doubts, wrong, errors[:1], rng, RECALL)
            costs = np.array([bought[0], oracle(wrong, errors[0] * len(wrong))]) / len(wrong)
            both = error > errors[0] or recall < RECALL, for_both / len(wrong)
            rows.append([left[0] > errors[0], (left > errors).any(), *costs, *both])
        print(model, *(f"{mean:.1%}" for mean in np.mean(rows, 0)), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
