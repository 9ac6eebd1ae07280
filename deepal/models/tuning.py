"""`model.tune`: which of a pretrained trunk's weights train."""

from typing import Any

from torch import Tensor, nn

from deepal.config import checks
from deepal.errors import UserError
from deepal.models.classifier import LORA, Classifier
from deepal.models.inner_layers import blocks_of
from deepal.models.side_by_side import SideBySide
from deepal.runtime import extras

RANK = 8


def limit_tuning(model: nn.Module, method: str, example: Tensor) -> None:
    """Freeze, in place, what `method` leaves as it is. example: [1, …], one item."""
    checks.choice("model.tune", method, ("full", "lora", "last"))
    if method == "full":
        return
    if not (isinstance(model, Classifier) and model.pretrained):
        raise UserError(
            f"model.tune={method} keeps most of a pretrained trunk, and this one is random. "
            "Set model.pretrained=true, or model.tune=full."
        )
    if method == "lora":
        model.recipe = LORA
        add_lora(model.trunk, "model.tune=lora")
        return
    for trunk in model.trunk.parts if isinstance(model.trunk, SideBySide) else [model.trunk]:
        _freeze_all_but_last_third(trunk, model.prepare(example))


def _freeze_all_but_last_third(trunk: nn.Module, images: Tensor) -> None:
    if not (blocks := blocks_of(trunk, images)):
        raise UserError("model.tune=last needs a trunk that is made of blocks. Use full or lora.")
    first_tuned = next(blocks[2 * len(blocks) // 3].parameters())
    for weight in trunk.parameters():
        if weight is first_tuned:
            break
        weight.requires_grad_(False)


def add_lora(trunk: nn.Module, setting: str) -> Any:
    """Adapt its linear layers, or else its convolutions, in place (Hu et al., 2021)."""
    peft = extras.require("peft", "lora", setting)
    layers = dict(trunk.named_modules())
    names = [name for name, layer in layers.items() if type(layer) is nn.Linear] or [
        name for name, layer in layers.items() if type(layer) is nn.Conv2d and layer.groups == 1
    ]
    config = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=names)
    return peft.LoraModel(trunk, config, "default")


def untuned_weights(model: nn.Module) -> dict[str, Tensor]:
    """Those of a published trunk that stay as they were downloaded, and so are not saved."""
    if not (isinstance(model, Classifier) and model.pretrained):
        return {}
    return {name: x.detach() for name, x in model.named_parameters() if not x.requires_grad}
