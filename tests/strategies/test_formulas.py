"""Each selection algorithm against a brute-force reading of its paper, in NumPy and float64."""

from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy import special, stats
from scipy.spatial.distance import cdist
from torch import nn

import deepal
from deepal.strategies import (
    badge,
    batch_bald,
    drop_query,
    epig,
    error_reduction,
    herding,
    k_center,
    typiclust,
)
from deepal.strategies import bait as fisher
from deepal.wiring.from_python import as_strategy

RNG = np.random.default_rng(0)
X, LABELED = RNG.normal(size=(30, 4)), RNG.normal(size=(5, 4))
MEMBERS = special.softmax(2 * RNG.normal(size=(6, 30, 3)), axis=2)
P = MEMBERS[0]
POWER = as_strategy("power", power=2)


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def greedy(value, k, among=range(30)):
    chosen = []
    for _ in range(k):
        chosen.append(max((j for j in among if j not in chosen), key=lambda j: value([*chosen, j])))
    return chosen


def test_k_center():
    def distance(chosen):
        return cdist(X[chosen[-1:]], np.vstack([LABELED, X[chosen[:-1]]])).min()

    rows, _ = k_center.k_center(tensor(X), tensor(cdist(X, LABELED).min(1) ** 2), 8)
    assert rows.tolist() == greedy(distance, 8)


def test_badge_draws_as_k_means_plus_plus_on_the_whole_gradients():
    residuals = (P - np.eye(3)[P.argmax(1)])[:6]
    gradients = np.einsum("nc,nd->ncd", residuals, X[:6]).reshape(6, -1)
    first = np.linalg.norm(gradients, axis=1).argmax()
    rng = np.random.default_rng(0)
    draws = np.array(
        [badge.badge(tensor(X[:6]), tensor(residuals), 2, rng)[0] for _ in range(2000)]
    )
    assert set(draws[:, 0]) == {first}
    weights = np.delete(cdist(gradients, gradients)[first] ** 2, first)
    counts = np.delete(np.bincount(draws[:, 1], minlength=6), first)
    assert stats.chisquare(counts, 2000 * weights / weights.sum()).pvalue > 0.001


def test_herding():
    similarity, covered = np.exp(-(cdist(X, X) ** 2)), np.exp(-(cdist(X, LABELED) ** 2)).max(1)
    weights = P[:, 0]

    def coverage(chosen):
        return weights @ np.column_stack([covered, similarity[:, chosen]]).max(1)

    rows, gains = herding.herd(tensor(similarity), tensor(covered), tensor(weights), 10)
    assert rows.tolist() == greedy(coverage, 10)
    assert gains.sum().item() == pytest.approx(coverage(rows.tolist()) - coverage([]), rel=1e-4)


def test_information_density():
    model = nn.Linear(4, 3)
    p = np.sort(model(tensor(X)).softmax(1).detach().numpy(), axis=1)
    unit = (X - X.mean(0)) / np.linalg.norm(X - X.mean(0), axis=1, keepdims=True)
    worth = (1 - p[:, -1] + p[:, -2]) * np.exp(-(cdist(unit, unit) ** 2)).mean(1) ** 2
    found = deepal.query(model, X, 6, "information_density", beta=2)
    assert found.ids.tolist() == np.argsort(-worth)[:6].tolist()


def far_apart_groups():
    sizes = (30, 25, 12, 8)
    points = [
        100 * np.eye(4)[g] + np.random.default_rng(g).normal(size=(n, 4))
        for g, n in enumerate(sizes)
    ]
    return np.vstack(points), np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def test_typiclust_takes_the_most_typical_of_the_largest_uncovered_clusters():
    points, groups = far_apart_groups()
    expected = [
        group[np.sort(cdist(points[group], points[group]))[:, 1:21].mean(1).argmin()]
        for group in (groups[0], groups[2], groups[3])
    ]
    rows, _ = typiclust.typiclust(
        tensor(points), tensor(points[groups[1][:1]]), 3, np.random.default_rng(0)
    )
    assert rows.tolist() == expected


def test_drop_query_takes_the_item_nearest_each_centre():
    points, groups = far_apart_groups()
    expected = [g[cdist(points[g], [points[g].mean(0)]).argmin()] for g in groups]
    assert drop_query.central(tensor(points), 4, np.random.default_rng(0))[0].tolist() == expected


def test_drop_query_keeps_to_items_whose_class_is_fragile():
    head = nn.Linear(41, 2, bias=False)
    head.weight.data = torch.tensor([[1.0] * 40 + [0], [0] * 40 + [1.0]])
    items = torch.rand(100, 41, generator=torch.Generator().manual_seed(0))
    items[:, 40] = 0
    items[60:, 40] = 45  # Their class rests on one feature, which most masks drop.
    assert min(deepal.query(head, items, 8, "drop_query", members=15).ids) >= 60


def joint_information(chosen):
    ways = product(range(3), repeat=len(chosen))
    joint = [MEMBERS[:, chosen, way].prod(1).mean() for way in ways]
    return stats.entropy(joint) - stats.entropy(MEMBERS[:, chosen], axis=2).sum(1).mean()


def test_batch_bald_is_exact_while_the_labellings_are_few():
    rows, gains = batch_bald.batch_bald(tensor(MEMBERS), 4, 1000, np.random.default_rng(0))
    assert rows.tolist() == greedy(joint_information, 4)
    assert gains.sum().item() == pytest.approx(joint_information(rows.tolist()), abs=1e-4)


def test_batch_bald_estimates_the_same_from_samples():
    # All eight are picked, since choosing the best of many noisy gains would flatter their sum.
    p = tensor(MEMBERS[:, :8])
    totals = [
        batch_bald.batch_bald(p, 8, 200, np.random.default_rng(s))[1].sum() for s in range(20)
    ]
    assert np.mean(totals) == pytest.approx(joint_information(list(range(8))), abs=0.01)


def test_epig():
    def mutual(i, j):
        joint = MEMBERS[:, i].T @ MEMBERS[:, j] / 6
        return special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()

    expected = [np.mean([mutual(i, j) for j in range(20, 30)]) for i in range(20)]
    found = epig.epig(tensor(MEMBERS[:, :20]), tensor(MEMBERS[:, 20:]))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "risk"),
    [("log", lambda p: stats.entropy(p, axis=1)), ("zero_one", lambda p: 1 - p.max(1))],
)
def test_error_reduction_equals_a_newton_step_for_each_label(loss, risk):
    weights, (items, targets) = np.random.default_rng(1).normal(size=(3, 4)), np.split(X, [10])

    def predict(w, x):
        return special.softmax(x @ w.T, axis=-1)

    def risk_after(x, label):
        known = np.vstack([LABELED, x])
        hessian = np.kron(np.eye(3), 0.1 * np.eye(4) + known.T @ known / 2)
        gradient = np.outer(predict(weights, x) - np.eye(3)[label], x).ravel()
        return risk(
            predict(weights - np.linalg.solve(hessian, gradient).reshape(3, 4), targets)
        ).mean()

    now = risk(predict(weights, targets)).mean()
    expected = [now - predict(weights, x) @ [risk_after(x, c) for c in range(3)] for x in items]
    moves = error_reduction.influence(tensor(items), tensor(targets), tensor(LABELED), 0.1)
    p, logits = tensor(predict(weights, items)), tensor(targets @ weights.T)
    found = error_reduction.expected_reduction(p, logits, moves, loss, outcomes=3)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_bait_adds_then_removes_by_the_whole_fisher_matrices():
    each = np.array(
        [np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(P, X, strict=True)]
    )

    def value(chosen):
        return -np.trace(np.linalg.solve(0.1 * np.eye(12) + each[chosen].sum(0), each.mean(0)))

    chosen = greedy(value, 8)
    while len(chosen) > 4:
        chosen = max(([j for j in chosen if j != gone] for gone in chosen), key=value)
    x, p, prior = torch.tensor(X), torch.tensor(P), 0.1 * torch.eye(12, dtype=torch.float64)
    rows, _ = fisher.bait(fisher.fisher_roots(x, p), prior, fisher.information(x, p) / 30, 4)
    assert sorted(rows.tolist()) == sorted(chosen)


def test_with_many_classes_bait_values_an_item_like_no_known_class_most():
    p = torch.tensor([[1 / 40] * 40, [0.5, 0.5] + [0] * 38, [1.0] + [0] * 39])
    traces = fisher.fisher_roots(torch.ones(3, 1), p).square().flatten()
    assert traces.tolist() == pytest.approx([39 / 40, 0.5, 0])


def test_power_sampling_draws_and_reports_the_right_probabilities():
    logits = torch.tensor([[0.0, gap] for gap in (0.1, 0.6, 1.0, 1.5)])
    weights = (2 * special.expit(-logits[:, 1].double().numpy())) ** 2
    chance = {
        (i, j): (weights[i] / weights.sum(), weights[j] / (weights.sum() - weights[i]))
        for i, j in permutations(range(4), 2)
    }
    counts = Counter()
    for seed in range(1200):
        found = deepal.query(nn.Identity(), logits, 2, POWER, seed=seed, chunk=3)
        counts[pair := tuple(found.ids.tolist())] += 1
        np.testing.assert_allclose(found.probabilities, chance[pair], rtol=1e-4)
    expected = [1200 * first * second for first, second in chance.values()]
    assert stats.chisquare([counts[pair] for pair in chance], expected).pvalue > 0.001


@pytest.mark.parametrize("seed", range(10))
def test_typiclust_spreads_its_picks_over_a_small_pool(seed):
    rng, side = np.random.default_rng(seed), np.arange(40) % 2
    points = torch.tensor(rng.normal(size=(40, 5)) + 9 * np.eye(5)[0] * side[:, None]).float()
    rows, _ = typiclust.typiclust(points, points[:0], 10, rng)
    assert 3 <= side[rows].sum() <= 7
