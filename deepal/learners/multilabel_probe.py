"""The linear head for feature vectors where an image has any number of classes.

Classes exclude and imply each other, which one model for each cannot see. So ridge regression
scores each class and also each set of classes that occurs, and a softmax over the sets gives soft
labels for a sample of the pool. The head is the least-squares fit to those, then calibrated.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.data.source import require_finite
from deepal.data.transfer import load, send
from deepal.learners.examples import Examples
from deepal.learners.linear_fits import solve
from deepal.models import Network
from deepal.models.names import NameVectors
from deepal.records import Ids

# Chosen on the validation splits of benchmarks/multilabel.py.
NOISE, HEAD_NOISE = 0.45, 0.5
OF_SET, OF_MEMBERS, ALONE = 8.0, 3.0, 8.0  # From regression scores to logits.
# A name's pull before any label, for each standard deviation.
NAME_WEIGHT_PRIOR, PRIOR_PRECISION = 0.15, 100
USUAL_SHARE = 0.2  # of the images that have a class
MOST_SETS = 256


@dataclass
class _Teacher:
    """sets: [S, C]. novel: the chance that an image's set is none of them (Good, 1953)."""

    sets: Tensor
    novel: float

    def __call__(self, scores: Tensor) -> Tensor:
        """From scores [n, C + S], of the classes and then the sets, to probabilities [n, C]."""
        each, whole = scores.split([self.sets.shape[1], len(self.sets)], dim=1)
        logits = OF_SET * whole + OF_MEMBERS * (each - 0.5) @ self.sets.T
        apart = (ALONE * (each - 0.5)).sigmoid()
        return torch.lerp(logits.softmax(1) @ self.sets, apart, self.novel)


class MultiLabelProbe:
    """Fits the head of `network`, in place."""

    def __init__(self, source: Source, network: Network, names: NameVectors | None) -> None:
        self.source, self.network, self.names = source, network, names

    @torch.no_grad()
    def fit(self, examples: Examples, sample: Ids, rng: Generator) -> dict[str, float]:
        """Returns further columns for metrics.csv."""
        count, ids = len(examples), np.r_[examples.ids, np.setdiff1d(sample, examples.ids)]
        require_finite(items := load(self.source, ids, self.network.device), ids, self.source)
        features = self.network.features(items)
        centre = features.mean(0)
        length = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-6)
        x, labels = (features - centre) / length, send(examples.labels, features.device).float()

        teacher, targets = _sets_of(labels)
        unit, named = functional.normalize(x), self._named(features)
        scores, left_out, measures = _regress(unit, targets, named)
        soft = teacher(scores)
        soft[:count] = labels
        gram = x.T @ x + HEAD_NOISE * torch.eye(x.shape[1], device=x.device)
        weights = solve(gram, x.T @ (soft - soft.mean(0)))
        spread = (x @ weights).std(0, correction=0).clamp(min=1e-6)
        weights, as_it_is = weights / spread, send(np.array([1, 0], np.float32), x.device)
        start = _sigmoid_fit(x @ weights, soft, as_it_is, 0.1)
        # Then to the labels, each scored as if the head had only the others' word for it.
        leverage = (x[:count] * solve(gram, x[:count].T).T).sum(1, keepdim=True)
        unaided = x[:count] @ weights - leverage * (labels - teacher(left_out)) / spread
        slope, bias = _sigmoid_fit(unaided, labels, start.T, 1)
        head = self.network.head
        head.weight.copy_((weights * slope.clamp(min=0.2)).T / length)
        head.bias.copy_(bias - head.weight @ centre)
        return measures if self.names else {}

    def _named(self, features: Tensor) -> Tensor:
        """[n, C]: how like each name an item is, in standard deviations from the pool's mean."""
        if self.names is None:
            return features.new_zeros(len(features), self.network.anatomy.classes)
        likeness = features @ self.names.directions(self.network.model).T
        return (likeness - likeness.mean(0)) / likeness.std(0, correction=0).clamp(min=1e-6)


def _sets_of(labels: Tensor) -> tuple[_Teacher, Tensor]:
    """The commonest sets, with each class alone and none. And targets [L, C + S] to regress on."""
    found, counts = np.unique(labels.cpu().numpy(), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MOST_SETS]
    classes, repeated = labels.shape[1], counts[order][counts[order] > 1].sum()
    basic = np.eye(classes + 1, classes, dtype=np.float32)
    sets = send(np.unique(np.r_[found[order], basic], axis=0), labels.device)
    is_set = labels @ (2 * sets - 1).T == sets.sum(1)
    return _Teacher(sets, 1 - repeated / (len(labels) + 1)), torch.cat([labels, is_set], 1)


def _regress(x: Tensor, targets: Tensor, named: Tensor) -> tuple[Tensor, Tensor, dict[str, float]]:
    """Scores for all rows of x, whose first ones have `targets`; each of those as the others
    predict it; and the trust in `named`, which generalised least squares gives.
    """
    (count, width), classes = targets.shape, named.shape[1]
    x, named = functional.pad(x, (0, 1), value=1), functional.pad(named, (0, width - classes))
    usual = torch.where(torch.arange(width, device=x.device) < classes, USUAL_SHARE, 0)
    known, ridge = x[:count], NOISE * torch.eye(x.shape[1], device=x.device)
    spread = solve(known.T @ known + ridge, known.T)

    unexplained = (named[:count] - known @ (spread @ named[:count])) / NOISE
    variance = float((targets - usual)[:, :classes].square().mean()) if count else 1.0
    told = float((unexplained * (targets - usual)).sum()) / variance
    precision = float((unexplained * named[:count]).sum()) / variance
    pull = max((told + PRIOR_PRECISION * NAME_WEIGHT_PRIOR) / (precision + PRIOR_PRECISION), 0)
    prior = usual + pull * named

    scores = prior + x @ (spread @ (targets - prior[:count]))
    leverage = (known * spread.T).sum(1, keepdim=True).clamp(max=0.99)
    left_out = targets - (targets - scores[:count]) / (1 - leverage)
    gain = pull * told - pull**2 * precision / 2
    return scores, left_out, {"trust_names": min(pull / NAME_WEIGHT_PRIOR, 1), "names_gain": gain}


def _sigmoid_fit(scores: Tensor, wanted: Tensor, start: Tensor, firmness: float) -> Tensor:
    """[2, C]: for each column, the slope and the bias whose sigmoid is nearest to `wanted`.

    It is Newton's method, under a Gaussian prior around the slope and bias in `start`.
    """
    x = torch.stack([scores, torch.ones_like(scores)], 2).transpose(0, 1)
    start = start.expand(len(x), 2)[..., None]
    fit, held = start.clone(), firmness * torch.eye(2, device=x.device)
    for _ in range(25):
        chances = (x @ fit).sigmoid()
        slope = x.mT @ (chances - wanted.T[..., None]) + held @ (fit - start)
        step = torch.linalg.solve(x.mT @ (x * chances * (1 - chances)) + held, slope)
        fit -= step / step.norm(dim=1, keepdim=True).clamp(min=1)
    return fit[..., 0].T
