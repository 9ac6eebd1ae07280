from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from torch import nn
from torchmetrics.functional.classification import multiclass_calibration_error

from deepal.data import ArraySource
from deepal.evaluation.estimates import interval, lure_weights
from deepal.evaluation.evaluator import Evaluator, draw_checks
from deepal.inference.chunks import Chunker
from deepal.inference.task import SINGLE_LABEL
from deepal.learners.examples import Examples
from deepal.models import Network
from deepal.pool import Pool, Remaining

ITEMS, DRAWS = 2000, 1000


def evaluator_of(network, source):
    overlap = SimpleNamespace(
        groups_of=lambda ids: None, copies_in_pool=lambda ids: np.zeros(len(ids), bool)
    )
    return Evaluator(SINGLE_LABEL, "ab", network, source, Chunker(network), overlap, None, None)


@pytest.fixture(scope="module")
def fixed_model():
    """An overconfident model whose items are its logits, the labels, and its true accuracy."""
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=ITEMS)
    logits = (3 * (rng.normal(size=(ITEMS, 4)) + 2 * np.eye(4)[truth])).astype(np.float32)
    source = ArraySource(logits)
    network = Network(nn.Identity(), source.sample(1))
    evaluator = evaluator_of(network, source)
    return evaluator, truth, np.mean(logits.argmax(1) == truth)


def test_the_audits_interval_covers_the_truth(fixed_model):
    evaluator, truth, accuracy = fixed_model
    covered = 0
    for seed in range(DRAWS):
        ids = np.random.default_rng(seed).choice(ITEMS, 100, replace=False)
        found = evaluator.on_audit(Examples(ids, truth[ids]), 0, ids[:0])
        covered += found["audit_low"] <= accuracy <= found["audit_high"]
    print(f"coverage {covered / DRAWS:.1%}")
    assert covered >= 0.93 * DRAWS


def test_active_testing_is_unbiased_and_tighter_than_a_uniform_sample(fixed_model):
    evaluator, truth, accuracy = fixed_model
    nothing = np.empty(0, np.int64)
    pool = Pool(
        evaluator.source, evaluator.network, Remaining(ITEMS), nothing, None, 0, evaluator.chunker
    )
    estimates = []
    for seed in range(DRAWS):
        query = draw_checks(pool, 100, np.random.default_rng(seed))
        ids = np.sort(query.ids)
        estimates.append(evaluator.on_checks(query, Examples(ids, truth[ids]))["checked_accuracy"])
    off = (np.mean(estimates) - accuracy) / stats.sem(estimates)
    print(f"{off:.2f} standard errors off; spread {np.std(estimates):.4f}")
    assert abs(off) < 3
    assert np.std(estimates) < np.sqrt(accuracy * (1 - accuracy) / 100)


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize(
    ("accuracy", "mistakes"), [(0.99, "sure"), (0.99, "unsure"), (0.7, "sure"), (0.7, "any")]
)
def test_the_checks_interval_covers_wherever_the_mistakes_hide(count, accuracy, mistakes):
    rng = np.random.default_rng(0)
    logits = (3 * rng.normal(size=(ITEMS, 4))).astype(np.float32)
    sureness = torch.tensor(logits).softmax(1).amax(1).numpy()
    order = {"sure": -sureness, "unsure": sureness, "any": rng.random(ITEMS)}[mistakes].argsort()
    truth = logits.argmax(1)
    truth[order[: round(ITEMS * (1 - accuracy))]] += 1
    source, nothing = ArraySource(logits), np.empty(0, np.int64)
    network = Network(nn.Identity(), source.sample(1))
    evaluator = evaluator_of(network, source)
    pool = Pool(source, network, Remaining(ITEMS), nothing, None, 0, evaluator.chunker)
    covered = []
    for _ in range(400):
        query = draw_checks(pool, count, rng)
        ids = np.sort(query.ids)
        found = evaluator.on_checks(query, Examples(ids, truth[ids] % 4))
        covered.append(found["checked_low"] <= accuracy <= found["checked_high"])
    print(f"coverage {np.mean(covered):.1%}")
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize("count", [1, 10, 100])
def test_the_audits_interval_covers_at_any_accuracy(count):
    ends = np.array([interval(right, count) for right in range(count + 1)])
    for accuracy in np.linspace(0, 1, 101):
        inside = (ends[:, 0] <= accuracy) & (accuracy <= ends[:, 1])
        assert stats.binom.pmf(np.arange(count + 1), count, accuracy) @ inside >= 0.95


@pytest.mark.parametrize("drawn", [1, 3, 5])
def test_lure_is_exactly_unbiased_over_every_order_of_draws(drawn):
    losses, weights = np.array([0, 1, 0.3, 5, 2]), np.array([1, 9, 0.2, 3, 4])
    mean = 0
    for order in map(list, permutations(range(5), drawn)):
        chances = weights[order] / (weights.sum() - np.cumsum(weights[order]) + weights[order])
        mean += chances.prod() * np.mean(lure_weights(chances, 5) * losses[order])
    assert mean == pytest.approx(losses.mean())


@pytest.mark.parametrize(("right", "total"), [(0, 10), (7, 20), (50, 50)])
def test_the_interval_is_scipys_exact_one(right, total):
    assert interval(right, total) == pytest.approx(stats.binomtest(right, total).proportion_ci())


def test_balanced_accuracy_and_calibration_match_other_libraries():
    torch.manual_seed(0)
    p, truth = (
        (2 * torch.randn(500, 4)).softmax(1),
        torch.multinomial(torch.arange(1.0, 5), 500, True),
    )
    found = SINGLE_LABEL.metrics(p.argmax(1).numpy(), p.amax(1).numpy(), truth.numpy())
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, p.argmax(1)))
    assert found["ece"] == pytest.approx(multiclass_calibration_error(p, truth, 4).item(), abs=1e-5)
