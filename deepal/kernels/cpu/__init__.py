"""The CPU back end: Numba kernels on explicit vectors.

`logits` and `head` each fill `tiles` and hand them to a `tally`. `per_class` is for several labels.
"""

from deepal.kernels.cpu.logits import score

__all__ = ["score"]
