import numpy as np
import pytest
import torch
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

import deepal
from deepal.inference.geometry import WhitenedPCA
from deepal.learners.fixmatch import consistency
from deepal.learners.graph import Graph, addmm_by_edges, propagate
from deepal.runtime.devices import determinism


@pytest.mark.parametrize("exact", [False, True])
def test_propagation_reaches_the_closed_form(exact, device):
    points = np.random.default_rng(0).normal(size=(40, 3))
    near = kneighbors_graph(points, 5).toarray()
    weighed = near * (1 + near @ near.T)
    joined = weighed + weighed.T
    normalised = joined / np.sqrt(np.outer(joined.sum(1), joined.sum(1)))
    seeds = np.eye(40)[:, :2]
    graph = Graph(torch.tensor(points).float().to(device), 5).matrix
    with determinism(exact):
        found = propagate(graph, torch.tensor(seeds).float().to(device), 0.8, iterations=80).cpu()
    np.testing.assert_allclose(
        found, np.linalg.solve(np.eye(40) - 0.8 * normalised, seeds), atol=1e-4
    )


def test_the_product_by_edges_is_the_dense_one(device):
    start, x, dense = torch.randn(3, 9, 9, device=device)
    found = addmm_by_edges(start, dense.relu().to_sparse_csr(), x, 0.5)
    torch.testing.assert_close(found, start + 0.5 * dense.relu() @ x)


def test_evened_features_are_partly_whitened_principal_components(device):
    points = np.random.default_rng(0).normal(size=(50, 4)) * [9, 3, 1, 1]
    u, s, _ = np.linalg.svd(normalize(points - points.mean(0)), full_matrices=False)
    expected = normalize(u * s**0.7)
    found = WhitenedPCA(torch.tensor(points).float().to(device), 128, 0.7).points.cpu().numpy()
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


def test_fixmatch_counts_only_confident_guesses():
    weak = torch.tensor([[0.99, 0.01], [0.6, 0.4], [0.02, 0.98]]).log()
    strong = torch.tensor([[0.5, 0.5], [0.1, 0.9], [0.75, 0.25]]).log()
    assert consistency(weak, strong, 0.95).item() == pytest.approx(-np.log(0.5 * 0.25) / 3)


def test_the_unlabelled_pool_helps_on_real_digits(tmp_path, device):
    def accuracy(semi):
        options = {"strategy": "random", "initial": 30, "budget": 30, "device": device}
        settings = {"semi_supervised": semi}
        result = deepal.run(
            "linear", "digits", out=tmp_path / str(semi), settings=settings, **options
        )
        return result.history[-1]["accuracy"]

    assert accuracy(True) > accuracy(False) + 0.03


def test_fixmatch_trains_on_unlabelled_images_and_resumes_exactly(photos, tmp_path, device):
    def weights(name, budget, semi=True):
        settings = {"semi_supervised": semi, "train.steps": 12, "deterministic": True}
        options = {"initial": 6, "batch": 6, "budget": budget, "device": device}
        result = deepal.run("cnn", photos, out=tmp_path / name, settings=settings, **options)
        assert result.history[-1]["accuracy"] >= 0.9
        return result.model.head.weight

    weights("broken", 6)
    assert torch.equal(weights("broken", 12), weights("whole", 12))
    assert not torch.equal(weights("plain", 12, semi=False), weights("whole", 12))
