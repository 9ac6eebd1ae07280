"""The CUDA paths keep to their device and do not wait for it, as far as fake tensors reach."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from deepal import kernels
from deepal.data import ArraySource, from_arrays, transfer
from deepal.data.augment import Augment, distort
from deepal.data.framing import FITS, Framing
from deepal.inference import committees, geometry
from deepal.inference.chunks import Chunker
from deepal.models import Network, builtin
from deepal.models.prepare import AsPublished, Prepare
from deepal.pool import ranking
from deepal.strategies import (
    bait,
    batch_bald,
    epig,
    error_reduction,
    information_density,
    k_center,
    typiclust,
)
from deepal.training.examples import Examples
from deepal.training.fixmatch import FixMatch
from tests.fake_cuda import CUDA, HostSync, fake_cuda, move, on_gpu

IMAGES = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
DATA = from_arrays({"x_train": IMAGES}, classes=range(3))
PIXELS = partial(on_gpu, 6, 3, 8, 8, dtype=torch.uint8)
MIXED_DEVICES = "two (different )?devices"


def assert_on_gpu(found, *shape):
    for tensor in found if isinstance(found, tuple) else [found]:
        assert (tensor.device, tensor.shape) == (CUDA, shape)


@contextmanager
def network_on_gpu(deep_dropout=False):
    """A model's anatomy is found from values, so that happens first, on the CPU."""
    model = builtin.cnn(DATA, None, 0.3, False, 2).eval()
    if deep_dropout:
        model.trunk.insert(1, nn.Dropout(0.3).eval())
    network = Network(model, DATA.train.sample(1))
    with fake_cuda():
        move(model)
        network.device = CUDA
        yield network


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: bool(x.isnan().any()),
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: x[torch.arange(2)],
        lambda x: torch.ones(3).to(x.device),
        lambda x: x.copy_(torch.ones(3)),
    ],
)
def test_a_wait_is_caught(fault):
    with fake_cuda(), pytest.raises(HostSync):
        fault(on_gpu(3))


def test_a_fault_planted_in_deepal_is_caught(monkeypatch):
    def moved(self, count, length, like):
        return torch.arange(length).expand(count, length)

    monkeypatch.setattr(Augment, "_moved", moved)
    monkeypatch.setattr(ranking, "send", lambda ids, device: torch.from_numpy(ids).to(device))
    with fake_cuda():
        with pytest.raises(RuntimeError, match=MIXED_DEVICES):
            Augment(shift=1)(PIXELS())
        with pytest.raises(HostSync):
            ranking.TopK(2, 0, CUDA).add(np.arange(4), on_gpu(4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_scores(dtype):
    with fake_cuda():
        assert_on_gpu(tuple(kernels.score(on_gpu(4, 9, 3, dtype=dtype)).values()), 9)


@pytest.mark.parametrize(("classes", "folded"), [(10, True), (21843, False)])
def test_a_head_in_several_tiles(classes, folded):
    with fake_cuda():
        head = kernels.FoldedHead(on_gpu(classes, 64), None, on_gpu(20, 64))
        items = head._items_a_tile() + 1
        assert (head.folded is not None) == folded
        assert_on_gpu(tuple(head.score(on_gpu(items, 64)).values()), items)


@pytest.mark.parametrize("kind", ["alone", "ensemble", "folded", "deep"])
def test_committees(kind):
    with network_on_gpu(deep_dropout=kind == "deep") as network:
        masks = [on_gpu(4, *site.shape) for site in network.anatomy.sites]
        committee = {
            "alone": lambda: committees.alone(network),
            "ensemble": lambda: committees.Ensemble([network] * 4),
            "folded": lambda: committees.FoldedDropout(network, masks[0].flatten(1)),
            "deep": lambda: committees.DeepDropout(network, masks),
        }[kind]()
        assert_on_gpu(committee.logits(PIXELS()), 1 if kind == "alone" else 4, 6, 3)
        assert_on_gpu(committee.score(PIXELS(), "kl_consensus"), 6)
        assert getattr(committee, "mappable", True)


@pytest.mark.parametrize("power", [None, 2.0], ids=["top", "draw"])
def test_a_pass_over_the_pool_waits_only_for_its_result(power, monkeypatch):
    monkeypatch.setattr(ranking, "LEAST_MERGE", 20)
    finished = []

    def chunks(network):
        score = partial(committees.alone(network).score, name="margin")
        yield from Chunker(network, 12).map(score, DATA.train, np.arange(40), 1)
        finished.append(True)

    with network_on_gpu() as network, pytest.raises(HostSync) as raised:
        ranking.Ranking(5, 0, power).over(chunks(network), CUDA)
    ours = [entry.name for entry in raised.traceback if entry.path.match("deepal/pool/*.py")]
    assert finished and ours == ["over"]


def test_augmenting_and_preparing_images():
    prepare = Prepare(torch.zeros(3, 1, 1), torch.ones(3, 1, 1), side=4, crop=0.9)
    with fake_cuda():
        assert_on_gpu((Augment(2, flip=True)(PIXELS()), distort(PIXELS())), 6, 3, 8, 8)
        assert_on_gpu((move(prepare)(PIXELS()), prepare(PIXELS()[:, :1])), 6, 3, 4, 4)


def test_resident_items_and_training_batches(monkeypatch):
    # Loading waits, once before the first step.
    for module in ("deepal.data.transfer", "deepal.training.examples"):
        monkeypatch.setattr(f"{module}.load", lambda _, ids, device: on_gpu(len(ids), 5))
        monkeypatch.setattr(f"{module}.free_bytes", lambda device: 1 << 30)
    monkeypatch.setattr("deepal.training.examples.require_finite", lambda *_: None)
    source, ids = ArraySource(np.zeros((9, 5), np.float32)), np.arange(9)
    with fake_cuda():
        assert_on_gpu(transfer.keep_on(CUDA, source).fetch(ids[::-2]), 5, 5)
        examples = Examples(ids, ids % 3, np.ones(9))
        items, labels, weights = next(examples.batches(source, 4, CUDA, np.random.default_rng(0)))
        assert_on_gpu(items, 4, 5)
        assert_on_gpu((labels, weights), 4)


def test_fixmatch_on_resident_items(monkeypatch):
    monkeypatch.setattr(transfer, "load", lambda *_: PIXELS())
    with network_on_gpu() as network:
        guesser = FixMatch(transfer.Resident(DATA.train, CUDA), network, Augment(1))
        labelled = Examples(np.arange(2), np.arange(2))
        assert_on_gpu(guesser.prepare(labelled, np.arange(6), np.random.default_rng(0))())


def reduction(x, p):
    moves = error_reduction.influence(x, x[:7], x[:3], 0.1)
    return error_reduction.expected_reduction(p[0], p[0, :7], moves, "log", 2)


# Of features [20, 5] and a committee's probabilities [4, 20, 3]. Herding, k-means and BAIT's
# choice branch on values, and BADGE draws from a generator, so they are out of reach.
SELECTIONS = {
    "nearest": (lambda x, p: geometry.nearest(*geometry.on_sphere(x, x[:3])), (20,)),
    "nearest_each": (lambda x, p: geometry.nearest_each(x[:3], x), (3,)),
    "neighbours": (lambda x, p: geometry.neighbours(x, 4), (20, 4)),
    "density": (lambda x, p: information_density.density(x, x[:9]), (20,)),
    "typicality": (lambda x, p: typiclust.typicality(x), (20,)),
    "k_center": (lambda x, p: k_center.k_center(x, x[:, 0], 3), (3,)),
    "batch_bald": (lambda x, p: batch_bald.batch_bald(p, 3, 5, np.random.default_rng(0)), (3,)),
    "epig": (lambda x, p: epig.epig(p, p[:, :7]), (20,)),
    "error_reduction": (reduction, (20,)),
    "fisher": (lambda x, p: bait.information(x, p[0]), (15, 15)),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_the_tensor_functions_of_strategies(name, monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK", 200)
    function, shape = SELECTIONS[name]
    with fake_cuda():
        assert_on_gpu(function(on_gpu(20, 5), on_gpu(4, 20, 3)), *shape)


@pytest.mark.parametrize("fit", FITS)
def test_a_published_models_preprocessing(fit):
    framing = Framing(fit, window=(4, 4))
    prepare = AsPublished(torch.ones(3, 1, 1), torch.ones(3, 1, 1), 4, (6, 6), framing, bgr=True)
    with fake_cuda():
        move(prepare)
        for height, width in ((6, 6), (5, 9)):
            assert_on_gpu(prepare(on_gpu(2, 3, height, width, dtype=torch.uint8)), 2, 3, 4, 4)
