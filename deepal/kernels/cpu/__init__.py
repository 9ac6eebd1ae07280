"""The CPU back end: Numba kernels on explicit vectors.

`logits` scores stored logits, and `head` computes them from features first. Both accumulate their
scores in a `tally`. `int8` holds the kernels of a quantized transformer block.
"""

from deepal.kernels.cpu.logits import score, score_per_class

__all__ = ["score", "score_per_class"]
