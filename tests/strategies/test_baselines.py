"""ProbCover, ALFA-Mix and GALAXY beside plain readings of their papers, and the replay of a run."""

from collections import deque

import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal import UserError
from deepal.store import RunFolder
from deepal.strategies.alfa_mix import least_mix
from deepal.strategies.galaxy import bisection
from deepal.strategies.prob_cover import prob_cover, pure_radius, upper_distances, within


def test_prob_cover_is_the_greedy_cover():
    x = np.random.default_rng(0).normal(size=(80, 2))
    balls = [{*np.flatnonzero(np.linalg.norm(x - row, axis=1) <= 0.5)} for row in x]
    covered, expected = {*range(10)}, []
    for _ in range(30):
        expected.append(
            max({*range(80)} - {*expected}, key=lambda n: (len(balls[n] - covered), -n))
        )
        covered |= balls[expected[-1]]
    edges = torch.cdist(*[torch.tensor(x)] * 2) <= 0.5
    assert prob_cover(edges, torch.arange(80) >= 10, 30)[0].tolist() == expected


def test_the_radius_is_the_largest_that_is_pure_enough():
    x = torch.rand(600, 2, generator=torch.Generator().manual_seed(0))
    distances, cluster = torch.cdist(x, x).square(), (x[:, 0] > 0.5).long()

    def purity(radius):
        return 1 - ((distances <= radius) & (cluster[:, None] != cluster)).any(1).float().mean()

    radius = pure_radius(strips := upper_distances(x), cluster, 0.9)
    assert purity(radius * 0.999) >= 0.9 and purity(radius * 1.2) < 0.9
    is_clear = (distances - radius).abs() > 1e-5
    assert torch.equal(within(strips, radius)[is_clear], (distances <= radius)[is_clear])


@pytest.mark.parametrize("epsilon", [0.02, 0.1, 0.3])
def test_alfa_mix_finds_the_items_that_the_papers_mix_changes(epsilon):
    torch.manual_seed(0)
    head, anchors = nn.Linear(8, 4).double(), torch.randn(3, 8).double()
    z = torch.randn(300, 8).double().requires_grad_()
    guess = head(z).argmax(1)
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(head(z), guess), z)
    changed = torch.zeros(300, dtype=torch.bool)
    for anchor in anchors:
        size = (anchor - z).norm(dim=1, keepdim=True) / gradient.norm(dim=1, keepdim=True)
        alpha = epsilon * size * gradient / (anchor - z)
        changed |= head(alpha * anchor + (1 - alpha) * z).argmax(1) != guess
    assert changed.any() and not changed.all()
    assert torch.equal(least_mix(z, head(z), head.weight, anchors) < epsilon, changed)


def hops_from(sources, line, reach):
    """Breadth first. line: True or False for a labelled place, and None for the others."""
    hops, waiting = dict.fromkeys(sources, 0), deque(sources)
    while waiting:
        at = waiting.popleft()
        for near in range(max(at - reach, 0), min(at + reach + 1, len(line))):
            if near not in hops and {line[at], line[near]} != {True, False}:
                hops[near] = hops[at] + 1
                waiting.append(near)
    return hops


@pytest.mark.parametrize("seed", range(40))
def test_galaxy_bisects_the_shortest_path_of_the_papers_graphs(seed):
    rng, total, reach = np.random.default_rng(seed), 30, 1 + seed % 2
    places = np.sort([rng.permutation(total)[: 4 + seed * 24 // 40] for _ in range(2)], 1)
    is_member = places + rng.normal(size=places.shape) * (seed % 5) > 14
    is_member[:, 0], is_member[:, -1] = False, True
    row, place, found_reach = bisection(places, is_member, total, reach, rng)

    lines = [[None] * total for _ in places]
    for line, at, said in zip(lines, places, is_member, strict=True):
        for one, member in zip(at, said, strict=True):
            line[one] = bool(member)
    for reach in range(reach, total):  # noqa: B020
        paths = {}
        for number, line in enumerate(lines):
            ends = ([n for n in range(total) if line[n] is side] for side in (True, False))
            a, b = (hops_from(end, line, reach) for end in ends)
            paths |= {(number, n): (a[n], b[n]) for n in a.keys() & b.keys() if line[n] is None}
        if paths:
            break
    assert found_reach == reach and sum(paths[row, place]) <= min(map(sum, paths.values())) + (
        reach > 1
    )
    assert abs(paths[row, place][0] - paths[row, place][1]) <= 1


def test_galaxy_buys_more_of_a_rare_class_than_random_picks(tmp_path):
    rng, y = np.random.default_rng(0), (np.arange(2000) < 100).astype(int)
    x = (rng.normal(size=(2000, 4)) + 1.5 * y[:, None]).astype("f")
    given = {"initial": 60, "budget": 120, "settings": {"loop.start": "random"}}
    found = [
        y[[*deepal.run("linear", (x, y), strategy=name, out=tmp_path / name, **given).labels]].sum()
        for name in ("galaxy", "random")
    ]
    assert found[0] > 1.5 * found[1]


@pytest.mark.parametrize(("alias", "name"), [("bald", "kl_consensus"), ("coreset", "k_center")])
def test_other_names(alias, name):
    from deepal.config.presets import preset

    assert preset("strategy", alias) == preset("strategy", name)


def test_a_replay_asks_for_the_same_batches_under_another_model(blobs, tmp_path):
    first = deepal.run("linear", blobs, initial=7, batch=[5, 9], budget=30, out=tmp_path / "a")
    settings = {"strategy.run": first.out, "train.steps": 5}
    deepal.run("mlp", blobs, strategy="replay", out=tmp_path / "b", settings=settings)
    a, b = ([x["ids"] for x in RunFolder(tmp_path / name).queries.values()] for name in "ab")
    assert a == b and [*map(len, a)] == [7, 5, 9, 9]
    assert "replayed" in RunFolder(tmp_path / "b").stopped
    fewer = blobs[0][:5], np.arange(5) % 3
    with pytest.raises(UserError, match="is of other data"):
        deepal.run("mlp", fewer, strategy="replay", out=tmp_path / "c", settings=settings)
