"""FoldedHead, against a committee run member by member in float64."""

import math
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode

from deepal.errors import UserError
from deepal.kernels import SCORES, FoldedHead, dispatch
from deepal.kernels import head as head_module

pytestmark = pytest.mark.filterwarnings("error:deepal scores on")


@pytest.fixture(params=["fused", "folded", "masked"])
def form(request, monkeypatch):
    """Steer small heads down each of the three paths, in several tiles."""
    monkeypatch.setattr(head_module, "MIN_ROWS", 16)
    monkeypatch.setattr(head_module, "CPU_TILE", 1)
    monkeypatch.setattr(head_module, "GPU_TILE", 1)
    if request.param == "folded":
        monkeypatch.setattr(head_module, "try_fast", lambda fast, device: None)
    if request.param == "masked":
        monkeypatch.setattr(head_module, "MAX_FOLDED", 0)


def committee(members, classes, width, items=53, device="cpu"):
    """weight, bias, masks, features."""
    generator = torch.Generator().manual_seed(0)
    shapes = (classes, width), (classes,), (members, width), (items, width)
    weight, bias, noise, features = (torch.randn(s, generator=generator).to(device) for s in shapes)
    return weight * 2 / math.sqrt(width), bias, (noise > 0) * 2.0, features


def exact_logits(weight, bias, masks, features):
    return torch.stack([(features.double() * m) @ weight.double().T + bias for m in masks])


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64], ids=str
)
@pytest.mark.parametrize("shape", [(20, 10, 64), (1, 2, 3), (4, 203, 33)], ids=str)
def test_matches_the_committee(form, device, dtype, shape, assert_matches_scipy):
    *parts, features = committee(*shape, device=device)
    features = features.to(dtype)
    assert_matches_scipy(FoldedHead(*parts).score(features), exact_logits(*parts, features))


def test_no_bias_no_masks_and_strided_features(form, device, assert_matches_scipy):
    weight, _, _, features = committee(1, 7, 12, device=device)
    features = features.repeat(1, 2)[:, ::2]
    scores = FoldedHead(weight, None).score(features, "entropy")
    assert_matches_scipy(scores, (features.double() @ weight.double().T)[None], ["entropy"])


def test_a_member_that_drops_everything_is_left_with_the_bias(form, assert_matches_scipy):
    weight, bias, masks, features = committee(3, 7, 12)
    masks[1] = 0
    scores = FoldedHead(weight, bias, masks).score(features)
    assert_matches_scipy(scores, exact_logits(weight, bias, masks, features))


def test_a_broken_feature_shows_even_if_every_member_drops_it(form):
    weight, bias, masks, features = committee(3, 7, 12, items=4)
    masks[:, 5] = 0
    features[0, 5], features[2, 5], features[3, 0] = math.nan, math.inf, math.nan
    for values in FoldedHead(weight, bias, masks).score(features).values():
        assert values.isnan().tolist() == [True, False, True, True]


def test_no_items(form):
    *parts, features = committee(3, 7, 12, items=0)
    assert [len(values) for values in FoldedHead(*parts).score(features).values()] == [0] * 5


def test_later_training_does_not_reach_it(form, assert_matches_scipy):
    weight, bias, masks, features = committee(3, 7, 12)
    logits = exact_logits(weight, bias, masks, features)
    head = FoldedHead(torch.nn.Parameter(weight), torch.nn.Parameter(bias), masks)
    weight.zero_(), bias.zero_()
    assert_matches_scipy(head.score(features.requires_grad_()), logits)


def test_a_small_heads_scores_do_not_depend_on_the_chunk():
    *parts, features = committee(5, 10, 64)
    head = FoldedHead(*parts)
    expected = {name: values[7:30] for name, values in head.score(features).items()}
    torch.testing.assert_close(head.score(features[7:30]), expected, rtol=0, atol=0)


def test_autocast_and_reduced_precision_are_suspended(form, device, request, assert_matches_scipy):
    *parts, features = committee(4, 16, 256, device=device)
    matmul = torch.backends.cuda.matmul if device == "cuda" else torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = reduced = "tf32" if device == "cuda" else "bf16"
    with torch.autocast(device, torch.bfloat16):
        scores = FoldedHead(*parts).score(features)
    assert_matches_scipy(scores, exact_logits(*parts, features), atol=2e-5)
    assert matmul.fp32_precision == reduced


def test_it_never_reads_a_value_back_from_the_device(form):
    """A meta tensor has no values, so a host sync or a tensor on the wrong device raises."""
    dispatch._fallen_back.add("meta")
    *parts, features = committee(3, 7, 12, device="meta")
    scores = FoldedHead(*parts).score(features)
    assert {name: s.device.type for name, s in scores.items()} == dict.fromkeys(SCORES, "meta")


class LargestTensor(TorchFunctionMode):
    numel = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.numel = max(self.numel, result.numel())
        return result


@pytest.mark.parametrize("shape", [(20, 10, 32, 100_000), (100, 21843, 32, 12)], ids=str)
def test_neither_all_logits_nor_large_folded_weights_exist(shape):
    members, classes, _, items = shape
    *parts, features = committee(*shape)
    with LargestTensor() as largest:
        FoldedHead(*parts).score(features, "entropy")
    assert 0 < largest.numel <= members * items * classes / 3


@pytest.mark.parametrize(
    ("weight", "bias", "masks", "features", "message"),
    [
        ((1, 4), (1,), (2, 4), (5, 4), "two classes or more"),
        ((3, 4), (4,), (2, 4), (5, 4), r"bias has shape \[4\]. Pass \[3\]"),
        ((3, 4), (3,), (4,), (5, 4), r"Pass \[members, 4\]"),
        ((3, 4), (3,), (0, 4), (5, 4), "one member or more"),
        ((3, 4), (3,), (2, 4), (5, 6), r"takes \[items, 4\]"),
    ],
)
def test_shapes_that_do_not_fit(weight, bias, masks, features, message):
    with pytest.raises(UserError, match=message):
        FoldedHead(*map(torch.ones, (weight, bias, masks))).score(torch.ones(features))


def test_features_on_another_device():
    with pytest.raises(UserError, match="features are on meta and the head is on cpu"):
        FoldedHead(torch.eye(2), None).score(torch.ones(1, 2, device="meta"))


def test_a_centre_is_subtracted_before_the_masks(form, device, assert_matches_scipy):
    *parts, features = committee(4, 7, 12, device=device)
    centre = torch.linspace(-3, 3, 12, device=device)
    scores = FoldedHead(*parts, centre).score(features)
    assert_matches_scipy(scores, exact_logits(*parts, features - centre))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(1, 10, 64), (1, 2, 17), (1, 23, 47), (1, 3, 5), (3, 7, 20)])
@pytest.mark.parametrize("name", ["margin", "entropy"])
def test_rows_are_scored_where_they_lie(dtype, shape, name, assert_matches_scipy):
    *parts, features = committee(*shape)
    features, rows = features.to(dtype), torch.tensor([*range(52, 0, -2), 7, 7, 0])
    features[8, -1] = math.nan
    head = FoldedHead(*parts)
    found = head.score_rows(features, rows.numpy(), name)
    assert_matches_scipy({name: found}, exact_logits(*parts, features[rows]), [name])
    assert torch.equal(head.score_rows(features, rows[:3].numpy(), name), found[:3])
    with pytest.raises(IndexError):
        head.score_rows(features, rows.numpy() + 1, name)
