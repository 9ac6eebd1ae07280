"""Around a product of bytes: rounding each token to 8 bits, and scaling the result back."""

import numpy as np

from deepal.kernels.cpu.jit import kernel

STEPS = np.float32(254)  # One is to spare, as the zero is rounded up to a whole step.
LEAST_RANGE = np.float32(1e-12)
HALF = np.float32(0.5)
MINUS_ZERO = np.uint32(1 << 31)


@kernel
def round_tokens(x: np.ndarray, u: np.ndarray, steps: np.ndarray, zeros: np.ndarray) -> None:
    """Fill u [T, D] (uint8), steps [T] and zeros [T], so that x ≈ step · (u − zero)."""
    signed, unsigned = x.view(np.int32), x.view(np.uint32)
    for t in range(len(x)):
        # As integers, floats are ordered by their size. That loop vectorises, and keeps NaN.
        high, low = np.int32(0), MINUS_ZERO
        for d in range(x.shape[1]):
            high, low = max(high, signed[t, d]), max(low, unsigned[t, d])
        least = np.uint32(low).view(np.float32)
        steps[t] = (np.int32(high).view(np.float32) - least + LEAST_RANGE) / STEPS
        zeros[t] = np.ceil(-least / steps[t])
        inverse, offset = np.float32(1) / steps[t], zeros[t] + HALF
        for d in range(x.shape[1]):
            u[t, d] = np.int32(x[t, d] * inverse + offset)


@kernel
def scale_back(
    y: np.ndarray, steps: np.ndarray, zeros: np.ndarray, sums: np.ndarray, bias: np.ndarray
) -> None:
    """y [T, C] becomes step · (y − zero · sums) + bias."""
    for t in range(len(y)):
        step, zero = steps[t], zeros[t]
        for c in range(y.shape[1]):
            y[t, c] = step * (y[t, c] - zero * sums[c]) + bias[c]
