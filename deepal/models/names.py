"""Class names as a classifier: the words for each, and their vectors as a linear layer."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.models.layer_mix import LayerMix

SCALE = 100  # From cosines to logits, about as CLIP and SigLIP were trained.
VARIANCE = 10  # Of the prior on a logit, around the names' logit, for standardised features.

TRUSTS = torch.linspace(1, 0, 21, device="cpu").tolist()  # The factors tried on the names' logits.


def as_words(name: str) -> str:
    """
    >>> as_words("Alpro-Fresh-Soy-Milk"), as_words("AnnualCrop"), as_words("003.great_tit")
    ('Alpro Fresh Soy Milk', 'Annual Crop', 'great tit')
    """
    unnumbered = re.sub(r"^\d+[._](?=[^\W\d])", "", name)
    return re.sub(r"[-_/\s]+|(?<=[a-z])(?=[A-Z][a-z])", " ", unnumbered).strip() or name


@dataclass
class Prior:
    """A head that gradient steps start from, and are held near. weight: [C, D]. bias: [C]."""

    weight: Tensor
    bias: Tensor

    @torch.no_grad()
    def start(self, head: nn.Linear) -> None:
        head.weight.copy_(self.weight)
        head.bias.copy_(self.bias)

    def penalty(self, head: nn.Linear, labels: int) -> Callable[[], Tensor]:
        """The Gaussian prior's term in the loss, scaled to go with the mean over `labels`."""
        weight, bias = self.weight.to(head.weight.device), self.bias.to(head.weight.device)

        def distance() -> Tensor:
            moved = head.in_features * (head.weight - weight).square().sum()
            return (moved + (head.bias - bias).square().sum()) / (2 * VARIANCE * labels)

        return distance


@dataclass
class NameVectors:
    """vectors: [C, D], in the space of the encoder's features.

    Where encoders are joined, they are zero beside the one that reads text.
    """

    vectors: Tensor

    def directions(self, model: Any) -> Tensor:
        """[C, D]: along each, the input of the head grows more like that name."""
        vectors, _, std = self._beside_input(model)
        return vectors * std

    def on_features(self, model: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        """Weights [D, C] and a bias [C] that give the names' logits from the input of the head.

        model: a `linear` one, which standardises its items. features: [n, D], typical inputs.
        """
        vectors, mean, std = self._beside_input(model)
        length = ((features * std + mean) * vectors.any(0)).norm(dim=1).mean()
        vectors = vectors * SCALE / length.clamp(min=1e-6)
        return (vectors * std).T, vectors @ mean

    def _beside_input(self, model: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Unit vectors [C, D] for the head's input, and the mean and scale [D] that undo it.

        Where that has inner layers too, the vectors are zero there.
        """
        own = self.vectors.shape[1]
        mean, std = model.prepare.mean[:own], model.prepare.std[:own]
        std = std / model.trunk.gain if isinstance(model.trunk, LayerMix) else std
        vectors = functional.normalize(self.vectors.to(std.device))
        pad = partial(functional.pad, pad=(0, model.head.in_features - own))
        return pad(vectors), pad(mean), pad(std)

    @torch.no_grad()
    def prior_per_class(
        self, model: Any, features: Tensor, labels: Tensor
    ) -> tuple[Prior, dict[str, float]]:
        """As `prior`, for labels [L, C] of 0 and 1. The bias is each class's base rate."""
        weights, _ = self.on_features(model, features)
        logits, share = features[: len(labels)] @ weights, (labels.sum(0) + 1) / (len(labels) + 4)
        loss = partial(functional.binary_cross_entropy_with_logits, reduction="sum")

        def loss_at(trust: float) -> float:
            return float(loss(trust * logits + share.logit(), labels.float()))

        trust = min(TRUSTS, key=loss_at)
        measures = {"trust_names": trust, "names_gain": loss_at(0) - loss_at(trust)}
        return Prior(trust * weights.T.cpu(), share.logit().cpu()), measures

    @torch.no_grad()
    def prior(self, model: Any, features: Tensor, labels: Tensor) -> tuple[Prior, dict[str, float]]:
        """The names' logits, scaled to best explain the labels, and the metrics of that fit.

        labels: [L], of the first rows of `features`.
        """
        weights, bias = self.on_features(model, features)
        logits = features[: len(labels)] @ weights + bias

        def loss_at(trust: float) -> float:
            return float(functional.cross_entropy(trust * logits, labels, reduction="sum"))

        trust = min(TRUSTS, key=loss_at)
        counts = labels.bincount(minlength=len(bias)) + 1.0
        by_counts = -float((counts / counts.sum()).log()[labels].sum())
        measures = {"trust_names": trust, "names_gain": by_counts - loss_at(trust)}
        return Prior(trust * weights.T.cpu(), trust * bias.cpu()), measures
