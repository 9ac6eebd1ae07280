"""The defaults on every case, beside random labels and scikit-activeml, with paired seeds.

Each strategy trains the default model on the same features. Only PLAIN trains on labels alone.
With --embedded, it sets the inner layers against the last layer and against random labels.
"""

import argparse

import numpy as np

from benchmarks import cases
from benchmarks.baseline import random_curve
from benchmarks.timing import interval
from benchmarks.trials import DEFAULT, LAST, PEER, PLAIN, Results, Trial

OTHERS = [PEER + name for name in ("margin", "typiclust", "drop_query", "max_herding")]
OTHERS += ["badge", "bait", "prob_cover"]  # These are ours.
LONG = 200  # The labels of the defaults, LAST and PLAIN. The others buy 100.
FIVE = slice(5)


def trial(case: str, entrant: str) -> Trial:
    return Trial(case, entrant, budget=LONG if entrant in (DEFAULT, LAST, PLAIN) else 100)


def against_random(results: Results, source: cases.Cases, names: list[str]) -> None:
    """In brackets, random labels: the better of PLAIN and a logistic regression."""
    print("| case | 40 labels | 100 | 200 | least lead over PLAIN | over the regression |")
    for case in names:
        ours, plain = (100 * results.of(trial(case, e)).mean(0)[1:] for e in (DEFAULT, PLAIN))
        logistic = random_curve(source, case, range(40, LONG + 1, 20), results.seeds)
        cells = [f"{ours[at]:.1f} ({max(plain[at], logistic[at]):.1f})" for at in (0, 3, -1)]
        cells += [f"{(ours - other).min():+.1f}" for other in (plain, logistic)]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


def against_last_layer(results: Results, names: list[str]) -> None:
    print("| case | mean accuracy, 40 to 200 labels | lead over LAST | over PLAIN |")
    for case in names:
        arms = (results.of(trial(case, entrant)) for entrant in (DEFAULT, LAST, PLAIN))
        ours, last, plain = (100 * curves[:, 1:].mean(1) for curves in arms)
        print(
            f"| {case} | {ours.mean():.1f} | {interval(ours - last)} | {interval(ours - plain)} |"
        )


def against_others(results: Results, names: list[str], others: list[str]) -> None:
    def means(entrant: str) -> np.ndarray:
        return 100 * np.mean([results.of(trial(n, entrant))[:, FIVE] for n in names], (1, 2))

    print(
        "\n| entrant | mean accuracy up to 100 labels | the defaults' lead, by case | cases led |"
    )
    print(f"| {DEFAULT} | {means(DEFAULT).mean():.1f} | |")
    for entrant in sorted([*others, PLAIN], key=lambda entrant: -means(entrant).mean()):
        leads = means(DEFAULT) - means(entrant)
        print(f"| {entrant} | {means(entrant).mean():.1f} | {interval(leads)} | {sum(leads > 0)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases.add_arguments(parser)
    parser.add_argument(
        "--cases", nargs="+", default=cases.names(), help="such as coffee/dinov2/rust"
    )
    parser.add_argument("--others", nargs="*", default=OTHERS, help="further strategies, or peers")
    options = parser.parse_args()
    source = cases.Cases.of(options)
    names = [name for name in options.cases if source.has(name)]
    if options.embedded:
        trials = [trial(name, entrant) for name in names for entrant in (DEFAULT, LAST, PLAIN)]
        against_last_layer(Results(options, source, trials), names)
        return
    compared = [name for name in names if not name.endswith("no names")]
    trials = [trial(name, entrant) for entrant in (DEFAULT, PLAIN) for name in names]
    trials += [trial(name, entrant) for entrant in options.others for name in compared]
    results = Results(options, source, trials)
    against_random(results, source, names)
    against_others(results, compared, options.others)


if __name__ == "__main__":
    main()
