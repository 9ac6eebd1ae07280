"""The CPU back end: Numba kernels on explicit vectors.

`logits` and `head` hold the two kernels. Each fills `tiles` and hands them to a `tally`.
"""

from deepal.kernels.cpu.logits import score

__all__ = ["score"]
