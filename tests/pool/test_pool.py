"""A linear model's pass reads features in place. It must rank them as the model itself does."""

import numpy as np
import pytest
import torch

from deepal.data import ArraySource, Data
from deepal.data.source import Reordered
from deepal.inference.chunks import Chunker
from deepal.models import Network, linear
from deepal.pool import Pool, Remaining


@pytest.mark.parametrize("form", ["mapped", "reordered", "fortran", "bytes", "far from zero"])
@torch.no_grad()
def test_the_top_margins_are_the_models_own(form, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1 + np.arange(40), size=(500, 40)).astype(np.float16)
    np.save(tmp_path / "x.npy", x)
    source = {
        "mapped": ArraySource(np.load(tmp_path / "x.npy", "r")),
        "reordered": Reordered(ArraySource(x), rng.permutation(500)),
        "fortran": ArraySource(np.asfortranarray(x)),
        "bytes": ArraySource(np.abs(x).astype(np.uint8)),
        "far from zero": ArraySource(x.astype(np.float32) + 1e6),
    }[form]
    model = linear(Data(source, ["a", "b", "c"]), None, 0.3, False).eval()
    model.head.weight.copy_(torch.tensor(rng.normal(size=(3, 40)) / 6))
    network, left = Network(model, source.sample(1)), Remaining(500, gone=range(0, 500, 7))
    pool = Pool(source, network, left, left.gone, None, 0, Chunker(network, 100))
    first, second = model(source.fetch(left[:])).softmax(1).topk(2).values.T
    expected = (1 - first + second).topk(10)
    query = pool.top(10, "margin")
    assert query.ids.tolist() == left[expected.indices.numpy()].tolist()
    np.testing.assert_allclose(query.scores, expected.values, atol=1e-5)
