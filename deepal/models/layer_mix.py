"""The trunk of a linear model on several layers' features: it weighs them against each other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

AXES = 384  # The inner layers are reduced to so many principal axes.


class LayerMix(nn.Module):
    """[B, sum(widths)] to [B, width]: the first layer times `gain`, and the others projected.

    The head, the neighbour graph and the strategy all see its output, and so share its weights.
    The first layer keeps its columns, since the class names' vectors lie along those.
    """

    gain: Tensor
    projection: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths, inner = [*widths], sum(widths[1:])
        self.width = widths[0] + min(AXES, inner)
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("projection", torch.zeros(inner, min(AXES, inner)))

    def forward(self, x: Tensor) -> Tensor:
        first = self.widths[0]
        with torch.autocast(x.device.type, enabled=False):
            return torch.cat([x[:, :first] * self.gain, x[:, first:] @ self.projection], 1)

    def folded_into(self, weight: Tensor) -> Tensor:
        """From a head's weight [C, width] to the one that acts alike on this layer's input."""
        first = self.widths[0]
        return torch.cat([weight[:, :first] * self.gain, weight[:, first:] @ self.projection.T], 1)


def takes_inner_layers(model: nn.Module) -> bool:
    """Whether its items are ready features with those of the inner layers after them."""
    return isinstance(getattr(model, "trunk", None), LayerMix)
