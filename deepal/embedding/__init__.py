"""A frozen trunk sees each item once. All else works on its cached features."""

from deepal.embedding.encoder import Encoder
from deepal.embedding.features import Features, Remembered

__all__ = ["Encoder", "Features", "Remembered"]
