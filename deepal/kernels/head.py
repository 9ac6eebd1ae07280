"""A dropout committee as one matrix product."""

from collections.abc import Sequence

from torch import Tensor

from deepal.kernels.dispatch import score
from deepal.kernels.reference import SCORES


class FoldedHead:
    """weight: [C, D]. bias: [C]. masks: [T, D], already scaled; None is a single member."""

    def __init__(self, weight: Tensor, bias: Tensor | None, masks: Tensor | None = None) -> None:
        weight = weight.detach().float()
        self.weight = weight[None] if masks is None else weight * masks[:, None]
        self.bias = 0 if bias is None else bias.detach().float()

    def score(self, features: Tensor, names: str | Sequence[str] = SCORES) -> dict[str, Tensor]:
        return score(features.float() @ self.weight.mT + self.bias, names)
