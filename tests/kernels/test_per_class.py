"""The scores of sigmoids, on every back end."""

import numpy as np
import pytest
import torch
from scipy import special

import deepal
from deepal.kernels import SCORES, FoldedHead, cpu, reference
from tests.kernels.conftest import needs_gpu, on_gpu


@pytest.fixture(params=["reference", "numba", "interpreter", pytest.param("cuda", marks=needs_gpu)])
def score(request):
    if request.param in ("reference", "numba"):
        return reference.score_per_class if request.param == "reference" else cpu.score_per_class
    run = on_gpu if request.param == "cuda" else request.getfixturevalue("interpreter")
    from deepal.kernels import cuda

    return lambda logits, names: run(logits, names, cuda.score_per_class)


def expected(logits):
    z = logits.double().numpy()
    p, spread = special.expit(z), lambda p: special.entr(p) + special.entr(1 - p)
    mean = p.mean(0)
    scores = {
        "least_confidence": 1 - np.maximum(mean, 1 - mean).prod(1),
        "margin": (1 - abs(2 * mean - 1)).max(1),
        "entropy": spread(mean).sum(1),
        "vote_entropy": spread((z > 0).mean(0)).sum(1),
        "kl_consensus": (spread(mean) - spread(p).mean(0)).sum(1),
    }
    return {name: np.where(np.isnan(z).any((0, 2)), np.nan, x) for name, x in scores.items()}


def assert_as_expected(scores, logits):
    for name, values in scores.items():
        np.testing.assert_allclose(values, expected(logits)[name], 1e-5, 1e-4, err_msg=name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(1, 5, 2), (3, 37, 5), (4, 17, 131)], ids=str)
def test_matches_scipy_at_any_shape_and_strides(score, shape, dtype):
    logits = (4 * torch.randn(shape, generator=torch.Generator().manual_seed(0)) - 3).to(dtype)
    logits[0, 0, 0], logits[0, 1, 1], logits[0, 2, :2] = torch.nan, 0, torch.inf
    logits[:, 3] = -torch.inf
    for view in (logits, logits.permute(2, 1, 0).contiguous().permute(2, 1, 0)):
        assert_as_expected(score(view, SCORES), logits)
    assert_as_expected(score(logits, ["margin"]), logits)


def test_the_public_call_and_a_folded_head_take_it():
    weight, masks, features = torch.randn(3, 8), torch.rand(4, 8), torch.randn(20, 8)
    head = FoldedHead(weight, None, masks)
    logits = head.logits(features)
    assert_as_expected(head.score(features, multilabel=True), logits)
    assert_as_expected(deepal.score(logits.numpy(), multilabel=True), logits)
