"""Every back end behind one fixture, and the SciPy formulas that they must match."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from scipy import special, stats

from deepal.kernels import SCORES, cpu, dispatch, reference

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def no_fallback_yet(monkeypatch):
    monkeypatch.setattr(dispatch, "_fallen_back", set())


@pytest.fixture(scope="session")
def interpreter():
    """Triton's interpreter. It is chosen on import and patches Triton, so it gets a process."""
    pytest.importorskip("triton", reason="Triton is not installed")
    from deepal.kernels import cuda

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            patch.setenv("PYTHONWARNINGS", "ignore::RuntimeWarning")  # NumPy's, about inf − inf
            process.submit(int).result()
        yield lambda logits, names, by=cuda.score: process.submit(by, logits, names).result()


def on_gpu(logits, names, by=None):
    from deepal.kernels import cuda

    # Tensor.cuda() would tidy the strides and the offset that the tests choose.
    storage = logits.new_empty(0).set_(logits.untyped_storage()).cuda()
    view = storage.as_strided(logits.shape, logits.stride(), logits.storage_offset())
    return {name: values.cpu() for name, values in (by or cuda.score)(view, names).items()}


@pytest.fixture(
    scope="session",
    params=["reference", "numba", "interpreter", pytest.param("cuda", marks=needs_gpu)],
)
def backend(request):
    """score(logits, names) on CPU tensors. It skips the dispatcher, so it cannot fall back."""
    if request.param == "interpreter":
        score = request.getfixturevalue("interpreter")
    else:
        score = {"reference": reference.score, "numba": cpu.score, "cuda": on_gpu}[request.param]
    return partial(score, names=SCORES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def scipy_scores(logits):
    z = logits.double().cpu().numpy()
    with np.errstate(all="ignore"):
        p = special.softmax(z, axis=-1)
        mean = p.mean(0)
        ranked = np.sort(mean, axis=-1)
        votes = (z.argmax(-1)[..., None] == np.arange(z.shape[-1])).mean(0)
        scores = {
            "least_confidence": 1 - ranked[:, -1],
            "margin": 1 - (ranked[:, -1] - ranked[:, -2]),
            "entropy": stats.entropy(mean, axis=-1),
            "vote_entropy": stats.entropy(votes, axis=-1),
            # The floor keeps a mean that underflowed from making the divergence infinite.
            "kl_consensus": special.rel_entr(p, np.maximum(mean, 1e-300)).sum(-1).mean(0),
        }
    broken = ~np.isfinite(z.max(-1)).all(0)
    return {name: np.where(broken, np.nan, values) for name, values in scores.items()}


@pytest.fixture(scope="session")
def assert_matches_scipy():
    def check(scores, logits, names=SCORES, atol=1e-4):
        assert list(scores) == list(names)
        expected = scipy_scores(logits)
        for name, values in scores.items():
            assert (values.dtype, values.shape) == (torch.float32, expected[name].shape)
            assert not (values < 0).any(), name
            np.testing.assert_allclose(values.cpu(), expected[name], 0, atol, err_msg=name)

    return check
