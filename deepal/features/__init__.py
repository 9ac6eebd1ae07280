"""A frozen trunk sees each item once. All else works on its cached features."""

from deepal.features.encoder import Encoder
from deepal.features.features import Features

__all__ = ["Encoder", "Features"]
