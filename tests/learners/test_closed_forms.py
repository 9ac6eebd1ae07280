import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression, Ridge

from deepal.learners import linear_fits
from deepal.learners.evidence import weigh
from deepal.learners.graph import SMOOTHNESS, Graph

RNG = np.random.default_rng


def on(device, *arrays):
    return [torch.tensor(array).float().to(device) for array in arrays]


@pytest.mark.parametrize("count", [5, 50])
def test_ridge_is_scikit_learns_by_either_route(count, device):
    x, targets = RNG(0).normal(size=(count, 9)), RNG(1).normal(size=(count, 3))
    found = linear_fits.ridge(*on(device, x, targets, np.full(9, 2.0))).cpu()
    expected = Ridge(2.0, fit_intercept=False).fit(x, targets).coef_.T
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_logistic_from_zero_is_scikit_learns(blobs, device):
    x, y = blobs[0][:40] / 4, blobs[1][:40]
    rows, start = on(device, x, np.zeros((6, 3)))
    found = linear_fits.logistic(rows, torch.tensor(y, device=device), start, 0.7).cpu()
    expected = LogisticRegression(C=0.7, fit_intercept=False, tol=1e-8).fit(x, y).coef_.T
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_discriminant_is_the_gaussian_one_less_the_means_error(blobs, device):
    x, y = blobs[:2]
    means, counts = np.array([x[y == c].mean(0) for c in range(3)]), np.bincount(y)
    within = np.cov((x - means[y]).T, bias=True)
    precision = np.linalg.inv(within + 0.5 * np.eye(6))
    distances = np.einsum("ncd,de,nce->nc", x[:, None] - means, precision, x[:, None] - means)
    expected = np.log(counts) - (distances - np.trace(precision @ within) / counts) / 2
    head = linear_fits.discriminant(*on(device, x, x.T @ x, np.eye(3)[y]), 0.5).cpu().numpy()
    np.testing.assert_allclose(
        softmax(x @ head[:-1] + head[-1], 1), softmax(expected, 1), atol=1e-3
    )


def test_the_matching_scale_has_the_least_cross_entropy(device):
    logits = RNG(0).normal(size=(200, 4))
    wanted = softmax(3 * logits + RNG(1).normal(size=(200, 4)), 1)
    best = minimize_scalar(lambda scale: -(wanted * log_softmax(scale * logits, 1)).sum()).x
    assert linear_fits.matching_scale(*on(device, logits, wanted)) == pytest.approx(best, rel=0.02)


def test_the_evidence_finds_the_weights_that_made_the_targets():
    rng, count, classes = RNG(0), 300, 6
    used, unused = rng.normal(size=(2, count, 10)) / 10**0.5
    guesses = rng.normal(size=(2, count, classes))
    made = used @ rng.normal(size=(10, classes)) * 0.8**0.5
    made = (made + rng.normal(size=(count, classes)) * 0.2**0.5) / classes**0.5 + 0.6 * guesses[0]
    centred = [array - array.mean(-1, keepdims=True) for array in (made, guesses)]
    kernels = np.array([used @ used.T, unused @ unused.T])
    found = weigh(*on("cpu", *centred, kernels, [0.3, 0.3], [0.3, 0.3]))
    np.testing.assert_allclose(found.guesses, [0.6, 0], atol=0.02)
    assert found.noise == pytest.approx(0.2, rel=0.1)
    assert found.kernels[0] == pytest.approx(0.8, rel=0.4) and found.kernels[1] < 0.05


def test_smooth_features_give_the_graphs_kernel(device):
    graph = Graph(*on(device, RNG(0).normal(size=(30, 3))), 4)
    root = np.linalg.inv(np.eye(30) - SMOOTHNESS * graph.matrix.to_dense().cpu().numpy())
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    found = graph.smooth_features.cpu().numpy()
    np.testing.assert_allclose(found @ found.T, root @ root.T, atol=2e-3)
