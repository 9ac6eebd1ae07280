"""Where labels come from."""

from deepal.labelers.base import Labeler
from deepal.labelers.simulated import Simulated

__all__ = ["Labeler", "Simulated"]
