"""A batch that is as large as `strategy.candidates` is still chosen, and in bounded parts."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from torch import nn

import deepal
from deepal.config import presets
from deepal.inference.geometry import cells
from deepal.strategies import (
    badge,
    drop_query,
    herding,
    k_center,
    typiclust,
)
from deepal.strategies.shortlist import ShortlistStrategy, by_score, by_share
from deepal.testing import check_strategy
from deepal.wiring.from_python import as_strategy

SHORTLISTING = [
    n for n in presets.names("strategy") if "candidates" in presets.preset("strategy", n)
]
SHORTLISTING.remove("search")  # It ranks the whole pool.


def islands(count, size):
    """Groups of points along a line, far apart, in random order. Also each point's group."""
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(count), size))
    points = rng.normal(size=(len(group), 3)) + 100 * group[:, None]
    return torch.tensor(points), group


@pytest.mark.parametrize("candidates", [1, 7])
@pytest.mark.parametrize("name", SHORTLISTING)
def test_the_contract_holds_in_parts(name, candidates, device):
    check_strategy(as_strategy(name, candidates=candidates), device)


@pytest.mark.parametrize("name", SHORTLISTING)
def test_the_batch_is_not_just_the_candidates(name, monkeypatch):
    """Nor is a tensor made on the default device, which stands in for a GPU."""
    rooms, room = [], ShortlistStrategy.shortlist_size
    monkeypatch.setattr(
        ShortlistStrategy, "shortlist_size", lambda *a: rooms.append(room(*a)) or rooms[-1]
    )
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3))
    items = torch.randn(300, 4)
    with torch.device("meta"):
        found = deepal.query(model, items, 20, name, labeled=range(9), candidates=20)
    assert len(set(found.ids)) == 20
    assert min(rooms) >= 4 * 20


def test_cells_keep_far_apart_groups_whole(device):
    points, group = islands(5, 20)
    found = sorted(rows.tolist() for rows in cells(points.to(device), 5))
    assert found == sorted(np.flatnonzero(group == g).tolist() for g in range(5))


def test_parts_take_turns_and_supply_their_shares():
    rows = torch.arange(12).split([8, 4])
    found = by_share(np.arange(12), rows, 6, lambda _, n: (torch.arange(n), torch.zeros(n)))
    assert found.ids.tolist() == [0, 8, 1, 2, 9, 3]


def test_parts_that_lie_apart_compete_as_in_one_greedy_choice():
    points, _ = islands(4, 15)
    similarity = torch.tensor(np.exp(-(cdist(points, points) ** 2)))
    weights = torch.tensor(np.random.default_rng(1).random(60))
    chosen = []
    for _ in range(20):
        coverage = [weights @ similarity[:, [*chosen, j]].amax(1) for j in range(60)]
        chosen.append(int(np.argmax(coverage)))

    def pick(rows, count):
        return herding.herd(similarity[rows][:, rows], 0 * weights[rows], weights[rows], count)

    assert by_score(np.arange(60), cells(points, 4), 20, pick).ids.tolist() == chosen


@pytest.mark.parametrize(
    ("name", "module", "function"),
    [
        ("typical_herding", herding, "herd"),
        ("typiclust", typiclust, "typiclust"),
        ("drop_query", drop_query, "central"),
        ("k_center", k_center, "k_center"),
        ("badge", badge, "badge"),
    ],
)
def test_no_part_exceeds_the_candidates(name, module, function, monkeypatch):
    sizes, work = [], getattr(module, function)
    monkeypatch.setattr(module, function, lambda x, *a: sizes.append(len(x)) or work(x, *a))
    deepal.query(nn.Linear(4, 3), torch.randn(500, 4), 50, name, labeled=[0, 1], candidates=40)
    assert len(sizes) > 1
    assert max(sizes) <= 40


def test_a_large_first_batch_lies_nearer_to_the_pool_than_random_ones(tmp_path, device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 6)).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    settings = {"strategy.candidates": 600, "train.steps": 1, "semi_supervised": False}
    options = {"initial": 600, "budget": 600, "device": device, "settings": settings}
    batch = list(deepal.run("linear", (x, (x[:, 0] > 0) * 1), out=tmp_path, **options).labels)
    others = [cdist(x, rng.permutation(x)[:600]).min(1).mean() for _ in range(20)]
    assert cdist(x, x[batch]).min(1).mean() < min(others)


def test_among_many_labels_the_width_is_found_without_comparing_all(monkeypatch):
    monkeypatch.setattr(herding, "MOST_COMPARED", 50)
    monkeypatch.setattr(herding, "CELL", 30)
    sizes, search = [], herding.neighbours
    monkeypatch.setattr(herding, "neighbours", lambda x, n: sizes.append(len(x)) or search(x, n))
    points, _ = islands(4, 30)
    assert herding._least_squared_distance(points) == pytest.approx(pdist(points).min() ** 2)
    assert sizes == [30] * 4


@pytest.mark.parametrize("k", [1, 199, 200])
@pytest.mark.parametrize("labeled", [0, 30])
def test_the_default_fills_any_batch_from_identical_items(k, labeled):
    items = torch.ones(200 + labeled, 4)
    found = deepal.query(
        nn.Linear(4, 3), items, k, "typical_herding", labeled=range(labeled), candidates=16
    )
    assert len(set(found.ids) - set(range(labeled))) == k


def test_the_default_takes_a_model_without_features(blobs, tmp_path):
    x, y, *_ = blobs
    model = nn.Sequential(
        nn.Unflatten(1, (-1, 1)), nn.Conv1d(x.shape[1], int(y.max()) + 1, 1), nn.Flatten()
    )
    options = {"initial": 10, "batch": 10, "budget": 20, "settings": {"train.steps": 2}}
    assert len(deepal.run(model, blobs, out=tmp_path, **options).labels) == 20


def test_the_second_half_of_a_large_start_brings_it_closest_to_the_pool(device):
    """By brute force on the squared maximum mean discrepancy, less its constant term."""
    points = np.random.default_rng(0).normal(size=(40, 2))
    similarity = np.exp(-(cdist(points, points) ** 2))

    def coverage(rows):
        return similarity[:, rows].max(1).sum()

    def likeness(rows):
        return 2 * similarity[rows].mean() - similarity[np.ix_(rows, rows)].mean()

    chosen = []
    for worth in [coverage] * 5 + [likeness] * 4:
        chosen.append(max(set(range(40)) - set(chosen), key=lambda j: worth([*chosen, j])))
    assert herding.cover_and_match(torch.tensor(similarity).to(device), 9)[0].tolist() == chosen
