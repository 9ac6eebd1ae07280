"""int8 replacements for the layers of a vision transformer, for inference on x86 CPUs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepal.features.onednn import (
    PackedLinear,
    StandIn,
    has_vnni,
    is_gelu,
    is_large_linear,
    replaced,
)
from deepal.kernels.cpu import int8
from deepal.kernels.cpu.simd import LANES

# The classes of transformers and timm that compute x + attention(norm(x)), then x + mlp(norm(x)).
PRE_NORM_BLOCKS = (
    ".SiglipEncoderLayer",
    ".Dinov2Layer",
    ".Dinov2WithRegistersLayer",
    ".ViTLayer",
    "timm.models.vision_transformer.Block",
)
# How those libraries name the layers that make queries, keys and values.
PROJECTIONS = ("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("qkv",)


@torch.no_grad()
def quantized(trunk: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy whose large linear layers multiply in int8.

    dtype: of the products' results and of attention, within a fused block.
    """

    def stand_in(layer: nn.Module) -> nn.Module | None:
        name = f"{type(layer).__module__}.{type(layer).__name__}"
        if name.endswith(PRE_NORM_BLOCKS):
            return _fused_block(layer, dtype)
        if name.endswith(".SiglipMultiheadAttentionPoolingHead"):
            return AttentionPool(layer, mlp=replaced(layer.mlp, stand_in))  # type: ignore[arg-type]
        if type(layer) is nn.Conv2d and _is_patch_embedding(layer):
            return PatchEmbedding(layer, dtype)
        if is_large_linear(layer) and _fills_vectors(layer):
            return Int8Linear(layer)
        return nn.GELU() if is_gelu(layer) else None

    return replaced(trunk, stand_in)


class Int8Product:
    """Linear `layers` side by side as one product. gain: [out], a factor on their outputs."""

    def __init__(self, *layers: nn.Linear, gain: Tensor | None = None) -> None:
        # Without VNNI, two neighbours' products are added in 16 bits.
        parts = [int8.quantize(x.weight.contiguous(), fit_pairs=not has_vnni()) for x in layers]
        steps = torch.cat([part.rows for part in parts]).sub_(int8.ZERO_POINT).view(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(steps, None)
        self.scales = torch.from_numpy(np.concatenate([part.scales for part in parts])) / LANES
        self.zeros = torch.zeros(len(steps), dtype=torch.long)
        bias = torch.cat([_bias(layer) for layer in layers])
        if gain is not None:
            self.scales, bias = self.scales * gain, bias * gain
        self.bias = bias.numpy()

    def __call__(self, x: int8.Scaled, dtype: torch.dtype) -> int8.Scaled:
        """The product alone, to which `bias` is still to be added."""
        y = torch.ops.onednn.qlinear_pointwise(
            *(x.rows, 1.0, int8.ZERO_POINT, self.packed, self.scales, self.zeros, None),
            *(1.0, 0, dtype, "none", [], ""),
        )
        return int8.Scaled(y, x.scales)


class Int8Linear(StandIn):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self.product = Int8Product(layer)

    def forward(self, x: Tensor) -> Tensor:
        tokens = int8.quantize(x.reshape(-1, self.in_features).float().contiguous())
        product = self.product(tokens, torch.float32)
        y = int8.add_product(None, product, self.product.bias, out=product.rows)
        return y.view(*x.shape[:-1], self.out_features)


class Int8Block(nn.Module):
    """A pre-norm transformer block, with one pass over the tokens between any two products."""

    def __init__(
        self, norms: list[nn.LayerNorm], products: list[Int8Product], heads: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.norms = [(x.weight.detach().numpy(), x.bias.detach().numpy(), x.eps) for x in norms]
        self.qkv, self.out, self.up, self.down = products
        self.heads, self.dtype = heads, dtype

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        """[B, T, D]. The other arguments are masks, of which a whole image has none."""
        images = [self._image(x.float().contiguous()) for x in hidden_states]
        return images[0][None] if len(images) == 1 else torch.stack(images)

    def _image(self, x: Tensor) -> Tensor:
        qkv = self.qkv(int8.quantize_layer_norm(x, *self.norms[0]), self.dtype)
        out = self.out(int8.quantize(int8.attend(qkv, self.qkv.bias, self.heads)), self.dtype)
        x = int8.add_product(x, out, self.out.bias, out=torch.empty_like(x))
        up = self.up(int8.quantize_layer_norm(x, *self.norms[1]), self.dtype)
        down = self.down(int8.quantize_gelu(up, self.up.bias), self.dtype)
        return int8.add_product(x, down, self.down.bias, out=x)


class PatchEmbedding(nn.Module):
    """A convolution whose windows do not overlap, as a linear layer on the patches."""

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.side = layer.weight, layer.stride[0]  # Models read the weight's dtype.
        linear = nn.Linear(layer.weight[0].numel(), layer.out_channels, device="meta")
        linear.weight = nn.Parameter(layer.weight.permute(0, 2, 3, 1).flatten(1))
        linear.bias = layer.bias  # type: ignore[assignment]
        self.linear = PackedLinear(linear, dtype)

    def forward(self, images: Tensor) -> Tensor:
        patches = images.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        return self.linear(patches.permute(0, 2, 3, 4, 5, 1).flatten(3)).permute(0, 3, 1, 2)


class AttentionPool(nn.Module):
    """SigLIP's pooling head. Its one query is fixed, so no token needs a key or a value.

    The query is folded into the keys' weights, and the tokens are averaged before the values'.
    """

    def __init__(self, head: Any, mlp: nn.Module) -> None:
        super().__init__()
        attention = head.attention
        by_head = 3, attention.num_heads, attention.head_dim
        to_query, to_key, self.to_value = attention.in_proj_weight.unflatten(0, by_head)
        query_bias, _, self.value_bias = attention.in_proj_bias.view(by_head)
        query = (to_query @ head.probe.flatten() + query_bias) / attention.head_dim**0.5
        self.queries = torch.einsum("hk,hkd->hd", query, to_key)
        self.out, self.norm, self.mlp = attention.out_proj, head.layernorm, mlp

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, D] to [B, D]."""
        means = (self.queries @ tokens.mT).softmax(-1) @ tokens
        values = torch.einsum("bhd,hkd->bhk", means, self.to_value) + self.value_bias
        x = self.out(values.flatten(1))
        return x + self.mlp(self.norm(x))


def _fused_block(block: nn.Module, dtype: torch.dtype) -> Int8Block | None:
    """The block in int8. None for a variant, such as one with a gated MLP or normalised queries."""
    parts = dict(block.named_modules())
    norms = [x for x in parts.values() if "Norm" in type(x).__name__]
    linears = [(path.rpartition(".")[2], x) for path, x in parts.items() if type(x) is nn.Linear]
    named = dict(linears)
    names = next((names for names in PROJECTIONS if named.keys() >= {*names}), ())
    others = [x for name, x in linears if name not in names]
    gains = [w for path, w in block.named_parameters() if path.endswith(("lambda1", "gamma"))]
    layers = norms + [layer for _, layer in linears]
    known = {*gains, *(weight for layer in layers for weight in layer.parameters())}
    is_plain = (
        names
        and (len(others), len(norms)) == (3, 2)
        and all(isinstance(x, nn.LayerNorm) and x.bias is not None for x in norms)
        and all(_fills_vectors(x) for _, x in linears)
        and any(map(is_gelu, parts.values()))
        and known == {*block.parameters()}
    )
    if not is_plain:
        return None
    (out, up, down), (out_gain, down_gain) = others, gains or (None, None)
    settings = (vars(part) for part in parts.values())
    counts = (each.get("num_heads") or each.get("num_attention_heads") for each in settings)
    heads, width = next(filter(None, counts)), out.in_features
    if width // heads < LANES:
        return None
    scaling = torch.tensor([(heads / width) ** 0.5, 1, 1]).repeat_interleave(width)
    products = [
        Int8Product(*(named[name] for name in names), gain=scaling),
        Int8Product(out, gain=out_gain),
        Int8Product(up),
        Int8Product(down, gain=down_gain),
    ]
    return Int8Block(norms, products, heads, dtype)


def _bias(layer: nn.Linear) -> Tensor:
    return torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()


def _fills_vectors(layer: nn.Linear) -> bool:
    return not (layer.in_features % LANES or layer.out_features % LANES)


def _is_patch_embedding(layer: nn.Conv2d) -> bool:
    side = layer.stride[0]
    is_plain = layer.padding in ("valid", (0, 0)) and (layer.groups, layer.dilation) == (1, (1, 1))
    return is_plain and side > 4 and layer.kernel_size == layer.stride == (side, side)
