"""The scores in plain torch, written like their formulas. Runs on any device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.special import entr

# Each formula takes the members' logits z and their probabilities p, both [T, N, C].


def least_confidence(z: Tensor, p: Tensor) -> Tensor:
    return 1 - p.mean(0).amax(-1)


def margin(z: Tensor, p: Tensor) -> Tensor:
    first, second = p.mean(0).topk(2).values.unbind(-1)
    return 1 - (first - second)


def entropy(z: Tensor, p: Tensor) -> Tensor:
    return entr(p.mean(0)).sum(-1)


def vote_entropy(z: Tensor, p: Tensor) -> Tensor:
    top = z.argmax(-1).T  # of tied logits, argmax takes the first
    votes = torch.zeros_like(p[0]).scatter_add(1, top, torch.ones_like(top, dtype=p.dtype))
    return entr(votes / len(z)).sum(-1)


def kl_consensus(z: Tensor, p: Tensor) -> Tensor:
    return (entropy(z, p) - entr(p).sum(-1).mean(0)).clamp(min=0)


FORMULAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    formula.__name__: formula
    for formula in (least_confidence, margin, entropy, vote_entropy, kl_consensus)
}
SCORES = tuple(FORMULAS)


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C]. Returns {name: float32 [N]}."""
    z = logits.to(torch.promote_types(logits.dtype, torch.float32))
    e = (z - z.amax(-1, keepdim=True)).exp()
    p = e / e.sum(-1, keepdim=True)  # torch's softmax drifts past 1e-4 on 20,000 like terms
    invalid = p[..., 0].isnan().any(0)  # NaN, +inf or only −inf turns a whole softmax to NaN
    return {name: FORMULAS[name](z, p).masked_fill(invalid, torch.nan).float() for name in names}


def score_per_class(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """As `score`, for multilabel logits. Each class is a binary choice between the logits 0 and z.

    An item's least confidence is the chance that any class is wrong, and its margin that of its
    most uncertain class. Its entropies are sums over the classes.
    """
    z = logits.to(torch.promote_types(logits.dtype, torch.float32))
    pairs = torch.stack([(-z).clamp(max=0), z.clamp(max=0)], dim=-1)  # Also for a z of ±inf.
    each = score(pairs.flatten(1, 2), names)
    joint = {"least_confidence": lambda x: 1 - (1 - x).prod(1), "margin": lambda x: x.amax(1)}
    return {
        name: joint.get(name, lambda x: x.sum(1))(values.view(z.shape[1:]))
        for name, values in each.items()
    }
