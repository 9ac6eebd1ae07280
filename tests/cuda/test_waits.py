"""The inner loops keep to the GPU, and never make the host wait for it."""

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
from deepal.learners.examples import Examples
from deepal.learners.fixmatch import FixMatch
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

CUDA = torch.device("cuda:0")
IMAGES = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
DATA = from_arrays({"x_train": IMAGES}, classes=range(3))
random = partial(torch.rand, device=CUDA)


def pixels(height=8, width=8):
    return torch.randint(256, (6, 3, height, width), dtype=torch.uint8, device=CUDA)


def assert_on_gpu(found, *shape):
    for tensor in found if isinstance(found, tuple) else [found]:
        assert (tensor.device, tensor.shape) == (CUDA, shape)


def small_network(deep_dropout=False):
    model = builtin.cnn(DATA, None, 0.3, False, 2)
    if deep_dropout:
        model.trunk.insert(1, nn.Dropout(0.3))
    return Network(model.to(CUDA).eval(), DATA.train.sample(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_scores(dtype, no_waits):
    with no_waits():
        assert_on_gpu(tuple(kernels.score(random(4, 9, 3, dtype=dtype)).values()), 9)


@pytest.mark.parametrize("folded", [True, False])
def test_a_head_in_several_tiles(folded, no_waits, monkeypatch):
    monkeypatch.setattr(kernels.head, "GPU_TILE", 1)
    monkeypatch.setattr(kernels.head, "MIN_ROWS", 16)
    monkeypatch.setattr(kernels.head, "MAX_FOLDED", 1 << 22 if folded else 0)
    with no_waits():
        head = kernels.FoldedHead(random(10, 64), None, random(4, 64))
        assert_on_gpu(tuple(head.score(random(20, 64)).values()), 20)


@pytest.mark.parametrize("kind", ["alone", "ensemble", "folded", "deep"])
def test_committees(kind, no_waits):
    network = small_network(deep_dropout=kind == "deep")
    masks = [random(4, *site.shape) for site in network.anatomy.sites]
    committee = {
        "alone": lambda: committees.alone(network),
        "ensemble": lambda: committees.Ensemble([network] * 4),
        "folded": lambda: committees.FoldedDropout(network, masks[0].flatten(1)),
        "deep": lambda: committees.DeepDropout(network, masks),
    }[kind]()
    with no_waits(), torch.no_grad():
        assert_on_gpu(committee.logits(pixels()), 1 if kind == "alone" else 4, 6, 3)
        assert_on_gpu(committee.score(pixels(), "kl_consensus"), 6)
    assert getattr(committee, "mappable", True)


@pytest.mark.parametrize("power", [None, 2.0], ids=["top", "draw"])
def test_a_pass_over_the_pool_waits_only_for_its_result(power, no_waits, monkeypatch):
    monkeypatch.setattr(ranking, "LEAST_MERGE", 20)
    network, order = small_network(), ranking.Ranking(5, 0, power)
    score = partial(committees.alone(network).score, name="margin")

    def chunks():
        with no_waits():
            yield from Chunker(network, 12).map(score, DATA.train, np.arange(40), 1)

    assert len(order.decide([order.over(chunks(), CUDA)]).ids) == 5


def test_augmenting_and_preparing_images(no_waits):
    prepare = Prepare(torch.zeros(3, 1, 1), torch.ones(3, 1, 1), side=4).to(CUDA)
    with no_waits():
        assert_on_gpu((Augment(2, flip=True)(pixels()), distort(pixels())), 6, 3, 8, 8)
        assert_on_gpu((prepare(pixels()), prepare(pixels()[:, :1])), 6, 3, 4, 4)


@pytest.mark.parametrize("fit", FITS)
def test_a_published_models_preprocessing(fit, no_waits):
    ones, framing = torch.ones(3, 1, 1), Framing(fit, window=(4, 4))
    prepare = AsPublished(ones, ones, 4, (6, 6), framing, bgr=True).to(CUDA)
    with no_waits():
        assert_on_gpu((prepare(pixels(6, 6)), prepare(pixels(5, 9))), 6, 3, 4, 4)


def test_resident_items_and_training_batches(no_waits):
    source, ids = ArraySource(np.zeros((9, 5), np.float32)), np.arange(9)
    resident = transfer.keep_on(CUDA, source)
    batches = Examples(ids, ids % 3, np.ones(9)).batches(source, 4, CUDA, np.random.default_rng(0))
    resident.fetch(ids), next(batches)  # The first upload waits.
    with no_waits():
        assert_on_gpu(resident.fetch(ids[::-2]), 5, 5)
        items, labels, weights = next(batches)
    assert_on_gpu(items, 4, 5)
    assert_on_gpu((labels, weights), 4)


def test_fixmatch_on_resident_items(no_waits):
    resident = transfer.DeviceResident(DATA.train, CUDA)
    resident.fetch(np.arange(40))
    guesser = FixMatch(resident, small_network(), Augment(1))
    labelled = Examples(np.arange(2), np.arange(2))
    with no_waits():
        assert_on_gpu(guesser.prepare(labelled, np.arange(6), np.random.default_rng(0))())


def reduction(x, p):
    moves = error_reduction.influence(x, x[:7], x[:3], 0.1)
    return error_reduction.expected_reduction(p[0], p[0, :7], moves, "log", 2)


# Of features [20, 5] and a committee's probabilities [4, 20, 3]. Herding, k-means and BAIT's
# choice branch on values, so they must wait.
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
def test_the_tensor_functions_of_strategies(name, no_waits, monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK", 200)
    function, shape = SELECTIONS[name]
    with no_waits():
        assert_on_gpu(function(random(20, 5), random(4, 20, 3).softmax(2)), *shape)
