"""The passes between int8 products, against torch and SciPy's Hadamard matrix."""

import pytest
import torch
from scipy.linalg import hadamard
from torch.nn import functional

from deepal.kernels.cpu import int8

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_rounds(found, exact, slack=1e-5):
    """To the nearest step, of which the largest value takes 127."""
    rotated = (exact.unflatten(1, (-1, 16)) @ torch.tensor(hadamard(16)).float()).flatten(1)
    steps, scales = found.rows.float() - 128, torch.from_numpy(found.scales)[:, None]
    assert ((steps * scales - rotated).abs() <= 0.5001 * scales + slack).all()
    assert (steps.abs().amax(1) == 127).all()


def product(tokens, width, dtype):
    """A product, its bias, and the values that they stand for."""
    rows, scales, bias = (
        torch.randn(tokens, width).to(dtype),
        torch.rand(tokens),
        torch.randn(width),
    )
    return int8.Scaled(rows, scales.numpy()), bias.numpy(), rows * scales[:, None] + bias


@each_dtype
def test_quantize(dtype):
    x = torch.randn(5, 48).to(dtype)
    assert_rounds(int8.quantize(x), x.float())


def test_pairs_of_weights_fit_sixteen_bits():
    steps = int8.quantize(torch.randn(200, 64), fit_pairs=True).rows.long() - 128
    assert 127 <= steps.view(-1, 2).sum(1).abs().max() <= (2**15 - 1) // 255


def test_layer_norm():
    x, (weight, bias) = torch.randn(5, 48) + 30, torch.randn(2, 48)
    found = int8.quantize_layer_norm(x, weight.numpy(), bias.numpy(), 0.1)
    assert_rounds(found, functional.layer_norm(x, [48], weight, bias, 0.1), slack=1e-4)


@each_dtype
def test_gelu(dtype):
    given, bias, exact = product(50, 48, dtype)
    assert_rounds(int8.quantize_gelu(given, bias), functional.gelu(exact), slack=16 * 2.1e-4)


@each_dtype
def test_adding_a_product(dtype):
    (given, bias, exact), x = product(5, 48, dtype), torch.randn(5, 48)
    torch.testing.assert_close(int8.add_product(x, given, bias, torch.empty(5, 48)), x + exact)


@each_dtype
@pytest.mark.parametrize(("tokens", "width"), [(1, 16), (16, 24), (37, 64)])
def test_attention(dtype, tokens, width):
    given, bias, exact = product(tokens, 3 * 2 * width, dtype)
    heads = exact.view(tokens, 3, 2, width).permute(1, 2, 0, 3)
    expected = functional.scaled_dot_product_attention(*heads, scale=1).transpose(0, 1).flatten(1)
    error = (int8.attend(given, bias, heads=2) - expected).norm() / expected.norm()
    assert error < (1e-5 if dtype == torch.float32 else 0.03)
