"""A dropout committee as one matrix product, scored a tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepal.kernels.checks import check_features, check_head, check_names
from deepal.kernels.dispatch import Scores, in_blocks, score_tensor, try_fast
from deepal.kernels.reference import SCORES

MAX_FOLDED = 1 << 22  # weights; more would fall out of the cache between tiles
MAX_GPU_CLASSES = 128  # of a fused head, whose logits must fit the registers
MIN_ROW_WIDTH = 16  # features, which fill a vector of the CPU
GATHER_BLOCK = 1 << 23  # features at a time, where rows must be gathered
MIN_ROWS = 256  # of a product, to repay reading its weights
CPU_TILE, GPU_TILE = 1 << 21, 1 << 23  # numbers in a tile, which the last cache holds


class FoldedHead:
    """A linear head under T dropout masks. It keeps its own copy of the weights.

    weight: [C, D]. bias: [C]. masks: [T, D], already scaled; None is a single member.
    centre: [D], which is subtracted from the features first. It is folded into the bias.

    Member t's logits are (x ∘ mask_t) Wᵀ = x (W ∘ mask_t)ᵀ. A small head takes the second form,
    so that the committee is one [B, D] × [D, T·C] product. A large head takes the first, so that
    all members share one W: the same arithmetic, as a [T·B, D] × [D, C] product.

    >>> head = FoldedHead(torch.eye(2), None, masks=torch.tensor([[2.0, 0.0], [0.0, 2.0]]))
    >>> head.score(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), "vote_entropy")
    {'vote_entropy': tensor([0.6931, 0.0000])}
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        masks: Tensor | None = None,
        centre: Tensor | None = None,
    ) -> None:
        check_head(weight, bias, masks)
        classes, width = weight.shape
        self.weight, self.bias, self.masks = (
            tensor.detach().to(weight.device, torch.float32, copy=True)
            for tensor in (
                weight,
                weight.new_zeros(classes) if bias is None else bias,
                weight.new_ones(1, width) if masks is None else masks,
            )
        )
        self.bias = self.bias.expand(len(self.masks), -1)  # [T, C]
        if centre is not None:
            with true_float32(weight.device):
                self.bias = self.bias - _product(self.masks * centre, self.weight)
        small = len(self.masks) * classes * max(width, MIN_ROWS) <= MAX_FOLDED
        self.folded = self.weight * self.masks[:, None] if small else None  # [T, C, D]

    def score(
        self, features: Tensor, names: str | Sequence[str] = SCORES, multilabel: bool = False
    ) -> Scores:
        """features: [B, D]. Returns {name: float32 [B]}, without a host sync."""
        names = check_names(names)
        check_features(features, self.weight)
        features = features.detach().resolve_neg()
        suits_gpu = len(self.masks) == 1 and len(self.weight) <= MAX_GPU_CLASSES
        fusable = features.is_cpu or (features.is_cuda and suits_gpu and len(features) > 0)
        fusable &= self.folded is not None and features.itemsize <= 4 and not multilabel
        if fusable:
            scores = try_fast(lambda: self._fused_kernel(features, names), features.device)
            if scores:
                return scores

        def score_tile(items: slice) -> Scores:
            return score_tensor(self._logits(features[items].float()), names, multilabel)

        with true_float32(features.device):
            return in_blocks(score_tile, len(features), self._items_per_tile())

    def score_rows(self, table: Tensor, rows: np.ndarray, name: str) -> Tensor:
        """score(table[rows])[name] for a table [N, D] on the CPU, with no copy of the rows."""
        check_features(table, self.weight)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(table):
            raise IndexError(f"rows must lie in 0 … {len(table) - 1}")
        fusable = self.folded is not None and len(self.masks) == 1 and table.itemsize <= 4
        fusable &= table.shape[1] >= MIN_ROW_WIDTH and table.stride(1) == 1
        if fusable:
            scores = try_fast(lambda: self._row_kernel(table, rows, [name]), table.device)
            if scores:
                return scores[name]

        def score_copy(part: slice) -> Scores:
            return self.score(table.index_select(0, torch.from_numpy(rows[part])), name)

        return in_blocks(score_copy, len(rows), max(GATHER_BLOCK // table.shape[1], MIN_ROWS))[name]

    def logits(self, features: Tensor) -> Tensor:
        """[B, D] to float32 [T, B, C]."""
        with true_float32(features.device):
            return self._logits(features.detach().float())

    @cached_property
    def _fused_kernel(self) -> Callable[[Tensor, Sequence[str]], Scores]:
        assert self.folded is not None
        if self.folded.is_cuda:
            from deepal.kernels.cuda.head import FusedHead

            return FusedHead(self.folded[0], self.bias[0]).score
        # Numba takes a second to import, and may be missing.
        from deepal.kernels.cpu import head

        return partial(head.score, head.pack(self.folded, self.bias))

    @cached_property
    def _row_kernel(self) -> Callable[[Tensor, np.ndarray, Sequence[str]], Scores]:
        from deepal.kernels.cpu import head

        assert self.folded is not None
        return partial(head.score_rows, head.pack_for_rows(self.folded[0], self.bias[0]))

    def _items_per_tile(self) -> int:
        members, (classes, width) = len(self.masks), self.weight.shape
        tile = CPU_TILE if self.weight.is_cpu else GPU_TILE
        if self.folded is not None:
            return max(tile // (members * classes + width), MIN_ROWS)
        return max(tile // (members * (classes + width)), -(-MIN_ROWS // members))

    def _logits(self, features: Tensor) -> Tensor:
        """features: float32 [b, D]. Returns [T, b, C]."""
        members, items, classes = len(self.masks), len(features), len(self.weight)
        if self.folded is not None:
            logits = _product(features, self.folded.flatten(0, 1)).add_(self.bias.flatten())
            return logits.view(items, members, classes).transpose(0, 1)
        dropped = (features * self.masks[:, None]).flatten(0, 1)
        logits = _product(dropped, self.weight).view(members, items, classes)
        return logits.add_(self.bias[:, None])


def _product(x: Tensor, weight: Tensor) -> Tensor:
    # Autocast leaves alone an operation that is given its output.
    return torch.mm(x, weight.T, out=x.new_empty(len(x), len(weight)))


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Suspend a user's choice of TF32 or bfloat16 for float32 products."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    matmul = backend.matmul
    chosen = matmul.fp32_precision
    if chosen in ("none", "ieee"):
        yield
        return
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = chosen
