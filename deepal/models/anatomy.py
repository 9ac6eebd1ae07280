"""Finding the head and the dropout of any `nn.Module`, by running it on a few items.

Nothing is assumed from names or from the order of attributes. Noise is fed in at one
point, and what comes out at another shows whether anything lies between the two.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepal.errors import UserError

_CHANNEL_DROPOUTS = (functional.dropout1d, functional.dropout2d, functional.dropout3d)


@dataclass(frozen=True)
class DropoutSite:
    """One dropout call in a forward pass: its rate, and the shape of a mask for it."""

    rate: float
    shape: tuple[int, ...]

    def draw(self, members: int, rng: Generator) -> Tensor:
        """[T, *shape], scaled to a mean of one. Drawn on the host, so every device agrees."""
        kept = rng.random((members, *self.shape), dtype=np.float32) >= self.rate
        return torch.from_numpy(kept) / (1 - self.rate)


class ReplaceDropout(TorchFunctionMode):
    """While active, each dropout module or function returns `replace(input, site)`.

    The model stays in eval mode throughout, so BatchNorm is never disturbed.
    """

    def __init__(self, replace: Callable[[Tensor, DropoutSite], Tensor]) -> None:
        super().__init__()
        self.replace = replace

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (func is functional.dropout or func in _CHANNEL_DROPOUTS) and 0 < kwargs["p"] < 1:
            shape = tuple(args[0].shape)
            if func in _CHANNEL_DROPOUTS:
                shape = shape[:2] + (1,) * (len(shape) - 2)
            return self.replace(args[0], DropoutSite(kwargs["p"], shape))
        return func(*args, **kwargs)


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
    sites: tuple[DropoutSite, ...]
    folds: bool
    item_bytes: int


@torch.no_grad()
def dissect(model: nn.Module, item: Tensor) -> Anatomy:
    """model: in eval mode. item: [1, ...], ready for it."""
    pair = torch.cat([item] * 2)
    trace = _Trace(model, pair)
    output = trace.output
    if output.ndim != 2 or len(output) != 2 or output.shape[1] < 2:
        raise UserError(
            f"For 2 items the model returns shape {tuple(output.shape)}. "
            "It must return [items, classes], with one logit for each of two or more classes."
        )
    head = trace.linears[-1] if trace.linears else None
    ends_in_head = folds = False
    if head is not None and trace.linears.count(head) == 1:
        ends_in_head, fed_by_dropout = _follow_noise(model, pair, head)
        one_whole_mask = [math.prod(site.shape) for site in trace.sites] == [2 * head.in_features]
        folds = ends_in_head and fed_by_dropout and one_whole_mask
    if folds or not trace.sites:
        sites = tuple(DropoutSite(site.rate, (1, *site.shape[1:])) for site in trace.sites)
    else:
        sites = tuple(map(_shared_mask, trace.sites, _Trace(model, torch.cat([item] * 3)).sites))
    return Anatomy(
        classes=output.shape[1],
        head=head,
        ends_in_head=ends_in_head,
        gives_probabilities=_are_probabilities(output),
        sites=sites,
        folds=folds,
        item_bytes=max(trace.largest // 2, item.numel() * 4),
    )


def _are_probabilities(output: Tensor) -> bool:
    if not output.is_floating_point():
        return False
    tolerance = max(1e-3, 4 * torch.finfo(output.dtype).eps)
    return bool((output >= 0).all() and ((output.float().sum(1) - 1).abs() < tolerance).all())


def _shared_mask(two: DropoutSite, three: DropoutSite) -> DropoutSite:
    """The site for a mask that all items share, from its shapes for batches of two and three."""
    sizes = zip(two.shape, three.shape, strict=True)
    return DropoutSite(two.rate, tuple(size if size == other else 1 for size, other in sizes))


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
        self.sites: list[DropoutSite] = []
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

    def _note_site(self, x: Tensor, site: DropoutSite) -> Tensor:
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
