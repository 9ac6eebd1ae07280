"""How much each of a trunk's layers counts, by the evidence of the labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.data.source import require_finite, spread
from deepal.data.transfer import load, send
from deepal.learners.evidence import weigh
from deepal.learners.examples import Examples
from deepal.learners.graph import SMALL_GRAPH
from deepal.models import Network
from deepal.models.layer_mix import LayerMix
from deepal.records import Ids
from deepal.runtime.seeds import seeded

# Chosen on the validation splits of benchmarks/specialist.py.
OUTPUT_PRIOR = 0.5  # The output's share before any label. The inner layers divide the rest.
SIGNAL_PRIOR, CONSTANT_PRIOR = 0.6, 0.1
MOST_WEIGHED, MOST_SAMPLED = 500, 3000
# Weights are rounded to a step, since each change of them costs a new neighbour graph.
STEP, LARGE_POOL_STEP, LEAST_WEIGHT = 0.05, 0.2, 0.02


class LayerWeights:
    """Sets the `LayerMix` of `network`, in place."""

    def __init__(self, source: Source, network: Network) -> None:
        self.source, self.device, self.classes = source, network.device, network.anatomy.classes
        model: Any = network.model
        self.prepare = model.prepare
        self.mix: LayerMix = model.trunk
        self._set_for: object = None

    @torch.no_grad()
    def fit(self, examples: Examples, sample: Ids) -> tuple[list[float], bool]:
        """Returns each layer's weight, and whether the mix has changed. sample: of the pool."""
        ids = sample[spread(len(sample), MOST_SAMPLED)]
        pool = self._layers(ids)
        centres = [x.mean(0) for x in pool]
        lengths = [(x - x.mean(0)).square().sum(1).mean().sqrt().clamp(min=1e-6) for x in pool]

        def unit(layers: list[Tensor]) -> list[Tensor]:
            parts = zip(layers, centres, lengths, strict=True)
            return [(x - centre) / length for x, centre, length in parts]

        inner = len(pool) - 1
        weights = torch.tensor([OUTPUT_PRIOR, *[(1 - OUTPUT_PRIOR) / inner] * inner])
        if len(examples):
            rows = spread(len(examples), MOST_WEIGHED)
            labelled = unit(self._layers(examples.ids[rows]))
            weights = layer_weights(labelled, self._targets(examples.labels[rows]), weights)
        step = STEP if len(sample) <= SMALL_GRAPH else LARGE_POOL_STEP
        weights = functional.normalize(((weights / step).round() * step).clamp(LEAST_WEIGHT), 1, 0)
        wanted = weights.tolist(), ids.tobytes()
        if has_changed := wanted != self._set_for:
            self._set_for = None  # After an interruption, a half-set mix must not be kept.
            self._set(unit(pool), torch.stack(lengths), send(weights.numpy(), self.device))
            self._set_for = wanted
        return weights.tolist(), has_changed

    def _set(self, pool: list[Tensor], lengths: Tensor, weights: Tensor) -> None:
        """So that the output has a mean square of about one, as a linear model's input has."""
        mix = self.mix
        roots = weights.sqrt()
        inner = torch.cat([x * root for x, root in zip(pool[1:], roots[1:], strict=True)], 1)
        with seeded(0, self.device):
            axes = torch.svd_lowrank(inner, min(mix.projection.shape[1], len(inner)), niter=1)[2]
        gains = roots / lengths * mix.width**0.5
        by_column = torch.cat([x.expand(n) for x, n in zip(gains[1:], mix.widths[1:], strict=True)])
        mix.gain.copy_(gains[0])
        mix.projection.zero_()[:, : axes.shape[1]] = axes * by_column[:, None]

    def _layers(self, ids: Ids) -> list[Tensor]:
        items = load(self.source, ids, self.device)
        require_finite(items, ids, self.source)
        return [*self.prepare(items).split(self.mix.widths, 1)]

    def _targets(self, labels: Ids) -> Tensor:
        given = torch.from_numpy(np.asarray(labels, np.int64))
        if given.ndim > 1:
            return given.float() - given.float().mean(0)
        return functional.one_hot(given, self.classes).float() - 1 / self.classes


def layer_weights(layers: list[Tensor], targets: Tensor, prior: Tensor) -> Tensor:
    """[K], which sum to one: the weights of the layers' kernels that best explain the targets.

    layers: K times [L, D], centred and of length about one. targets: [L, C]. prior: [K].
    """
    kernels = torch.stack([x @ x.T for x in layers]).cpu()
    kernels = torch.cat([kernels, torch.ones_like(kernels[:1])])
    usual = torch.cat([SIGNAL_PRIOR * prior, torch.tensor([CONSTANT_PRIOR])])
    no_guesses = targets.new_zeros(0, *targets.shape)
    found = weigh(targets, no_guesses, kernels, torch.zeros(0), usual).kernels[:-1]
    return found / found.sum()
