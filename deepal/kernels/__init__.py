"""The five uncertainty scores, in one pass over the logits. See docs/strategies.md."""

from deepal.kernels.dispatch import score
from deepal.kernels.head import FoldedHead
from deepal.kernels.reference import SCORES

__all__ = ["SCORES", "FoldedHead", "score"]
