import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal import Query, Strategy, UserError
from deepal.config import presets
from deepal.testing import check_strategy
from deepal.wiring.from_python import as_strategy

UNAIMED = [name for name in presets.names("strategy") if name not in ("search", "replay")]
VARIANTS = [
    ("search", {"target": 1}),
    ("vote_entropy", {"committee": "ensemble"}),
    ("kl_consensus", {"committee": "ensemble", "members": 2, "bootstrap": True}),
    ("kl_consensus", {"power": 1}),
    ("error_reduction", {"loss": "zero_one"}),
    ("uncertainty_herding", {"candidates": 3}),
    ("bait", {"candidates": 3}),
]


@pytest.mark.parametrize("name", UNAIMED)
def test_every_strategy_keeps_the_contract(name, device):
    check_strategy(name, device)


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_variants_keep_the_contract(name, options, device):
    check_strategy(as_strategy(name, **options), device)


@pytest.mark.parametrize("name", UNAIMED)
def test_no_tensor_is_made_on_the_default_device_by_mistake(name):
    """Stands in for a GPU: the model is on the CPU, and the default device is another."""
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 40))
    items = torch.randn(50, 4)
    expected = deepal.query(model, items, 5, name, labeled=range(9)).ids
    with torch.device("meta"):
        found = deepal.query(model, items, 5, name, labeled=range(9)).ids
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("pick", "said"),
    [
        (lambda pool, k: [pool.unlabeled[:1][0]] * k, "distinct"),
        (lambda pool, k: np.arange(k), "pool.unlabeled"),
        (lambda pool, k: pool.sample(k, np.random.default_rng()), "two answers"),
    ],
)
def test_the_contract_catches_a_broken_strategy(pick, said):
    class Broken(Strategy):
        def select(self, pool, k, rng):
            return Query(pick(pool, k), np.zeros(k))

    with pytest.raises(AssertionError, match=said):
        check_strategy(Broken())


def test_an_ensemble_trains_its_members_apart_and_needs_no_dropout(blobs, tmp_path):
    settings = {"strategy.committee": "ensemble", "model.dropout": 0, "train.steps": 20}
    deepal.run("mlp", blobs, strategy="kl_consensus", budget=30, out=tmp_path, settings=settings)
    scores = np.loadtxt(tmp_path / "rounds/001/query.csv", delimiter=",", skiprows=1, usecols=2)
    assert scores.min() > 1e-4


def test_a_list_of_models_is_an_ensemble():
    models, items = [nn.Linear(4, 3) for _ in range(3)], torch.randn(40, 4)
    p = torch.stack([model(items).softmax(1) for model in models])
    divergence = (p * (p / p.mean(0)).log()).sum(2).mean(0)
    found = deepal.query(models, items, 5, "kl_consensus")
    assert found.ids.tolist() == divergence.topk(5).indices.tolist()
    with pytest.raises(UserError, match="list of models"):
        deepal.query(models[0], items, 5, "kl_consensus", committee="ensemble")
