"""Linear layers for x86 CPUs, with their weights laid out once for oneDNN. They only infer."""

import platform
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.models.side_by_side import SideBySide

# Smaller layers gain nothing, and are often the ones that rounding hurts.
LEAST_WEIGHTS = 1 << 16
TYPICAL_ROWS = 256
# The first layers stay out of int8: their errors grow through all the others.
DELICATE_SHARE = 0.15


def is_available() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def has_bfloat16() -> bool:
    """In hardware. Other CPUs would emulate it, slowly."""
    return _has("avx512_bf16") or _has("amx_bf16")


def suits(trunk: nn.Module) -> bool:
    """Whether most of the weights are in linear layers, as a transformer's are."""
    linear = sum(layer.weight.numel() for layer in _large_linears(trunk))
    return is_available() and 2 * linear > sum(weight.numel() for weight in trunk.parameters())


@torch.no_grad()
def repacked(trunk: nn.Module, dtype: torch.dtype, int8: bool) -> nn.Module:
    """A twin whose linear layers multiply in `dtype`, or most in `int8`. It shares the rest."""
    twins: dict[int, object] = {id(t): t for t in (*trunk.parameters(), *trunk.buffers())}
    parts = next((m.parts for m in trunk.modules() if isinstance(m, SideBySide)), [trunk])
    for layers in map(_large_linears, parts):
        for place, layer in enumerate(layers):
            rounded = int8 and place >= DELICATE_SHARE * len(layers)
            twins[id(layer)] = Int8Linear(layer) if rounded else PackedLinear(layer, dtype)
    if int8 or dtype != torch.float32:  # The exact form is several times faster than tanh's.
        twins |= {id(layer): nn.GELU() for layer in trunk.modules() if _is_gelu(layer)}
    return deepcopy(trunk, twins)


class _Twin(nn.Linear):
    """It keeps the float weights, since some models read them instead of calling the layer."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias


class PackedLinear(_Twin):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), TYPICAL_ROWS)
        self.offset = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.packed.dtype).contiguous()
        y = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.offset, "none", [], "")
        return y.float()


class Int8Linear(_Twin):
    """Each token is rounded to 256 steps between its own extremes: x ≈ step · (u − zero). Then

        x Wᵀ + b ≈ step · (u Wᵀ − zero · ΣW) + b,

    where u Wᵀ is a product of bytes. One scale for a whole batch would be set by the few tokens
    with huge values, and round the others to nothing. `zero` is whole, since most of what comes
    out of an activation lies near 0, and would all err to one side.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self.scales = _widest(layer.weight).clamp(min=1e-12) / 127
        steps = (layer.weight / self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(steps.to(torch.int8), None)
        self.zeros = torch.zeros(self.out_features, dtype=torch.long)
        self.sums = (steps.sum(1) * self.scales).numpy()
        self.offset = (
            torch.zeros(self.out_features) if self.bias is None else self.bias.detach()
        ).numpy()

    def forward(self, x: Tensor) -> Tensor:
        from deepal.kernels.cpu.int8 import round_tokens, scale_back  # Numba is slow to load.

        tokens = x.reshape(-1, self.in_features).float().contiguous().numpy()
        rounded = np.empty(tokens.shape, np.uint8)
        steps, zeros = np.empty((2, len(tokens)), np.float32)
        round_tokens(tokens, rounded, steps, zeros)
        y = torch.ops.onednn.qlinear_pointwise(
            *(torch.from_numpy(rounded), 1.0, 0, self.packed, self.scales, self.zeros, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        scale_back(y.numpy(), steps, zeros, self.sums, self.offset)
        return y.view(*x.shape[:-1], self.out_features)


def _widest(weight: Tensor) -> Tensor:
    """[out]: the value in each row that must fit a byte.

    Without VNNI, two neighbours' products are added in 16 bits, so their sum must fit too.
    """
    widest = weight.abs().amax(1)
    if _has("avx512_vnni") or _has("avx_vnni"):
        return widest
    pairs = functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
    return widest.maximum(pairs.sum(2).abs().amax(1))


def _is_gelu(layer: nn.Module) -> bool:
    """In any of the forms that libraries write it in, which differ by less than 0.001."""
    if "gelu" not in type(layer).__name__.lower() or any(True for _ in layer.parameters()):
        return False
    x = torch.linspace(-8, 8, 128)
    y = layer(x.clone())
    return y.shape == x.shape and torch.allclose(y, functional.gelu(x), atol=1e-3)


def _large_linears(trunk: nn.Module) -> list[nn.Linear]:
    plain = (layer for layer in trunk.modules() if type(layer) is nn.Linear)
    return [layer for layer in plain if layer.weight.numel() >= LEAST_WEIGHTS]


def _has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))
