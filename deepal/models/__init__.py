"""Classifiers as a trunk and a head."""

from deepal.models.backbones import from_hub, from_timm
from deepal.models.builtin import cnn, linear, mlp, resnet18
from deepal.models.classifier import Classifier, Recipe
from deepal.models.network import Network
from deepal.models.side_by_side import joined

__all__ = [
    "Classifier",
    "Network",
    "Recipe",
    "cnn",
    "from_hub",
    "from_timm",
    "joined",
    "linear",
    "mlp",
    "resnet18",
]
