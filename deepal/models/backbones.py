"""Published trunks from timm and the Hugging Face Hub, each with its own preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from deepal import extras
from deepal.data import Data
from deepal.errors import UserError, suggest
from deepal.models import weights
from deepal.models.builtin import Pretrained
from deepal.models.classifier import FINE_TUNE, Classifier, Recipe
from deepal.models.prepare import Prepare

PILLOW_BILINEAR = 2


def from_timm(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, name: str
) -> Classifier:
    """`pretrained` may be a file of weights for `name`, or a downloaded copy of its hub folder."""
    timm = extras.require("timm", "backbones", "model=timm")
    local = _local(pretrained)
    options: dict[str, Any] = {"pretrained": bool(pretrained), "num_classes": 0}
    if local and local.is_file():
        weights.read(local)  # Refuses anything but tensors.
        options["pretrained_cfg_overlay"] = {"file": str(local)}
    if not (timm.is_model(name.partition(".")[0]) or ":" in name or (local and local.is_dir())):
        raise UserError(f'"{name}" is not a timm model. {suggest(name, timm.list_models())}')
    with _fetching(f"timm/{name}"):
        trunk = timm.create_model(
            f"local-dir:{local}" if local and local.is_dir() else name, **options
        )
    stated = timm.data.resolve_model_data_config(trunk)
    if size and trunk.pretrained_cfg.get("fixed_input_size") and hasattr(trunk, "set_input_size"):
        trunk.set_input_size(img_size=(size, size))
    mode = "bilinear" if stated["interpolation"] == "bilinear" else "bicubic"
    side, crop = size or stated["input_size"][-1], stated["crop_pct"]
    prepare = Prepare.published(
        data.train, stated["mean"], stated["std"], side, crop=crop, mode=mode
    )
    return _classifier(prepare, trunk, data, dropout, pretrained)


def from_hub(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, name: str
) -> Classifier:
    """A vision model of `transformers`. `name`, or `pretrained`, may be a local folder."""
    transformers = extras.require("transformers", "backbones", f"The model {name}")
    transformers.logging.set_verbosity_error()  # It would list the classifier that we drop.
    transformers.logging.disable_progress_bar()
    source = str(_local(pretrained) or Path(name).expanduser())

    def load(kind: Any, **options: Any) -> Any:
        try:  # A copy on disk spares the wait for the network.
            return kind.from_pretrained(source, local_files_only=True, **options)
        except OSError:
            return kind.from_pretrained(source, **options)

    with _fetching(name):
        processor = load(transformers.AutoImageProcessor)
        if pretrained:
            model, found = load(
                transformers.AutoModel, output_loading_info=True, dtype=torch.float32
            )
            pools = not any("pooler" in key for key in found["missing_keys"])
        else:
            model, pools = transformers.AutoModel.from_config(load(transformers.AutoConfig)), True
    trunk = _Pooled(getattr(model, "vision_model", model), pools)
    return _classifier(_prepare_as(processor, data, size), trunk, data, dropout, pretrained)


class _Pooled(nn.Module):
    """One vector an image: the model's own pooling if that was trained, or else its class token."""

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


def _prepare_as(processor: Any, data: Data, size: int | None) -> Prepare:
    resized = side = processor.size.get("shortest_edge") or processor.size["height"]
    if getattr(processor, "do_center_crop", False):
        side = processor.crop_size["height"]
    crop = getattr(processor, "crop_pct", None) or min(1.0, side / resized)
    mean, std = (
        (processor.image_mean, processor.image_std)
        if processor.do_normalize
        else ([0] * 3, [1] * 3)
    )
    mode = "bilinear" if processor.resample == PILLOW_BILINEAR else "bicubic"
    return Prepare.published(data.train, mean, std, size or side, crop=crop, mode=mode)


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
    recipe = FINE_TUNE if pretrained else Recipe(lr=1e-3)
    return Classifier(prepare, trunk, width, len(data.classes), dropout, recipe, bool(pretrained))


def _local(pretrained: Pretrained) -> Path | None:
    if isinstance(pretrained, bool):
        return None
    if not (path := Path(str(pretrained)).expanduser()).exists():
        raise UserError(
            f"{path} does not exist. Set model.pretrained to true, or to local weights."
        )
    return path


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's clients share no error type.
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(
            f"The model {name} could not be loaded ({cause}).\n"
            f"Check its name. With no network, run `hf download {name} --local-dir DIR` on another "
            "machine, bring DIR here, and add model.pretrained=DIR."
        ) from error
