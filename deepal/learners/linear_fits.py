"""Linear classifiers in closed form, or nearly. Weights are [F, C], for rows that end in a 1."""

import torch
from torch import Tensor
from torch.nn import functional

from deepal.inference.geometry import spans

STEPS = 25


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    return torch.cholesky_solve(right, torch.linalg.cholesky(matrix))


def ridge(x: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """x: [L, F]. targets: [L, C]. penalties: [F]. It solves for whichever of L and F is less."""
    if len(x) > len(penalties):
        gram = x.T @ x
        return solve(gram + (penalties + 1e-6 * gram.trace()).diag(), x.T @ targets)
    spread = x.T / penalties[:, None]
    return spread @ solve(x @ spread + torch.eye(len(x), device=x.device), targets)


def discriminant(x: Tensor, gram: Tensor, soft: Tensor, shrinkage: float) -> Tensor:
    """Linear discriminant analysis of x [n, D] under soft labels [n, C]. gram: xᵀx.

    The mean of a few items lies far out by chance alone, which would cost a rare class its items.
    The bias is corrected by the expected size of that error.
    """
    sizes, eye = soft.sum(0), torch.eye(x.shape[1], device=x.device)
    counts = sizes.clamp(min=1)
    means = x.T @ soft / counts
    within = (gram - (means * sizes) @ means.T) / len(x)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(within + shrinkage * eye))
    weights = precision @ means
    sampling_error = (precision * within).sum() * soft.square().sum(0) / counts**2
    bias = (sampling_error - (weights * means).sum(0)) / 2 + (sizes + 1e-3).log()
    return torch.cat([weights, bias[None]])


def matching_scale(logits: Tensor, wanted: Tensor) -> float:
    """The factor on logits [n, C] that brings them nearest to the probabilities `wanted`."""
    low, high = logits.new_tensor(-5.0), logits.new_tensor(3.0)
    for _ in range(10):  # The loss is convex in it, so bisect on its slope.
        middle = (low + high) / 2
        over = (((middle.exp() * logits).softmax(1) - wanted) * logits).sum() > 0
        low, high = torch.where(over, low, middle), torch.where(over, middle, high)
    return float(middle.exp())


def logistic(x: Tensor, labels: Tensor, start: Tensor, variance: float) -> Tensor:
    """Logistic regression on x [L, F], under a Gaussian prior around `start`.

    Each step is Newton's with a fixed bound on the Hessian (Böhning, 1992), and has momentum.
    """
    if len(x) < x.shape[1] // 2:  # The weights move only within the span of the rows.
        axes = torch.linalg.qr(x.T).Q
        within = axes.T @ start
        return start + axes @ (logistic(x @ axes, labels, within, variance) - within)
    eye = torch.eye(x.shape[1], device=x.device)
    factor = torch.linalg.cholesky(x.T @ x / 2 + eye / variance)
    offset = lookahead = torch.zeros_like(start)
    for step in range(STEPS):
        gradient, weights = lookahead / variance, start + lookahead
        for part in spans(len(x), start.shape[1]):
            truth = functional.one_hot(labels[part], start.shape[1])
            gradient += x[part].T @ ((x[part] @ weights).softmax(1) - truth)
        before, offset = offset, lookahead - torch.cholesky_solve(gradient, factor)
        lookahead = offset + step / (step + 3) * (offset - before)
    return start + offset
