"""Committees: several opinions on each item, and the scores of those opinions."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepal import kernels
from deepal.errors import UserError
from deepal.models import Network
from deepal.models.dropout import ReplaceDropout
from deepal.runtime.devices import is_out_of_memory

log = logging.getLogger(__name__)


class Committee(ABC):
    item_bytes: int
    """The largest activation for one item, from which the chunk size follows."""
    multilabel = False

    @abstractmethod
    def logits(self, items: Tensor) -> Tensor:
        """[T, B, C]."""

    @abstractmethod
    def portable(self) -> "Portable":
        """Can be pickled, and makes this committee around another process's model."""

    def score(self, items: Tensor, name: str) -> Tensor:
        """[B]."""
        return kernels.score(self.logits(items), [name], multilabel=self.multilabel)[name]


Portable = Callable[[Network], Committee]


class Ensemble(Committee):
    """Each network is a member."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self.networks, self.multilabel = networks, networks[0].multilabel
        self.item_bytes = max(network.anatomy.item_bytes for network in networks)

    def logits(self, items: Tensor) -> Tensor:
        return torch.stack([network.logits(items) for network in self.networks])

    def portable(self) -> Portable:
        states = [network.model.state_dict() for network in self.networks]
        return partial(_copies, [{name: v.cpu() for name, v in state.items()} for state in states])


def _copies(states: list[dict[str, Tensor]], network: Network) -> Ensemble:
    networks = [deepcopy(network) for _ in states]
    for member, state in zip(networks, states, strict=True):
        member.model.load_state_dict(state)
    return Ensemble(networks)


class FoldedDropout(Committee):
    """Dropout just before the head: the trunk runs once, and all members are one product.

    masks: [T, D], or None for the model alone.
    """

    def __init__(self, network: Network, masks: Tensor | None) -> None:
        masks = None if masks is None else masks.to(network.device)
        self.network, self.masks, self.multilabel = network, masks, network.multilabel
        self.item_bytes = network.anatomy.item_bytes
        self.folded = kernels.FoldedHead(network.head.weight, network.head.bias, masks)

    def logits(self, items: Tensor) -> Tensor:
        return self.folded.logits(self.network.hidden(items))

    def score(self, items: Tensor, name: str) -> Tensor:
        return self.folded.score(self.network.hidden(items), [name], self.multilabel)[name]

    def portable(self) -> Portable:
        return partial(FoldedDropout, masks=None if self.masks is None else self.masks.cpu())


class DeepDropout(Committee):
    """Dropout anywhere. masks: [T, ...] for each dropout call, in the order of the calls.

    The pass is mapped over the masks alone, so whatever precedes them is computed once.
    """

    def __init__(self, network: Network, masks: Sequence[Tensor]) -> None:
        self.network, self.masks = network, [mask.to(network.device) for mask in masks]
        self.item_bytes = len(masks[0]) * network.anatomy.item_bytes
        self.mappable, self.multilabel = True, network.multilabel

    def logits(self, items: Tensor) -> Tensor:
        def member(*masks: Tensor) -> Tensor:
            remaining = iter(masks)
            with ReplaceDropout(lambda x, _: x * next(remaining).to(x.dtype)):
                return self.network.logits(items)

        if self.mappable:
            try:
                with _NativeBatchNorm():
                    return torch.vmap(member)(*self.masks)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                self.mappable = False
                log.warning(
                    "The whole model runs once for each member, which is slow. It probably "
                    "branches on its data, or adds in place (x += y) after a dropout."
                )
        return torch.stack([member(*masks) for masks in zip(*self.masks, strict=True)])

    def portable(self) -> Portable:
        return partial(DeepDropout, masks=[mask.cpu() for mask in self.masks])


class _NativeBatchNorm(TorchFunctionMode):
    """Batch norm by torch's own kernel, since cuDNN's cannot be mapped over channels-last items."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is not functional.batch_norm:
            return func(*args, **kwargs or {})
        x, mean, variance = args
        weight, bias, *rest = (kwargs[k] for k in ("weight", "bias", "training", "momentum", "eps"))
        return torch.native_batch_norm(x, weight, bias, mean, variance, *rest)[0]


def alone(network: Network) -> Committee:
    """The model as a committee of one."""
    return FoldedDropout(network, None) if network.anatomy.ends_in_head else Ensemble([network])


def mc_dropout(network: Network, members: int, rng: Generator) -> Committee:
    """Gal and Ghahramani, 2016. A member is one mask, the same for every item and chunk."""
    require_dropout(network)
    masks = [site.draw(members, rng) for site in network.anatomy.sites]
    if network.anatomy.folds:
        return FoldedDropout(network, masks[0].flatten(1))
    return DeepDropout(network, masks)


def require_dropout(network: Network, group: str = "strategy") -> None:
    if not network.anatomy.sites:
        raise UserError(
            f"This {group} needs a committee, but the model has no dropout, so all its members "
            "would agree.\nSet model.dropout above 0 (in your own model, add an nn.Dropout), "
            f"or use {group}.committee=ensemble, or a {group} that needs no committee."
        )
