"""Labels that are enough for an excess error of at most epsilon, with probability 1 − delta."""

from math import ceil, log, log2

from deepal.config import checks
from deepal.errors import UserError
from deepal.theory.inputs import fraction


def pac_bound(
    epsilon: float,
    delta: float = 0.05,
    *,
    hypotheses: int | None = None,
    vc_dimension: int | None = None,
    agnostic: bool = False,
) -> int:
    """For passive learning by the fewest mistakes, in a class of this size or this VC dimension.

    agnostic: no hypothesis need be perfect.
    epsilon, delta: the error to reach, and the chance of missing it.
    hypotheses, vc_dimension: the size of the class, by one measure or the other.

    >>> pac_bound(0.01, hypotheses=1000), pac_bound(0.01, hypotheses=1000, agnostic=True)
    (991, 211933)
    """
    fraction("epsilon", epsilon)
    fraction("delta", delta)
    checks.flag("agnostic", agnostic)
    if hypotheses is not None and vc_dimension is None:
        checks.whole("hypotheses", hypotheses)
        if agnostic:  # By Hoeffding's inequality, every error is then known to epsilon / 2.
            return ceil(2 * (log(2 * hypotheses) - log(delta)) / epsilon**2)
        return ceil((log(hypotheses) - log(delta)) / epsilon)
    if vc_dimension is not None and hypotheses is None:
        checks.whole("vc_dimension", vc_dimension)
        if agnostic:  # Enough for 4 (2en / d)^d exp(−ε²n / 32) ≤ δ, the VC inequality at ε / 2.
            return ceil(64 * (2 * vc_dimension * log(12 / epsilon) + log(4 / delta)) / epsilon**2)
        # Blumer, Ehrenfeucht, Haussler and Warmuth (1989).
        return ceil(max(4 * log2(2 / delta), 8 * vc_dimension * log2(13 / epsilon)) / epsilon)
    raise UserError("The class needs one measure of size. Pass `hypotheses` or `vc_dimension`.")


def active_bound(
    epsilon: float,
    delta: float = 0.05,
    *,
    hypotheses: int,
    theta: float,
    noise: float | None = None,
) -> int:
    """For `cal`; or for `a_squared`, given the best hypothesis's error as `noise`.

    theta: the disagreement coefficient over all radii, so at its own `epsilon=0`. Both bounds count
    the labels that halve the region of disagreement, whose mass is m below, and then the halvings.

    epsilon, delta, hypotheses: as for `pac_bound`.

    >>> active_bound(0.01, hypotheses=1000, theta=2)
    336
    """
    fraction("epsilon", epsilon)
    fraction("delta", delta)
    checks.whole("hypotheses", hypotheses)
    checks.number("theta", theta)
    checks.number("noise", noise, most=1, optional=True)
    theta, halvings = max(theta, 1), _halvings(epsilon)
    if noise is None:
        # These labels rule out all rows farther than m / 2θ from the target.
        return halvings * ceil(2 * theta * (log(hypotheses * halvings) - log(delta)))
    # At this slack a round halves the region while m ≥ 8θ·noise, and ends the run after that.
    slack = 1 / (16 * theta * max(1, noise / epsilon))
    enough = hoeffding_exponent(epsilon, delta, hypotheses) / (2 * slack**2)
    # Doubling overshoots by less than 2, and the rounds that fail sum to two of the largest.
    return ceil(2 * enough * (halvings + 2))


def hoeffding_exponent(epsilon: float, delta: float, hypotheses: int) -> float:
    """With this as L, a round of n labels gives A² every error to within √(L / 2n)."""
    rounds = _halvings(epsilon) + 64  # A round halves the region or doubles the sample.
    return log(2 * hypotheses * rounds) - log(delta)


def _halvings(epsilon: float) -> int:
    return ceil(-log2(epsilon))
