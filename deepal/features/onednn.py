"""Linear layers for inference on x86 CPUs, with their weights laid out once for oneDNN."""

import platform
from collections.abc import Callable
from copy import deepcopy
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

# Smaller layers gain nothing, and are often the ones that rounding hurts.
LEAST_WEIGHTS = 1 << 16
TYPICAL_ROWS = 256


def is_available() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def has_bfloat16() -> bool:
    """Whether the hardware has it. Other CPUs would emulate it, slowly."""
    return _has_any("avx512_bf16", "amx_bf16")


def has_vnni() -> bool:
    return _has_any("avx512_vnni", "avx_vnni")


def suits(trunk: nn.Module) -> bool:
    """Whether most of the weights are in linear layers, as a transformer's are."""
    linear = sum(layer.weight.numel() for layer in filter(is_large_linear, trunk.modules()))
    return is_available() and 2 * linear > sum(weight.numel() for weight in trunk.parameters())


@torch.no_grad()
def repacked(trunk: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy whose large linear layers multiply in `dtype`."""

    def stand_in(layer: nn.Module) -> nn.Module | None:
        if is_large_linear(layer):
            return PackedLinear(layer, dtype)
        # The exact form is several times faster than tanh's.
        return nn.GELU() if dtype != torch.float32 and is_gelu(layer) else None

    return replaced(trunk, stand_in)


def replaced(trunk: nn.Module, stand_in: Callable[[nn.Module], nn.Module | None]) -> nn.Module:
    """A copy in which each outermost layer that has a stand-in is replaced. Weights are shared."""
    copies: dict[int, object] = {id(t): t for t in (*trunk.parameters(), *trunk.buffers())}
    pending = [trunk]
    while pending:
        if (other := stand_in(layer := pending.pop())) is None:
            pending += layer.children()
        else:
            copies[id(layer)] = other
    return deepcopy(trunk, copies)


class StandIn(nn.Linear):
    """Replaces a linear layer. It keeps the float weights, since some models read them directly."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias


class PackedLinear(StandIn):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), TYPICAL_ROWS)
        self.packed_bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.packed.dtype).contiguous()
        y = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.packed_bias, "none", [], "")
        return y.float()


def is_gelu(layer: nn.Module) -> bool:
    """Whether it is any of the libraries' forms of GELU, which differ by less than 0.001."""
    if "gelu" not in type(layer).__name__.lower() or any(True for _ in layer.parameters()):
        return False
    x = torch.linspace(-8, 8, 128)
    y = layer(x.clone())
    return y.shape == x.shape and torch.allclose(y, functional.gelu(x), atol=1e-3)


def is_large_linear(layer: nn.Module) -> TypeGuard[nn.Linear]:
    return type(layer) is nn.Linear and layer.weight.numel() >= LEAST_WEIGHTS


def _has_any(*features: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, features))
