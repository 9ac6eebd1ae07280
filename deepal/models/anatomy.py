"""Finding the head and the dropout of any `nn.Module`, by running it on a few items.

Nothing is assumed from names or from the order of attributes. Noise is fed in at one
point, and what comes out at another shows whether anything lies between the two.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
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
    pair = torch.cat([item] * 2)
    trace = _Trace(model, pair)
    output = trace.output.float()
    if output.ndim != 2 or len(output) != 2 or output.shape[1] < 2:
        raise UserError(
            f"For 2 items the model returns shape {tuple(output.shape)}. "
            "It must return [items, classes], with one logit for each of two or more classes."
        )
    slack = (
        max(1e-3, 4 * torch.finfo(trace.output.dtype).eps)
        if trace.output.is_floating_point()
        else 0
    )
    head = trace.linears[-1] if trace.linears else None
    ends_in_head = folds = False
    if head is not None and trace.linears.count(head) == 1:
        ends_in_head, fed_by_dropout = _follow_noise(model, pair, head)
        one_whole_mask = [math.prod(site.shape) for site in trace.sites] == [2 * head.in_features]
        folds = ends_in_head and fed_by_dropout and one_whole_mask
    if folds or not trace.sites:
        sites = tuple(Site(site.rate, (1, *site.shape[1:])) for site in trace.sites)
    else:
        sites = tuple(map(_for_all_items, trace.sites, _Trace(model, torch.cat([item] * 3)).sites))
    return Anatomy(
        classes=output.shape[1],
        head=head,
        ends_in_head=ends_in_head,
        gives_probabilities=bool((output >= 0).all() and ((output.sum(1) - 1).abs() < slack).all()),
        sites=sites,
        folds=folds,
        item_bytes=max(trace.largest // 2, item.numel() * 4),
    )


def _for_all_items(two: Site, three: Site) -> Site:
    """A size that grows with the batch is the batch's own, and one mask is broadcast over it."""
    sizes = zip(two.shape, three.shape, strict=True)
    return Site(two.rate, tuple(size if size == other else 1 for size, other in sizes))


def logits_of(output: Any) -> Tensor:
    """Models return a tensor, or a tuple, dict or object that holds one."""
    if isinstance(output, Tensor):
        return output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    parts = output.values() if isinstance(output, Mapping) else output
    if named is not None or not isinstance(parts, Iterable):
        parts = [named]
    tables = [part for part in parts if isinstance(part, Tensor) and part.ndim == 2]
    if len(tables) != 1:
        raise UserError(
            f"The model returns a {type(output).__name__}, and it is not clear which part holds "
            'the logits. Return them alone, or in a dict under "logits".'
        )
    return tables[0]


class _Trace(TorchFunctionMode):
    """What one forward pass did: its linear layers, its dropout calls, its largest tensor."""

    def __init__(self, model: nn.Module, items: Tensor) -> None:
        super().__init__()
        self.linears: list[nn.Linear] = []
        self.sites: list[Site] = []
        self.largest = 0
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
        if isinstance(result, Tensor) and result.ndim and not result._is_view():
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

    swap_dropout = ReplaceDropout(lambda x, _: noise("dropped", x))
    with head.register_forward_hook(swap_logits), swap_dropout, torch.enable_grad():
        output = logits_of(model(items))
    logits, features = seen["logits"], seen["features"]
    plain = type(head).forward is nn.Linear.forward and logits.shape == output.shape
    plain = plain and not output.requires_grad  # A later weight may be the identity, for now.
    forms = (logits, logits.log_softmax(-1), logits.softmax(-1))
    ends_in_head = plain and any(torch.allclose(output.to(f), f, atol=1e-5) for f in forms)
    dropped = seen.get("dropped")
    return ends_in_head, dropped is not None and torch.equal(dropped.flatten(1), features)
