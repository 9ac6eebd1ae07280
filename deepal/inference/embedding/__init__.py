"""A frozen trunk sees each item once. All else works on its cached features."""

from deepal.inference.embedding.encoder import Encoder
from deepal.inference.embedding.features import Features, RecentFeatures

__all__ = ["Encoder", "Features", "RecentFeatures"]
