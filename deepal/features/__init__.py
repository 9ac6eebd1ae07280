"""A frozen trunk sees each item once. All else works on its cached features."""

from deepal.features.encoder import Encoder
from deepal.features.features import Features, RecentFeatures

__all__ = ["Encoder", "Features", "RecentFeatures"]
