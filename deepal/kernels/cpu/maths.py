"""exp and log on vectors, as minimax polynomials that are good to float32's rounding."""

import math

from deepal.kernels.cpu.jit import helper
from deepal.kernels.cpu.simd import Value, as_exponent, fma, frexp

LN2 = math.log(2)
FLOOR = -64 * LN2  # The least argument of `exp`, for which it gives exactly 0.

# Adding this rounds a float32 to a whole n, and leaves n + 64 in its lowest bits.
ROUNDER = 1.5 * 2**23 + 64
# As an exponent field, n + 64 means 2ⁿ⁻⁶³, and 0 at n = −64. The polynomial makes up the 2⁶³.
# So results jump from 2⁻⁶³ to 0, clear of the denormal numbers that slow a CPU a hundredfold.
E5, E4, E3, E2, E1, E0 = (
    2.0**63 * c for c in (0.00132647271, 0.00967151265, 0.0555073374, 0.240222421, 0.693146978, 1)
)
L8, L7, L6, L5, L4, L3, L2 = (
    -0.100823773,
    0.161805009,
    -0.172432249,
    0.199068832,
    -0.249712285,
    0.333347149,
    -0.500003234,
)


@helper
def exp(x: Value) -> Value:
    """For FLOOR ≤ x ≤ 0, or NaN. exp(0) is exactly 1."""
    rounded = fma(x, 1 / LN2, ROUNDER)
    f = fma(x, 1 / LN2, ROUNDER - rounded)
    return fma(fma(fma(fma(fma(E5, f, E4), f, E3), f, E2), f, E1), f, E0) * as_exponent(rounded)


@helper
def log(x: Value) -> Value:
    """For x ≥ 0. log(1) is exactly 0, and log(0) is finite, so that 0·log(0) is 0."""
    m, n = frexp(x)
    f = m - 1
    tail = fma(fma(fma(fma(fma(fma(L8, f, L7), f, L6), f, L5), f, L4), f, L3), f, L2)
    return fma(n, LN2, fma(tail, f * f, f))


@helper
def kahan_add(total: Value, error: Value, term: Value) -> tuple[Value, Value]:
    """A step of Kahan's summation. Plain float32 drifts by 1e-4 over a thousand like terms."""
    term = term - error
    new_total = total + term
    return new_total, (new_total - total) - term
