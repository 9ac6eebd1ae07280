"""The CUDA back end: Triton kernels in `kernels`, and their tile shapes in `launch`."""

from deepal.kernels.cuda.launch import score, score_per_class

__all__ = ["score", "score_per_class"]
