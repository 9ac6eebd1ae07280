"""The unlabelled items as a strategy sees them."""

from deepal.pool.pool import Pool
from deepal.pool.remaining import Remaining

__all__ = ["Pool", "Remaining"]
