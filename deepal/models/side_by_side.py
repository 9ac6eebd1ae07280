"""Two published trunks as one, whose features are the first's and then the second's."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from deepal.data import Data
from deepal.errors import UserError
from deepal.models.backbones import from_hub
from deepal.models.builtin import Pretrained
from deepal.models.classifier import Classifier


def joined(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, name: str, second: str
) -> Classifier:
    """name, pretrained: the first model of `transformers`, whose framing both get.

    second: the other's name, or its folder.
    """
    first = from_hub(data, size, dropout, pretrained, name)
    try:
        other = from_hub(data, first.prepare.side, dropout, bool(pretrained), second)
    except UserError as error:
        raise UserError(str(error).replace("model.pretrained=", "model.second=")) from error
    if getattr(first.prepare, "bgr", False) or getattr(other.prepare, "bgr", False):
        raise UserError("A model that takes blue first cannot be joined. Choose another.")
    trunk, classes = SideBySide(first, other), len(data.classes)
    width, recipe = sum(trunk.widths), first.recipe
    model = Classifier(first.prepare, trunk, width, classes, dropout, recipe, first.pretrained)
    model.text_tower = first.text_tower and replace(first.text_tower, joined=True)
    return model


class SideBySide(nn.Module):
    """It takes images as `first` standardises them, and gives `second` its own statistics."""

    scale: Tensor
    shift: Tensor

    def __init__(self, first: Classifier, second: Classifier) -> None:
        super().__init__()
        self.parts = nn.ModuleList([first.trunk, second.trunk])
        self.widths = [first.head.in_features, second.head.in_features]
        ours, theirs = first.prepare, second.prepare
        self.register_buffer("scale", ours.std / theirs.std)
        self.register_buffer("shift", (ours.mean - theirs.mean) / theirs.std)

    def forward(self, images: Tensor) -> Tensor:
        first, second = self.parts
        return torch.cat([first(images), second(images * self.scale + self.shift)], 1)
