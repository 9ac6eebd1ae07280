"""The linear head for feature vectors, from the labels, the pool and the class names together.

A Gaussian process guesses a class for each item of a sample of the pool. The labels decide how
far it trusts the names, and how far an item's neighbours. The head is the linear discriminant of
those guesses, corrected on the labels alone. docs/training.md has the reasons.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import Source
from deepal.data.transfer import send
from deepal.inference.geometry import spans
from deepal.learners import linear_fits
from deepal.learners.evidence import Evidence, weigh
from deepal.learners.examples import Examples
from deepal.learners.graph import Nodes, propagate
from deepal.learners.poses import REDUNDANCY, poses_help
from deepal.models import Network
from deepal.models.confidence import Confidence
from deepal.models.names import NameVectors
from deepal.records import Ids, Trust

# Chosen on the validation splits of benchmarks/cases.py.
# The kernels' weights before any label: constant, linear and the graph's.
KERNEL_PRIOR = 0.1, 0.3, 0.3
# Those of the names' guesses: plain, evened out, and spread over the graph.
NAME_WEIGHT_PRIOR = 0.4, 0.0, 0.4
SOFT_LABEL_MARGIN = 0.5  # A class that trails an item's best by this much has no share in it.
SHRINKAGE = 0.7
LOGIT_SCALE = 1.35  # Labels are bought for being hard, so the pool is easier than they suggest.
NAMES_WEIGHT = 2.0
LABELS_PER_VARIANCE = 250  # The more labels, the further they may move the head from the guesses.
RARE, RARE_LIFT = 0.5, 1.3  # Below this share of the mean class, that much of the prior is undone.
MOST_WEIGHED = 500
LEAST_NODES, MOST_FEATURES = 4, 4096


@dataclass
class _Items:
    """x: [n, D], centred, of length about one. smooth: [n, r], on the graph's smoothest axes.

    guesses: [G, n, C], from the names.
    """

    x: Tensor
    smooth: Tensor
    guesses: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "_Items":
        return _Items(self.x[rows], self.smooth[rows], self.guesses[:, rows])

    @staticmethod
    def joined(parts: list["_Items"]) -> "_Items":
        x, smooth, guesses = zip(*((p.x, p.smooth, p.guesses) for p in parts), strict=True)
        return _Items(torch.cat(x), torch.cat(smooth), torch.cat(guesses, 1))

    def blocks(self) -> list[Tensor]:
        """The features of each kernel."""
        return [torch.ones_like(self.x[:, :1]), self.x, self.smooth]


class Probe:
    """Fits the head of `network`, in place. What depends on the sample alone is kept with it."""

    def __init__(self, source: Source, network: Network, names: NameVectors | None) -> None:
        self.network, self.names = network, names
        self.nodes = Nodes(source, network, network.features)
        self.described = self.nodes.ids

    @torch.no_grad()
    def fit(
        self, examples: Examples, sample: Ids, rng: Generator, posed: Tensor | None = None
    ) -> dict[str, float]:
        """Returns further columns for metrics.csv. posed: the examples in a second pose."""
        items, gram, rows = self._items(examples.ids, sample)
        labels, classes = send(examples.labels, rows.device), self.network.anatomy.classes
        known, one_hot = items[rows], functional.one_hot(labels, classes).float()
        evidence = _evidence(known, one_hot - 1 / classes, rng)
        trust, redundancy = _trust(evidence), 1.0
        found = {"trust_neighbours": trust.neighbours, "trust_coverage": trust.coverage}
        if posed is not None:
            others = self._attached(self.network.features(posed))
            helped = poses_help(known.x, others.x, one_hot - 1 / classes)[examples.labels]
            found["trust_poses"] = float(helped.float().mean())
        if found.get("trust_poses"):
            kept = send(np.flatnonzero(helped), rows.device)
            others, added = others[kept], torch.arange(len(kept), device=rows.device)
            rows, gram = torch.cat([rows, len(items.x) + added]), gram + others.x.T @ others.x
            items = _Items.joined([items, others])
            known, one_hot = items[rows], torch.cat([one_hot, one_hot[kept]])
            labels = torch.cat([labels, labels[kept]])
            evidence.noise *= (redundancy := 1 + (REDUNDANCY - 1) * found["trust_poses"])
        means = _posterior(items, known, one_hot - 1 / classes, evidence)

        soft = (means - means.amax(1, keepdim=True) + SOFT_LABEL_MARGIN).clamp_(min=0).square_()
        soft = functional.normalize(soft, p=1).index_copy_(0, rows, one_hot)
        head = linear_fits.discriminant(items.x, gram, soft, SHRINKAGE / len(gram))
        if self.names:
            head += NAMES_WEIGHT * trust.names * self.text
        some = slice(None, None, len(means) // 2000 + 1)
        calibrated = (LOGIT_SCALE * evidence.sharpness * means[some]).softmax(1)
        head *= linear_fits.matching_scale(_with_ones(items.x[some]) @ head, calibrated)
        if len(examples):
            variance = min(len(examples) / LABELS_PER_VARIANCE, 30) / redundancy
            head = linear_fits.logistic(_with_ones(known.x), labels, head, variance)
        head[-1] += (lift := _lift(soft.sum(0)) * one_hot.any(0))
        self.network.confidence = Confidence(lift)
        self._set(self.network.head, head)
        named = {"trust_names": trust.names, "names_gain": evidence.gain}
        return found | named if self.names else found

    def _items(self, labeled: Ids, sample: Ids) -> tuple[_Items, Tensor, Tensor]:
        """The nodes and the labelled items beside them, their xᵀx, and the rows of `labeled`."""
        nodes = self.nodes
        nodes.connect(labeled, sample)
        if self.described is not nodes.ids:
            self._describe()
        outside = ~np.isin(labeled, nodes.ids)
        rows = np.searchsorted(nodes.ids, labeled)
        rows[outside] = len(nodes.ids) + np.arange(outside.sum())
        parts, gram = [self.sample], self.gram
        for part in spans(int(outside.sum()), 16 * len(gram)):
            parts.append(self._attached(nodes.load(labeled[outside][part])))
            gram = gram + parts[-1].x.T @ parts[-1].x
        return _Items.joined(parts), gram, send(rows, gram.device)

    def _describe(self) -> None:
        features, graph = self.nodes.items, self.nodes.graph
        self.centre = features.mean(0)
        self.length = (features - self.centre).square().sum(1).mean().sqrt().clamp(min=1e-6)
        x = (features - self.centre) / self.length
        guesses = x.new_zeros(0, len(x), self.network.anatomy.classes)
        if self.names:
            weights, bias = self.names.on_features(self.network.model, features)
            self.text = torch.cat([weights * self.length, (bias + self.centre @ weights)[None]])
            plain = self._named(x)
            spread = functional.normalize(propagate(graph.matrix, plain[0], 0.8, 10), p=1)
            guesses = torch.cat([plain, spread[None]]) - 1 / len(bias)
        self.sample, self.gram = _Items(x, graph.smooth_features, guesses), x.T @ x
        self.described = self.nodes.ids

    def _named(self, x: Tensor) -> Tensor:
        """[2, n, C]: the names' probabilities, as they are and less each name's mean pull."""
        logits = x @ self.text[:-1]
        return torch.stack([logits + self.text[-1], logits]).softmax(2)

    def _attached(self, features: Tensor) -> _Items:
        """Items outside the graph take from their nearest nodes what only the graph can give."""
        near, weights = self.nodes.graph.edges_from(self.nodes.whitened(features))
        weights = functional.normalize(weights, p=1)[..., None]
        x, guesses = (features - self.centre) / self.length, self.sample.guesses[:, near[:, 0]]
        if self.names:
            spread = (weights * self.sample.guesses[2, near]).sum(1)
            guesses = torch.cat([self._named(x) - 1 / spread.shape[1], spread[None]])
        return _Items(x, functional.normalize((weights * self.sample.smooth[near]).sum(1)), guesses)

    def _set(self, layer: nn.Linear, head: Tensor) -> None:
        layer.weight.copy_(head[:-1].T / self.length)
        layer.bias.copy_(head[-1] - layer.weight @ self.centre)


def _evidence(known: _Items, targets: Tensor, rng: Generator) -> Evidence:
    rows = send(rng.permutation(len(targets))[:MOST_WEIGHED], targets.device)
    some, prior = known[rows], torch.tensor(NAME_WEIGHT_PRIOR[: len(known.guesses)])
    kernels = torch.stack([block @ block.T for block in some.blocks()]).cpu()
    return weigh(
        targets[rows].cpu(), some.guesses.cpu(), kernels, prior, torch.tensor(KERNEL_PRIOR)
    )


def _posterior(items: _Items, known: _Items, targets: Tensor, evidence: Evidence) -> Tensor:
    """[n, C]: the expected one-hot label of each item, less 1 / C."""
    shares = evidence.guesses.to(targets.device)
    means = torch.einsum("g,gnc->nc", shares, items.guesses)
    if not len(targets):
        return means
    widths = [block.shape[1] for block in known.blocks()]
    penalties = (evidence.noise / evidence.kernels).repeat_interleave(torch.tensor(widths))
    rest = targets - torch.einsum("g,gnc->nc", shares, known.guesses)
    weights = linear_fits.ridge(torch.cat(known.blocks(), 1), rest, penalties.to(rest.device))
    for block, own in zip(items.blocks(), weights.split(widths), strict=True):
        means.addmm_(block, own)
    return means


def _lift(sizes: Tensor) -> Tensor:
    """To decide labels by. Its true prior would leave a rare class few of its own items."""
    return RARE_LIFT * (RARE * sizes.mean() / sizes.clamp(min=1)).log().clamp(min=0)


def _trust(evidence: Evidence) -> Trust:
    _, linear, graph = evidence.kernels.tolist()
    whole = linear + graph + evidence.noise
    return Trust(min(1.0, float(evidence.guesses.sum())), graph / whole, (linear + graph) / whole)


def _with_ones(x: Tensor) -> Tensor:
    return functional.pad(x, (0, 1), value=1)
