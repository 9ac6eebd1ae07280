import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal import theory


@pytest.mark.parametrize("seed", range(3))
def test_uncertainty_settles_on_five_percent_where_clusters_reach_half_of_that(seed):
    example = theory.sampling_bias(seed=seed)
    assert example.uncertainty.error == 0.05
    assert example.hierarchical.error == example.best.error == 0.025
    assert len(set(example.uncertainty.asked)) == len(set(example.hierarchical.asked)) == 150


def test_a_few_labels_name_every_point_of_clear_clusters():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=400)
    x = rng.normal(size=(400, 4)) + 12 * np.eye(4)[y]
    found = theory.hierarchical_sampling(x, y.item, 60, classes=4)
    assert found.predictions.tolist() == y.tolist()


def test_a_mixed_cluster_draws_more_labels_than_a_pure_one():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(300), 10 + rng.random(300))
    y = np.append(np.zeros(300, int), rng.random(300) < 0.7)
    assert np.mean(theory.hierarchical_sampling(x, y.item, 100).asked >= 300) > 0.7


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_budget_beyond_the_points_buys_each_once(count):
    y = np.arange(count) % 2
    found = theory.hierarchical_sampling(np.zeros(count), y.item, 100)
    assert sorted(found.asked) == list(range(count))
    assert found.predictions.tolist() == y.tolist()


def test_the_strategy_draws_from_the_mixed_cluster():
    """The model's class is the sign of the second feature, which varies in one cluster only."""
    items = torch.from_numpy(np.random.default_rng(0).normal(size=(400, 2))).float()
    items[:200] -= 50
    items[200:, 1] /= 100
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = torch.tensor([[0.0, -1.0], [0.0, 1.0]])
    picks = deepal.query(model, items, 40, "hierarchical", labeled=range(0, 400, 5))
    assert np.mean(picks.ids >= 200) > 0.8
