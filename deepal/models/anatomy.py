"""Finding the head and the dropout of any `nn.Module`, by running it on a few items.

Nothing is assumed from names or from the order of attributes. Noise is fed in at one
point, and what comes out at another shows whether anything lies between the two.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from deepal.errors import UserError
from deepal.models.dropout import ReplaceDropout, Site


@dataclass(frozen=True)
class Anatomy:
    """head: the last `nn.Linear` to run. ends_in_head: its output is the logits.
    folds: the only dropout feeds the head directly, so its masks can fold into the weights.
    item_bytes: the largest activation for one item.
    """

    classes: int
    head: nn.Linear | None
    ends_in_head: bool
    gives_probabilities: bool
    sites: tuple[Site, ...]
    folds: bool
    item_bytes: int


@torch.no_grad()
def dissect(model: nn.Module, item: Tensor) -> Anatomy:
    """model: in eval mode. item: [1, ...], ready for it."""
    two, three = (_Trace(model, torch.cat([item] * count)) for count in (2, 3))
    output = two.output.float()
    if output.ndim != 2 or len(output) != 2 or output.shape[1] < 2:
        raise UserError(
            f"For 2 items the model returns shape {tuple(output.shape)}. "
            "It must return [items, classes], with one logit for each of two or more classes."
        )
    # A size that grows with the batch is the batch's own. One mask serves all items there.
    sites = tuple(
        Site(a.rate, tuple(m if m == n else 1 for m, n in zip(a.shape, b.shape, strict=True)))
        for a, b in zip(two.sites, three.sites, strict=True)
    )
    head = two.linears[-1] if two.linears else None
    probabilities = bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-3).all())
    ends_in_head = folds = False
    if head is not None and two.linears.count(head) == 1:
        ends_in_head, fed_by_dropout = _follow_noise(model, torch.cat([item] * 2), head)
        one_whole_mask = [math.prod(site.shape) for site in sites] == [head.in_features]
        folds = ends_in_head and fed_by_dropout and one_whole_mask
    item_bytes = max(three.largest // 3, item.numel() * 4)
    return Anatomy(output.shape[1], head, ends_in_head, probabilities, sites, folds, item_bytes)


def logits_of(output: Any) -> Tensor:
    """Models return a tensor, or a tuple, dict or object that holds one."""
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())))
    elif isinstance(output, Sequence):
        output = output[0]
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise UserError(f"The model returns a {type(output).__name__}. Make it return its logits.")
    return output


class _Trace(TorchFunctionMode):
    """What one forward pass did: its linear layers, its dropout calls, its largest tensor."""

    def __init__(self, model: nn.Module, items: Tensor) -> None:
        super().__init__()
        self.linears: list[nn.Linear] = []
        self.sites: list[Site] = []
        self.largest, self.count = 0, len(items)
        with ExitStack() as hooks:
            for layer in model.modules():
                if isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_pre_hook(self._note_linear))
            with self, ReplaceDropout(self._note_site):
                self.output = logits_of(model(items))

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.ndim and len(result) % self.count == 0:
            self.largest = max(self.largest, result.numel() * result.element_size())
        return result

    def _note_linear(self, layer: Any, _: Any) -> None:
        self.linears.append(layer)

    def _note_site(self, x: Tensor, site: Site) -> Tensor:
        self.sites.append(site)
        return x


def _follow_noise(model: nn.Module, items: Tensor, head: nn.Linear) -> tuple[bool, bool]:
    """Is the head's output the model's, up to a softmax? Is its input the last dropout's output?"""
    generator = torch.Generator().manual_seed(0)
    seen: dict[str, Tensor] = {}

    def noise(name: str, like: Tensor) -> Tensor:
        seen[name] = torch.randn(like.shape, generator=generator, device="cpu").to(like)
        return seen[name].clone()

    def swap_logits(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        seen["features"] = inputs[0]
        return noise("logits", output)

    with head.register_forward_hook(swap_logits), ReplaceDropout(lambda x, _: noise("dropped", x)):
        output = logits_of(model(items))
    logits, features = seen["logits"], seen["features"]
    plain = type(head).forward is nn.Linear.forward and logits.shape == output.shape
    forms = (logits, logits.log_softmax(-1), logits.softmax(-1))
    ends_in_head = plain and any(torch.allclose(output.to(f), f, atol=1e-5) for f in forms)
    dropped = seen.get("dropped")
    return ends_in_head, dropped is not None and torch.equal(dropped.flatten(1), features)
