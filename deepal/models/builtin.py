"""The models that need nothing but torch. Each takes its shape from the data."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from deepal.config import checks
from deepal.data import Data
from deepal.errors import UserError
from deepal.models import preprocessing, weights
from deepal.models.classifier import FINE_TUNE, Classifier, Recipe, ZeroInitLinear
from deepal.models.layer_mix import LayerMix
from deepal.models.prepare import LARGEST_SIDE, Prepare

SMALL_IMAGE = 64

# A file of weights, true for published ones, or false for random ones.
Pretrained = bool | str | Path


def linear(data: Data, size: int | None, dropout: float, pretrained: Pretrained) -> Classifier:
    prepare, shape = _prepare(data, size)
    model = _with_linear_head(prepare, nn.Flatten(), shape.numel(), len(data.classes), dropout)
    return weights.start_from(pretrained, model)


def on_features(data: Data, dropout: float, widths: Sequence[int] | None) -> Classifier:
    """A linear model. widths: of the layers that the features are made of, if they are several."""
    if widths is None:
        return linear(data, None, dropout, False)
    prepare, mix = Prepare.measure(data.train, widths=widths), LayerMix(widths)
    return _with_linear_head(prepare, mix, mix.width, len(data.classes), dropout)


def mlp(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, width: int
) -> Classifier:
    checks.whole("model.width", width)
    prepare, shape = _prepare(data, size)
    trunk = nn.Sequential(nn.Flatten(), nn.Linear(shape.numel(), width), nn.ReLU(inplace=True))
    recipe = Recipe(most_steps=5000, augment=False)
    model = Classifier(prepare, trunk, width, len(data.classes), dropout, recipe)
    return weights.start_from(pretrained, model)


def cnn(
    data: Data, size: int | None, dropout: float, pretrained: Pretrained, width: int | None
) -> Classifier:
    """Convolution stages that halve the image down to a few pixels, and one hidden layer."""
    checks.whole("model.width", width, optional=True)
    prepare, shape = _prepare(data, size, images_for="cnn")
    channels, rows, columns = shape
    width = width or (16 if channels == 1 else 32)
    layers: list[nn.Module] = []
    stages = max(2, (max(rows, columns) // 3).bit_length() - 1)
    for stage in range(stages):
        filters = width * 2 ** min(stage, 3)
        layers.append(nn.Conv2d(channels, filters, 3, padding=1, bias=False))
        if min(rows, columns) > 4:
            # Pooling first leaves a quarter of the work to the two layers after it.
            layers.append(nn.MaxPool2d(2))
            rows, columns = rows // 2, columns // 2
        layers += [nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
    hidden = 8 * width
    layers += [nn.Flatten(), nn.Linear(channels * rows * columns, hidden), nn.ReLU(inplace=True)]
    trunk = nn.Sequential(*layers)
    model = Classifier(prepare, trunk, hidden, len(data.classes), dropout, Recipe())
    return _channels_last(weights.start_from(pretrained, model))


def resnet18(data: Data, size: int | None, dropout: float, pretrained: Pretrained) -> Classifier:
    """He et al., 2016. From scratch on small images, the first convolution is 3×3 and unstrided."""
    from torchvision import models

    trunk = models.resnet18()
    width, trunk.fc = trunk.fc.in_features, nn.Identity()
    if weights.is_torchvision(pretrained):
        weights.load_torchvision(pretrained, trunk, models.ResNet18_Weights.DEFAULT)
        stated = models.ResNet18_Weights.DEFAULT.transforms()
        prepare = preprocessing.of_torchvision(stated, data.train, size)
        model = Classifier(prepare, trunk, width, len(data.classes), dropout, FINE_TUNE, True)
        return _channels_last(model)
    prepare, shape = _prepare(data, size, images_for="resnet18")
    kernel, stride = (3, 1) if max(shape[1:]) <= SMALL_IMAGE else (7, 2)
    trunk.conv1 = nn.Conv2d(shape[0], 64, kernel, stride, padding=kernel // 2, bias=False)
    recipe = Recipe(lr=1e-3, batch=32, epochs=12, least_steps=100, most_steps=50_000)
    model = Classifier(prepare, trunk, width, len(data.classes), dropout, recipe)
    return _channels_last(weights.start_from(pretrained, model))


def _with_linear_head(
    prepare: Prepare, trunk: nn.Module, width: int, classes: int, dropout: float
) -> Classifier:
    recipe = Recipe(lr=0.1 / width**0.5, least_steps=100, most_steps=2000, augment=False)
    model = Classifier(prepare, trunk, width, classes, dropout, recipe)
    model.head = ZeroInitLinear(width, classes)
    return model


def _prepare(data: Data, size: int | None, images_for: str = "") -> tuple[Prepare, torch.Size]:
    """The first layer, and the shape of one item after it."""
    source = data.train.fit(size or LARGEST_SIDE)
    if images_for and len(source.shape) != 3:
        raise UserError(
            f"model={images_for} needs images, but the items are feature vectors. "
            "Use model=linear or model=mlp."
        )
    prepare = Prepare.measure(source, size)
    return prepare, prepare(source.sample(1).cpu()).shape[1:]


def _channels_last(model: Classifier) -> Classifier:
    """Convolutions run faster this way on tensor cores, and on CPUs too."""
    model.trunk.to(memory_format=torch.channels_last)
    return model
