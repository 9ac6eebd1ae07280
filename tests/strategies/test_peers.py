"""Where Baal or scikit-activeml has the same strategy, both must agree."""

import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal.strategies.batch_bald import batch_bald
from deepal.strategies.epig import epig

peers = pytest.importorskip(
    "benchmarks.peers", reason="needs scikit-activeml: see scripts/peers.txt"
)
heuristics = pytest.importorskip("baal.active.heuristics", reason="needs Baal")

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(120, 6, generator=GENERATOR)
P = (2 * torch.randn(8, 40, 3, generator=GENERATOR)).softmax(2)


def both(name, items, k, labeled, seed=0):
    torch.manual_seed(0)
    model = nn.Linear(items.shape[1], 3)
    return [
        deepal.query(model, items, k, strategy, labeled=labeled, seed=seed).ids.tolist()
        for strategy in (name, peers.Skactiveml(name))
    ]


@pytest.mark.parametrize("name", ["margin", "k_center"])
def test_the_same_picks(name):
    ours, theirs = both(name, X, 10, range(8))
    assert ours == theirs


def test_max_herding_makes_the_same_picks():
    ours, theirs = both("max_herding", X, 10, [])
    assert ours == theirs


def test_typiclust_makes_the_same_picks_in_clear_clusters():
    items = X / 10 + torch.eye(6)[torch.arange(120) % 4]
    ours, theirs = both("typiclust", items, 4, [])
    assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("name", ["badge", "drop_query"])
def test_random_strategies_favour_the_same_items(name):
    picks = np.array([both(name, X, 10, range(8), seed) for seed in range(60)])
    ours, theirs = (np.bincount(picks[:, side].ravel(), minlength=120)[8:] for side in (0, 1))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.5


def test_epig_scores_equal_baals():
    by_item = P.permute(1, 2, 0).numpy()
    theirs = heuristics.EPIG().compute_score(by_item[:30], by_item[30:])
    np.testing.assert_allclose(epig(P[:, :30], P[:, 30:]), theirs, atol=1e-5)


def test_batch_bald_picks_equal_scikit_activemls():
    from skactiveml.pool._bald import batch_bald as theirs

    expected = np.nanargmax(theirs(P.numpy(), 4, n_MC_samples=1000, random_state=0), axis=1)
    assert batch_bald(P, 4, 1000, np.random.default_rng(0))[0].tolist() == expected.tolist()


def test_power_sampling_has_baals_distribution():
    from baal.active.heuristics.stochastics import PowerSampling

    _, theirs = PowerSampling(heuristics.Entropy(), 1, temperature=0.5).get_ranks(
        P[0, ..., None].numpy()
    )
    found = deepal.query(nn.Identity(), P[0].log(), 1, "entropy", power=2)
    assert found.probabilities[0] == pytest.approx(theirs[found.ids[0]], rel=1e-4)


def test_committee_scores_equal_scikit_activemls():
    ours = deepal.score(P.log())
    votes = peers.skactiveml.vote_entropy(P.argmax(2).T.numpy(), classes=[0, 1, 2])
    np.testing.assert_allclose(ours["vote_entropy"], votes, atol=1e-5)
    divergence = peers.skactiveml.average_kl_divergence(P.double().numpy())
    np.testing.assert_allclose(ours["kl_consensus"], divergence, atol=1e-5)


def test_prob_cover_covers_as_much_with_each_pick():
    from skactiveml.pool import ProbCover

    unit = nn.functional.normalize(X - X[8:].mean(0)).numpy()
    ours = deepal.query(nn.Linear(6, 3), X, 8, "prob_cover", labeled=range(8), delta=0.8)
    known = np.where(np.arange(120) < 8, 0, np.nan)
    for id, gain in zip(ours.ids, ours.scores, strict=True):  # Ties fall differently.
        theirs = ProbCover(deltas=[0.8]).query(unit, known, return_utilities=True)[1][0]
        assert gain == theirs[id] == np.nanmax(theirs)
        known[id] = 0
