"""Class names as a classifier: the words for each, and their vectors as a linear layer."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SCALE = 100  # From cosines to logits, about as CLIP and SigLIP were trained.


def as_words(name: str) -> str:
    """
    >>> as_words("Alpro-Fresh-Soy-Milk"), as_words("AnnualCrop"), as_words("003.great_tit")
    ('Alpro Fresh Soy Milk', 'Annual Crop', 'great tit')
    """
    unnumbered = re.sub(r"^\d+[._](?=[^\W\d])", "", name)
    return re.sub(r"[-_/\s]+|(?<=[a-z])(?=[A-Z][a-z])", " ", unnumbered).strip() or name


@dataclass
class Names:
    """vectors: [C, D], in the space of the encoder's features.

    Where encoders are joined, they are zero beside the one that reads text.
    """

    vectors: Tensor

    def directions(self, model: Any) -> Tensor:
        """[C, D]: along each, the input of the head grows more like that name."""
        return functional.normalize(self.vectors.to(model.prepare.std.device)) * model.prepare.std

    def on_features(self, model: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        """Weights [D, C] and a bias [C] that give the names' logits from the input of the head.

        model: a `linear` one, which standardises its items. features: [n, D], typical inputs.
        """
        mean, std = model.prepare.mean, model.prepare.std
        vectors = functional.normalize(self.vectors.to(features.device))
        length = ((features * std + mean) * vectors.any(0)).norm(dim=1).mean()
        vectors = vectors * SCALE / length.clamp(min=1e-6)
        return (vectors * std).T, vectors @ mean

    @torch.no_grad()
    def start(self, model: Any, features: Tensor, labels: Tensor) -> float:
        """Set the head to the names' logits, times the trust that best explains the labels.

        labels: [L], of the first rows of `features`. Returns that trust, from 0 to 1.
        """
        weights, bias = self.on_features(model, features)
        logits = features[: len(labels)] @ weights + bias
        tried = torch.linspace(1, 0, 21).tolist()
        trust = min(
            tried,
            key=lambda t: float(functional.cross_entropy(t * logits, labels, reduction="sum")),
        )
        model.head.weight.copy_(trust * weights.T)
        model.head.bias.copy_(trust * bias)
        return trust
