"""What every back end must do."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deepal.kernels import SCORES

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INF, NAN = math.inf, math.nan
# One count for each way of laying out a row: see cpu/logits.py and cuda/launch.py.
layouts = pytest.mark.parametrize("classes", [3, 10, 100, 203, 8200])


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@st.composite
def any_logits(draw, dtype):
    classes = draw(st.integers(2, 40) | st.sampled_from([64, 100, 191, 192, 193, 257, 1000]))
    shape = draw(st.integers(1, 5)), draw(st.integers(1, 40 if classes < 200 else 5)), classes
    values = randn(*shape, seed=draw(st.integers(0, 999))) * draw(st.sampled_from([0.1, 3, 50]))
    if draw(st.booleans()):
        values = values.round()  # ties
    values += draw(st.sampled_from([0, 1000, -1000]))
    places = st.tuples(*(st.integers(0, size - 1) for size in shape))
    for place in draw(st.lists(places, max_size=4)):
        values[place] = draw(st.sampled_from([-INF, -INF, INF, NAN]))

    # A view into NaN, in any order of axes, so that reading outside it shows.
    order = draw(st.just([0, 1, 2]) | st.permutations([0, 1, 2]))
    cuts = [
        slice(*draw(st.sampled_from([(0, None, 1), (1, None, 1), (0, None, 2)]))) for _ in shape
    ]
    sizes = [cut.start + size * cut.step for cut, size in zip(cuts, shape, strict=True)]
    logits = torch.empty_permuted(sizes, order, dtype=dtype).fill_(NAN)[tuple(cuts)].copy_(values)
    if draw(st.integers(0, 9)) == 9:
        logits = logits.narrow(draw(st.integers(0, 2)), 0, 1).expand(shape)
    return logits


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_matches_scipy_on_any_shape_and_strides(backend, assert_matches_scipy, request, dtype):
    examples = {"cuda": 10, "interpreter": 25}.get(request.node.callspec.params["backend"], 100)

    @settings(max_examples=examples, deadline=None, derandomize=True)
    @given(
        any_logits(dtype),
        st.just(SCORES) | st.lists(st.sampled_from(SCORES), min_size=1, unique=True),
    )
    def check(logits, names):
        assert_matches_scipy(backend(logits, names=names), logits, names)

    check()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_imagenet_21k_rows(backend, assert_matches_scipy, dtype):
    logits = (3 * randn(2, 2, 21843)).to(dtype)
    assert_matches_scipy(backend(logits), logits)


@pytest.mark.parametrize("shape", [(300, 10), (300, 1000), (2, 21843)], ids=str)
def test_long_sums_of_equal_terms_do_not_drift(backend, assert_matches_scipy, shape):
    members, classes = shape
    logits = torch.zeros(members, 4, classes)
    logits[..., 1] = torch.tensor([0.0, 0.3, 2.1, 7.7])
    assert_matches_scipy(backend(logits), logits)


@layouts
def test_minus_infinity_is_a_probability_of_zero(backend, classes):
    logits = torch.full((2, 1, classes), -INF)
    logits[..., -1] = 5
    assert {name: s.item() for name, s in backend(logits).items()} == dict.fromkeys(SCORES, 0)


@layouts
@pytest.mark.parametrize("names", [SCORES, ["margin"], ["vote_entropy"]], ids="+".join)
def test_a_broken_row_spoils_its_item_and_no_other(backend, classes, names):
    logits = randn(2, 6, classes).float()
    logits[0, 0, 0] = logits[1, 1, -1] = NAN
    logits[1, 3, 1] = INF
    logits[0, 4] = -INF
    for values in backend(logits, names=names).values():
        assert values.isnan().tolist() == [True, True, False, True, True, False]


@layouts
def test_a_tie_votes_for_the_lowest_class(backend, classes):
    logits = torch.zeros(2, 2, classes)
    logits[0, :, 1] = logits[0, :, -1] = 1
    logits[1, 0, 1] = logits[1, 1, -1] = 1
    assert backend(logits)["vote_entropy"].tolist() == pytest.approx([0, math.log(2)], abs=1e-6)


@layouts
def test_two_equal_top_classes_have_no_margin(backend, classes):
    logits = torch.zeros(1, 2, classes)
    logits[0, :, 0] = logits[0, 0, -1] = logits[0, 1, min(16, classes - 1)] = 20
    assert backend(logits)["margin"].tolist() == [1, 1]


@layouts
def test_one_member_never_disagrees(backend, classes):
    scores = backend(randn(1, 3, classes).float())
    assert scores["kl_consensus"].tolist() == scores["vote_entropy"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("classes", [10, 203])
def test_the_largest_and_smallest_logits(backend, assert_matches_scipy, dtype, classes):
    logits = randn(2, 17, classes).sign() * torch.finfo(dtype).max
    logits[:, 0] = -torch.finfo(dtype).max
    if dtype != torch.bfloat16:  # whose denormals Triton's interpreter converts wrongly
        logits[:, 1] = randn(2, classes) * torch.finfo(dtype).tiny / 4
    assert_matches_scipy(backend(logits.to(dtype)), logits.to(dtype))


@layouts
def test_float64_keeps_differences_that_float32_would_lose(backend, assert_matches_scipy, classes):
    logits = randn(3, 2, classes)
    logits[:, 0] += 1e12
    logits[:, 1] *= 1e-60
    assert_matches_scipy(backend(logits), logits)


@layouts
def test_an_items_place_does_not_change_its_score(backend, request, classes):
    items = 37 if classes < 1000 else 3
    logits = (3 * randn(3, items, classes)).float()
    # torch's own kernels round differently at the end of a tensor.
    atol = 1e-5 if request.node.callspec.params["backend"] == "reference" else 0
    whole = backend(logits)
    for part in slice(1, None), slice(items - 1, None):
        expected = {name: values[part] for name, values in whole.items()}
        torch.testing.assert_close(backend(logits[:, part]), expected, rtol=0, atol=atol)
