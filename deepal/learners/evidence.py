"""Weighs the sources of a prediction by the marginal likelihood of the labels (MacKay, 1992).

One-hot labels are modelled as a Gaussian process. Its mean is a weighted sum of guesses, and its
covariance a weighted sum of kernels, plus noise. The likelihood is the product of each label's
probability given those before it, so it does not depend on how they were picked.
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
    targets: Tensor, guesses: Tensor, kernels: Tensor, prior: Tensor, kernel_prior: Tensor
) -> Evidence:
    """Fit the weights. targets: [L, C]. guesses: [G, L, C]. The rows of both sum to zero.

    kernels: [K, L, L]. prior: [G], and kernel_prior: [K], the weights expected before any label.
    """
    count, classes = targets.shape
    if not count:
        return Evidence(prior, kernel_prior, NOISE, TEMPERATURE)
    kernels = torch.cat([kernels, torch.eye(count)[None]]).flatten(1)
    variances = expected = torch.cat([kernel_prior, torch.tensor([NOISE])]) / classes
    prior_strength = (classes - 1) ** 0.5  # Keeps a few labels from straying from `expected`.
    for step in range(ITERATIONS + 1):
        covariance = (variances @ kernels).view(count, count)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        weights = _guess_weights(targets, guesses, precision, prior)
        residuals = targets - torch.einsum("g,glc->lc", weights, guesses)
        dual = precision @ residuals
        if step < ITERATIONS:  # The gradient's two terms are equal at the optimum.
            fit = kernels @ (dual @ dual.T).flatten() + prior_strength * expected / variances**2
            cost = (classes - 1) * kernels @ precision.flatten() + prior_strength / expected
            variances = variances * (fit / cost) ** 0.7
            # Without a floor on the noise, duplicate items would make the covariance singular.
            variances[-1].clamp_(min=1e-3 * float(variances.sum()))
    left_out = targets - dual / precision.diagonal()[:, None]
    gain = float((targets * (precision @ targets) - residuals * dual).sum()) / 2
    variances, sharpness = variances * classes, _sharpness(left_out, targets)
    return Evidence(weights, variances[:-1], float(variances[-1]), sharpness, gain)


def _guess_weights(targets: Tensor, guesses: Tensor, precision: Tensor, prior: Tensor) -> Tensor:
    """Non-negative generalised least squares, by coordinate descent."""
    scaled = (precision @ guesses).flatten(1)
    gram = scaled @ guesses.flatten(1).T + GUESS_PRECISION * torch.eye(len(guesses))
    right_side = scaled @ targets.flatten() + GUESS_PRECISION * prior / (1 + len(targets) / 5)
    weights = torch.zeros(len(guesses))
    for i in list(range(len(guesses))) * 10:
        step = (right_side[i] - gram[i] @ weights) / gram[i, i]
        weights[i] = (weights[i] + step).clamp(min=0)
    return weights


def _sharpness(left_out: Tensor, targets: Tensor) -> float:
    """The best scale for the leave-one-out predictions [L, C], skipping classes with one label."""
    labels = targets.argmax(1)
    has_peer = labels.bincount()[labels] > 1
    steps = torch.linspace(-1.5, 1.5, 25)
    logits = TEMPERATURE * steps.exp()[:, None, None] * left_out[has_peer]
    rows = torch.arange(int(has_peer.sum()))
    log_likelihood = logits.log_softmax(2)[:, rows, labels[has_peer]].sum(1)
    return TEMPERATURE * float(steps[(log_likelihood - 4 * steps**2).argmax()].exp())
