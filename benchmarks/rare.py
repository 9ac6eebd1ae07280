"""Rare classes: whether the defaults learn one unasked, and how much of one `search` finds."""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks import cases
from benchmarks.trials import DEFAULT, Results, Trial

THINNED = {"groceries/siglip2": 8, "cifar10/siglip2": 1, "satellite/siglip2": 1}  # Every nth class
SOUGHT_IN = "satellite/siglip2"


def greedy_search(source: cases.Cases, trial: Trial) -> float:
    """The share found by asking for what a balanced logistic regression likes best."""
    case, (first,) = trial.made(source)
    x = normalize(case.x - case.x.astype(np.float32).mean(0))
    hits, asked = case.y == case.y[first], np.array([first])
    while (left := trial.budget - len(asked)) > 0:
        scores = x @ x[asked].mean(0)
        if not hits[asked].all():
            model = LogisticRegression(C=10, class_weight="balanced").fit(x[asked], hits[asked])
            scores = model.decision_function(x)
        scores[asked] = -np.inf
        asked = np.r_[asked, np.argsort(-scores)[: min(left, trial.batch)]]
    return hits[asked].sum() / hits.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases.add_arguments(parser)
    options = parser.parse_args()
    source = cases.Cases.of(options)
    thinned = [
        Trial(case, DEFAULT, rare=name, share=0.005)
        for case in filter(source.has, THINNED)
        for name in source.make(case, 0).classes[:: THINNED[case]]
    ]
    classes = source.make(SOUGHT_IN, 0).classes
    sought = [Trial(SOUGHT_IN, "search", rare=name, share=0.01) for name in classes]
    results = Results(options, source, thinned + sought)
    print("| case | class at 0.5% | runs that bought one | recall, at 100 labels |")
    for trial in thinned:
        found, recall = (results.of(trial, column)[:, -1] for column in ("found", "recall"))
        print(f"| {trial.case} | {trial.rare} | {np.mean(found > 0):.0%} | {recall.mean():.1%} |")
    for case in filter(source.has, THINNED):
        own = [trial for trial in thinned if trial.case == case]
        found, recall = (
            np.array([results.of(t, c)[:, -1] for t in own]) for c in ("found", "recall")
        )
        print(f"| {case} | all | {np.mean(found > 0):.0%} | {recall.mean():.1%} |")
    ours = np.mean([results.of(trial, "found")[:, -1] for trial in sought])
    each = [trial._replace(seed=seed) for trial in sought for seed in range(options.seeds)]
    greedy = np.mean([greedy_search(source, trial) for trial in each])
    print(f"search finds {ours:.1%} of a class at 1%, and a logistic regression {greedy:.1%}.")


if __name__ == "__main__":
    main()
