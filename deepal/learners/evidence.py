"""How much each source of guesses should count, by the evidence of the labels (MacKay, 1992).

One-hot labels are taken for a Gaussian process: a weighted sum of guesses, plus a weighted sum of
kernels, plus noise. The weights maximise the probability of the labels. That is the product of
each label's probability given those before it, so it does not depend on how they were picked.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

ITERATIONS = 8
NOISE = 0.1
GUESS_PRECISION = 10
TEMPERATURE = 10.0  # From a posterior mean to logits, until the labels say otherwise.


@dataclass
class Evidence:
    """guesses: [G], and kernels: [K], the weight of each. noise: on the scale of the kernels.

    sharpness: the factor that makes calibrated logits of the posterior mean.
    gain: how much the guesses add to the labels' log-probability.
    """

    guesses: Tensor
    kernels: Tensor
    noise: float
    sharpness: float
    gain: float = 0.0


def weigh(
    targets: Tensor, guesses: Tensor, kernels: Tensor, prior: Tensor, usual: Tensor
) -> Evidence:
    """targets: [L, C], and guesses: [G, L, C], with rows that sum to zero. kernels: [K, L, L].

    prior: [G], and usual: [K], are the weights that are expected before any label.
    """
    count, classes = targets.shape
    if not count:
        return Evidence(prior, usual, NOISE, TEMPERATURE)
    kernels = torch.cat([kernels, torch.eye(count)[None]]).flatten(1)
    variances = expected = torch.cat([usual, torch.tensor([NOISE])]) / classes
    pull = (classes - 1) ** 0.5  # Toward `expected`, so that a few labels decide nothing rash.
    for step in range(ITERATIONS + 1):
        covariance = (variances @ kernels).view(count, count)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        shares = _shares(targets, guesses, precision, prior)
        rest = targets - torch.einsum("g,glc->lc", shares, guesses)
        dual = precision @ rest
        if step < ITERATIONS:  # The gradient's two terms are equal at the optimum.
            fit = kernels @ (dual @ dual.T).flatten() + pull * expected / variances**2
            cost = (classes - 1) * kernels @ precision.flatten() + pull / expected
            variances = variances * (fit / cost) ** 0.7
            variances[-1].clamp_(min=1e-3 * float(variances.sum()))  # Or copies make it singular.
    left_out = targets - dual / precision.diagonal()[:, None]
    gain = float((targets * (precision @ targets) - rest * dual).sum()) / 2
    variances, sharpness = variances * classes, _sharpness(left_out, targets)
    return Evidence(shares, variances[:-1], float(variances[-1]), sharpness, gain)


def _shares(targets: Tensor, guesses: Tensor, precision: Tensor, prior: Tensor) -> Tensor:
    """Generalised least squares, with no weight below zero."""
    weighed = (precision @ guesses).flatten(1)
    gram = weighed @ guesses.flatten(1).T + GUESS_PRECISION * torch.eye(len(guesses))
    pull = weighed @ targets.flatten() + GUESS_PRECISION * prior / (1 + len(targets) / 5)
    shares = torch.zeros(len(guesses))
    for one in list(range(len(guesses))) * 10:
        shares[one] = (shares[one] + (pull[one] - gram[one] @ shares) / gram[one, one]).clamp(min=0)
    return shares


def _sharpness(left_out: Tensor, targets: Tensor) -> float:
    """left_out: [L, C], each label as the others predict it. A class's only label cannot be."""
    labels = targets.argmax(1)
    able = labels.bincount()[labels] > 1
    steps = torch.linspace(-1.5, 1.5, 25)
    logits = TEMPERATURE * steps.exp()[:, None, None] * left_out[able]
    fit = logits.log_softmax(2)[:, torch.arange(int(able.sum())), labels[able]].sum(1)
    return TEMPERATURE * float(steps[(fit - 4 * steps**2).argmax()].exp())
