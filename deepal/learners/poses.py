"""Labelled images in a second pose, which train the head if that predicts the labels better."""

import torch
from torch import Tensor

from deepal.learners.evidence import NOISE

# The gain fades as labels come, and each pose costs an embedding.
MOST_POSED = 500
# An image's two poses tell less than two images would. Chosen on benchmarks/specialist.py's splits.
REDUNDANCY = 1.5
HARM_SD = 0.5  # in standard errors


def poses_help(upright: Tensor, posed: Tensor, targets: Tensor) -> Tensor:
    """[C]: whether ridge regression predicts the upright images better with the others' poses.

    The poses must help on the whole. Even then, a class goes without if they clearly harm it,
    as they do where a pose turns a 6 into a 9.
    upright, posed: [L, D], centred and of length about one. targets: [L, C].
    """
    alone = _left_out_errors(upright[None], targets, 3 * NOISE)
    paired = _left_out_errors(torch.stack([upright, posed]), targets, 3 * NOISE * REDUNDANCY)
    gains = alone.square() - paired.square()
    return (gains.sum() > 0) & (gains.sum(0) > -HARM_SD * gains.norm(dim=0))


def _left_out_errors(x: Tensor, targets: Tensor, noise: float) -> Tensor:
    """[L, C]: the error on each image's first pose, when none of its poses is trained on.

    x: [poses, L, D].
    """
    poses, count = x.shape[:2]
    rows = x.flatten(0, 1)
    covariance = (rows @ rows.T).cpu() + NOISE + noise * torch.eye(len(rows))
    precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    dual = (precision @ targets.cpu().repeat(poses, 1)).view(poses, count, -1).transpose(0, 1)
    blocks = precision.view(poses, count, poses, count).diagonal(dim1=1, dim2=3).permute(2, 0, 1)
    return torch.linalg.solve(blocks, dual)[:, 0]
