"""The model that the `model.*` settings name."""

import torch
from torch import nn

from deepal.config.run_config import OWN_MODEL_OPTIONS, ModelConfig
from deepal.data import Data
from deepal.models.classifier import Classifier
from deepal.models.weights import digest_in_any_order, digest_of
from deepal.runtime.seeds import derive, draw_seed, seeded


def build_model(model: ModelConfig, data: Data, size: int | None, seed: int) -> nn.Module:
    with seeded(draw_seed(derive(seed, 0, "model")), torch.device("cpu")):
        return _without_own_options(model).create(
            "model", nn.Module, data=data, size=size, num_classes=len(data.classes)
        )


def _without_own_options(model: ModelConfig) -> ModelConfig:
    if not (model.import_path or "").startswith("deepal.models."):
        return model
    return ModelConfig.checked(
        {k: v for k, v in model.plain().items() if k not in OWN_MODEL_OPTIONS}
    )


def pretrained_digest(model: nn.Module, settings: ModelConfig) -> str | None:
    """A digest of the starting weights, since a name or a path does not show their replacement."""
    if not (isinstance(model, Classifier) and model.pretrained):
        return None
    digest = digest_of if settings.is_built_in else digest_in_any_order
    return digest(model.trunk.state_dict().values())
