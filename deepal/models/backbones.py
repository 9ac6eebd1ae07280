"""Published trunks from timm and the Hugging Face Hub, each with its own preprocessing."""

from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from deepal.data import Data
from deepal.errors import UserError, suggest
from deepal.models import hub, preprocessing, weights
from deepal.models.builtin import Pretrained
from deepal.models.classifier import FINE_TUNE, FINE_TUNE_TRANSFORMER, Classifier, Recipe
from deepal.models.prepare import Prepare
from deepal.models.text import TextTower, copy_in
from deepal.runtime import extras

# Models with a text tower, which is most of their weights, and is left on disk.
TWO_TOWERS = ("siglip", "clip")


def from_timm(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, name: str
) -> Classifier:
    """`pretrained` may be a file of weights for `name`, or a downloaded copy of its hub folder."""
    timm = extras.require("timm", "backbones", "model=timm")
    local = _local_path(pretrained)
    is_folder = local is not None and local.is_dir()
    options: dict[str, Any] = {"pretrained": bool(pretrained), "num_classes": 0}
    if local and local.is_file():
        weights.read(local)  # Refuses anything but tensors.
        options["pretrained_cfg_overlay"] = {"file": str(local)}
    if not (timm.is_model(name.partition(".")[0]) or ":" in name or is_folder):
        raise UserError(f'"{name}" is not a timm model. {suggest(name, timm.list_models())}')
    with hub.fetching(f"timm/{name}"):
        trunk = timm.create_model(f"local-dir:{local}" if is_folder else name, **options)
    stated = timm.data.resolve_model_data_config(trunk)
    if size and trunk.pretrained_cfg.get("fixed_input_size") and hasattr(trunk, "set_input_size"):
        trunk.set_input_size(img_size=(size, size))
    prepare = preprocessing.of_timm(stated, data.train, size)
    return _classifier(prepare, trunk, data, dropout, pretrained)


def from_hub(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, name: str
) -> Classifier:
    """A vision model of `transformers`. `name`, or `pretrained`, may be a local folder."""
    transformers = hub.library(name)
    source = str(_local_path(pretrained) or name)
    with hub.fetching(name):
        folder = hub.download(source, hub.FOR_IMAGES, weights=bool(pretrained))
        processor = hub.load(transformers.AutoImageProcessor, folder)
        full_config = hub.load(transformers.AutoConfig, folder)
        config = full_config.vision_config if full_config.model_type in TWO_TOWERS else full_config
        config._attn_implementation = None  # A checkpoint could name a kernel on the hub here.
        if pretrained:
            options = {"config": config, "output_loading_info": True, "dtype": torch.float32}
            options["use_kernels"] = False  # Or training on CUDA would fetch code from the hub.
            model, loading = hub.load(transformers.AutoModel, folder, **options)
            missing = set(loading["missing_keys"])
        else:
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            missing = set()
    if config.model_type == "vit_mae":
        model.embeddings.random_masking = _unmasked
    pools = not any("pooler" in key for key in missing)
    trunk = _Pooled(getattr(model, "vision_model", model), pools)
    prepare = preprocessing.of_processor(processor, name, data.train, size)
    classifier = _classifier(prepare, trunk, data, dropout, pretrained)
    if missing:
        absent = [weight for key, weight in model.named_parameters() if key in missing]
        _zero_missing(absent, classifier, data, name)
    if pretrained and full_config.model_type == "siglip":
        classifier.text_tower = TextTower(str(copy_in(source) or source), name)
    return classifier


class _Pooled(nn.Module):
    """One vector for each image: the model's own pooling if trained, or else its class token."""

    def __init__(self, model: nn.Module, pools: bool) -> None:
        super().__init__()
        self.model, self.pools = model, pools
        resizable = "interpolate_pos_encoding" in signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.options)
        if self.pools and output.get("pooler_output") is not None:
            return output["pooler_output"].flatten(1)
        hidden = output["last_hidden_state"]
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean(dim=(2, 3))


def _unmasked(patches: Tensor, noise: Tensor | None = None) -> tuple[Tensor, None, None]:
    """ViT-MAE would hide a random three quarters of each image, even in eval mode."""
    return patches, None, None


@torch.no_grad()
def _zero_missing(absent: list[nn.Parameter], model: Classifier, data: Data, name: str) -> None:
    """Zero the weights that a checkpoint lacks, so that no digest depends on random ones.

    Filling them with NaN first shows whether the features depend on them.
    """
    for weight in absent:
        weight.fill_(torch.nan)
    if model.trunk(model.prepare(data.train.sample(1).cpu())).isnan().any():
        raise UserError(
            f"The checkpoint of {name} lacks weights that its features depend on, so they would "
            "be random. Choose another model, or a complete copy of this one."
        )
    for weight in absent:
        weight.zero_()


def _classifier(
    prepare: Prepare, trunk: nn.Module, data: Data, dropout: float, pretrained: Pretrained
) -> Classifier:
    try:
        with torch.no_grad():
            width = trunk.eval()(prepare(data.train.sample(1).cpu())).shape[1]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"The model fails on images of {prepare.side} px: {error}\nLeave data.size out."
        ) from error
    is_convolutional = any(isinstance(layer, nn.BatchNorm2d) for layer in trunk.modules())
    tuning = FINE_TUNE if is_convolutional else FINE_TUNE_TRANSFORMER
    recipe = tuning if pretrained else Recipe(lr=1e-3)
    return Classifier(prepare, trunk, width, len(data.classes), dropout, recipe, bool(pretrained))


def _local_path(pretrained: Pretrained) -> Path | None:
    if isinstance(pretrained, bool):
        return None
    if not (path := Path(str(pretrained)).expanduser()).exists():
        raise UserError(
            f"{path} does not exist. Set model.pretrained to true, or to local weights."
        )
    return path
