"""Committees, whose members each give logits for an item, and the scores of those logits."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepal import kernels
from deepal.data import Source
from deepal.errors import UserError
from deepal.inference.chunks import Chunker, IdList
from deepal.kernels.checks import view_as_tensor
from deepal.models import Classifier, Network
from deepal.models.anatomy import ReplaceDropout
from deepal.models.layer_mix import LayerMix
from deepal.records import Ids
from deepal.runtime import progress
from deepal.runtime.devices import is_out_of_memory

log = logging.getLogger(__name__)

Factory = Callable[[Network], "Committee"]
SCORING_TITLE = "Scoring the pool"
IN_PLACE_CHUNK = 1 << 18  # Items. Only their ids and scores are held, so the chunk can be large.
# In standard deviations. Folding a larger mean into the bias would cost the logits their precision.
MOST_FOLDED_MEAN = 100


class Committee(ABC):
    item_bytes: int
    """The largest activation for one item, from which the chunk size follows."""
    multilabel = False

    @abstractmethod
    def logits(self, items: Tensor) -> Tensor:
        """[T, B, C]."""

    @abstractmethod
    def factory(self) -> Factory:
        """A picklable function that rebuilds this committee around another process's model."""

    def score(self, items: Tensor, name: str) -> Tensor:
        """[B]."""
        return kernels.score(self.logits(items), [name], multilabel=self.multilabel)[name]

    def score_all(
        self, name: str, source: Source, ids: IdList, chunker: Chunker
    ) -> Iterator[tuple[Ids, Tensor]]:
        """A pass over `ids`: each chunk of them, and its scores."""
        score = partial(self.score, name=name)
        return chunker.map(score, source, ids, self.item_bytes, SCORING_TITLE)


class Ensemble(Committee):
    """Each network is a member."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self.networks, self.multilabel = networks, networks[0].multilabel
        self.item_bytes = max(network.anatomy.item_bytes for network in networks)

    def logits(self, items: Tensor) -> Tensor:
        return torch.stack([network.logits(items) for network in self.networks])

    def factory(self) -> Factory:
        states = [network.model.state_dict() for network in self.networks]
        return partial(
            _ensemble_of, [{name: v.cpu() for name, v in state.items()} for state in states]
        )


def _ensemble_of(states: list[dict[str, Tensor]], network: Network) -> Ensemble:
    networks = [deepcopy(network) for _ in states]
    for member, state in zip(networks, states, strict=True):
        member.model.load_state_dict(state)
    return Ensemble(networks)


class FoldedDropout(Committee):
    """Dropout just before the head: the trunk runs once, and all members are one product.

    masks: [T, D], or None for the model alone. Where the model only standardises feature
    vectors before its head, that is folded in too, and the items are the product's input.
    """

    def __init__(self, network: Network, masks: Tensor | None) -> None:
        masks = None if masks is None else masks.to(network.device)
        self.network, self.masks, self.multilabel = network, masks, network.multilabel
        self.item_bytes = network.anatomy.item_bytes
        weight, bias, centre = network.head.weight, network.head.bias, None
        trunk = getattr(network.model, "trunk", None)
        is_mix = isinstance(trunk, LayerMix) and masks is None  # Masks act on its output.
        statistics = (
            _standardisation(network.model) if is_mix or type(trunk) is nn.Flatten else None
        )
        if statistics:
            weight = trunk.folded_into(weight) if isinstance(trunk, LayerMix) else weight
            centre, weight = statistics[0], weight / statistics[1]
        self.is_linear = bool(statistics)
        self.folded = kernels.FoldedHead(weight, bias, masks, centre)

    def logits(self, items: Tensor) -> Tensor:
        return self.folded.logits(self._input(items))

    def score(self, items: Tensor, name: str) -> Tensor:
        return self.folded.score(self._input(items), [name], self.multilabel)[name]

    def score_all(
        self, name: str, source: Source, ids: IdList, chunker: Chunker
    ) -> Iterator[tuple[Ids, Tensor]]:
        on_host = self.is_linear and self.network.device.type == "cpu" and not self.multilabel
        if not (on_host and source.stored(ids[:1])):
            yield from super().score_all(name, source, ids, chunker)
            return
        size = chunker.size or IN_PLACE_CHUNK
        with progress.bar(SCORING_TITLE, len(ids)) as advance:
            for chunk in (ids[start : start + size] for start in range(0, len(ids), size)):
                tables = ((view_as_tensor(table), rows) for table, rows in source.stored(chunk))
                yield chunk, torch.cat([self.folded.score_rows(*x, name) for x in tables])  # type: ignore[arg-type]
                advance(len(chunk))

    def _input(self, items: Tensor) -> Tensor:
        if not self.is_linear:
            return self.network.hidden(items)
        return items if items.is_floating_point() else items.float()

    def factory(self) -> Factory:
        return partial(FoldedDropout, masks=None if self.masks is None else self.masks.cpu())


def _standardisation(model: nn.Module) -> tuple[Tensor, Tensor] | None:
    """The mean and the standard deviation, [D] each, if they can be folded into the head."""
    if type(model) is not Classifier:
        return None
    mean, std = model.prepare.mean, model.prepare.std
    return (mean, std) if mean.ndim == 1 and (mean.abs() <= MOST_FOLDED_MEAN * std).all() else None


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

    def factory(self) -> Factory:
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
