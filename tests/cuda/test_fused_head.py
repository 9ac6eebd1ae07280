"""The kernel from feature rows to scores, against the reference on float64 logits."""

import os

import pytest
import torch

from deepal.kernels import SCORES, FoldedHead, reference

DTYPES = pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)


@pytest.fixture(autouse=True)
def no_logits(gpu, monkeypatch):
    monkeypatch.delattr(FoldedHead, "_logits")


def example(classes, width, items=150):
    """weight, bias, features."""
    generator = torch.Generator().manual_seed(0)
    shapes = (classes, width), (classes,), (items, width)
    weight, bias, features = (torch.randn(shape, generator=generator).cuda() for shape in shapes)
    return weight * 2 / width**0.5, bias, features


def assert_matches_reference(weight, bias, features, names=SCORES, atol=1e-4):
    logits = features.double() @ weight.double().T + bias
    found, expected = (
        FoldedHead(weight, bias).score(features, names),
        reference.score(logits[None], names),
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("shape", [(2, 3), (10, 768), (16, 64), (81, 100), (128, 33)], ids=str)
def test_all_scores(shape, dtype):
    weight, bias, features = example(*shape)
    assert_matches_reference(weight, bias, features.to(dtype))


@DTYPES
def test_one_score_of_strided_rows(dtype):
    weight, bias, features = example(7, 20)
    wide = features.to(dtype).repeat(1, 3)
    for view in (wide[:1, :20], wide[::2, 1:41:2], wide[:, :20].T.contiguous().T):
        assert_matches_reference(weight, bias, view, ["margin"])


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_weights_far_from_the_range_of_float16(size):
    weight, bias, features = example(10, 64)
    weight[3] = 0
    assert_matches_reference(weight * 30 / size, bias, (features * size / 30).half())


@DTYPES
def test_a_standardisation_folded_into_the_head(dtype):
    """Large means cancel in the sum, which weights rounded to float16 or TF32 would not survive."""
    weight, bias, features = example(10, 768)
    mean = 10 * features[0]
    assert_matches_reference(weight, bias - weight @ mean, (features + mean).to(dtype), atol=5e-4)


@DTYPES
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:All-NaN")  # The interpreter's.
def test_a_broken_row_scores_nan(dtype):
    weight, bias, features = example(7, 20, items=4)
    features[0, 5], features[2, 5], features[3, 19] = torch.nan, torch.inf, -torch.inf
    for values in FoldedHead(weight, bias).score(features.to(dtype)).values():
        assert values.isnan().tolist() == [True, False, True, True]


def test_tied_classes_have_the_largest_margin():
    weight, bias, features = example(7, 20)
    weight[4], bias[[1, 4]] = weight[1], 30
    assert_matches_reference(weight, bias, features.half())


def test_a_bias_of_minus_infinity_rules_a_class_out():
    weight, bias, features = example(7, 20)
    bias[2] = -torch.inf
    assert_matches_reference(weight, bias, features.half())


def test_a_rows_score_does_not_depend_on_its_chunk(no_waits):
    weight, bias, features = example(10, 64)
    with no_waits():
        head, rows = FoldedHead(weight, bias), features.half()
        whole, part = head.score(rows)["entropy"], head.score(rows[7:140])["entropy"]
    # Triton's interpreter multiplies with NumPy, whose rounding can depend on a row's place.
    rounding = 1e-6 if os.environ.get("TRITON_INTERPRET") else 0
    torch.testing.assert_close(whole[7:140], part, rtol=rounding, atol=rounding)
