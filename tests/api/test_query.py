import copy
import random

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import deepal
from deepal import UserError

X = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.4), nn.Linear(16, 4)
    return nn.Sequential(*layers)


class Items(Dataset):
    """Wraps each row, and draws from every global generator as random transforms do."""

    def __init__(self, wrap):
        self.wrap = wrap

    def __len__(self):
        return len(X)

    def __getitem__(self, id):
        random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002
        return self.wrap(X[id])


def test_the_picks_are_the_highest_scores_among_the_unlabelled(model, device):
    p = special.softmax(model.eval()(X).detach().double().numpy(), axis=1)
    ordered = np.sort(p, axis=1)
    formulas = {
        "least_confidence": 1 - ordered[:, -1],
        "margin": 1 - ordered[:, -1] + ordered[:, -2],
        "entropy": stats.entropy(p, axis=1),
    }
    for name, scores in formulas.items():
        ranked = np.argsort(-scores)
        found = deepal.query(model.to(device), X, 10, name, labeled=ranked[:5], chunk=64)
        assert found.ids.tolist() == ranked[5:15].tolist()
        np.testing.assert_allclose(found.scores, scores[ranked[5:15]], atol=1e-4)


@pytest.mark.parametrize("strategy", ["random", "margin", "vote_entropy", "kl_consensus"])
def test_the_chunk_size_changes_no_pick(model, strategy, device):
    picks = [deepal.query(model.to(device), X, 20, strategy, chunk=c).ids for c in (1, 7, 1000)]
    assert picks[0].tolist() == picks[1].tolist() == picks[2].tolist()


@pytest.mark.parametrize(
    "dataset",
    [
        X.numpy(),
        X.double(),
        list(X),
        TensorDataset(X, torch.zeros(300)),
        Items(lambda x: (x.numpy(), "a label")),
        Items(lambda x: {"label": 0, "path": "a.png", "image": x}),
        Items(lambda x: {"label": torch.zeros(4), "signal": x}),
    ],
)
def test_items_may_come_in_any_form(model, dataset):
    assert deepal.query(model, dataset, 9).ids.tolist() == deepal.query(model, X, 9).ids.tolist()


def test_workers_load_the_same_items(model):
    found = deepal.query(model, TensorDataset(X), 9, workers=2, chunk=32)
    assert found.ids.tolist() == deepal.query(model, X, 9).ids.tolist()


def test_bytes_become_floats_between_0_and_1():
    images = torch.randint(256, (50, 1, 4, 4), dtype=torch.uint8)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    expected = deepal.query(model, images / 255, 5).ids.tolist()
    assert deepal.query(model, images, 5).ids.tolist() == expected


def test_the_model_and_the_random_state_are_left_as_they_were(model):
    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)  # noqa: NPY002

    model[1].eval()
    before = copy.deepcopy(model)
    seed()
    expected = draws()
    seed()
    deepal.query(model, Items(lambda x: x), 5, "kl_consensus", members=3)
    assert draws() == expected
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_a_subset_is_fresh_for_each_round(model):
    first, second = (deepal.query(model, X, 30, labeled=ids, subset=30) for ids in ([0], [0, 1]))
    assert len(set(first.ids) & set(second.ids)) < 15


def test_a_nearly_empty_pool_gives_what_is_left(model):
    assert sorted(deepal.query(model, X, 5, labeled=range(298)).ids) == [298, 299]
    assert len(deepal.query(model, X, 5, labeled=np.ones(300, bool))) == 0
    assert deepal.query(model, X, 5, labeled=[0] + [1] * 299).ids.tolist() == [0]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_the_chunk_halves_until_it_fits(model, error):
    expected, sizes = deepal.query(model, X, 9).ids.tolist(), []

    def tight(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 40:
            raise error

    model.register_forward_pre_hook(tight)
    assert deepal.query(model, X, 9).ids.tolist() == expected
    assert sizes[sizes.index(300) :][:5] == [300, 150, 75, 37, 37]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"k": 0}, "k is 0"),
        ({"labeled": [300]}, "from 0 to 299"),
        ({"strategy": "entropi"}, 'Did you mean "entropy"'),
        ({"membrs": 3}, "membrs"),
        ({"dataset": DataLoader(X)}, "its .dataset"),
    ],
)
def test_mistakes_are_explained(model, options, said):
    with pytest.raises(UserError, match=said):
        deepal.query(model, **({"dataset": X, "k": 3} | options))
