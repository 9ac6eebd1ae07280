import numpy as np
import pytest
import torch
from torch.nn import functional

from deepal.data import ArraySource, Data
from deepal.models import Classifier, Recipe
from deepal.models.inner_layers import tap_inner_layers
from deepal.models.prepare import Prepare

timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")

IMAGES = torch.randint(256, (3, 3, 64, 64), generator=torch.manual_seed(0), dtype=torch.uint8)


class Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).pooler_output.flatten(1)


def classifier(trunk):
    prepare = Prepare.measure(Data(ArraySource(IMAGES), "ab").train)
    width = trunk.eval()(prepare(IMAGES)).shape[1]
    return Classifier(prepare, trunk, width, 2, 0.0, Recipe(), pretrained=True)


def test_a_transformers_features_follow_from_its_hidden_states():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    vit = transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=12, **sizes))
    model = classifier(Pooled(vit))
    layers = tap_inner_layers(model, IMAGES[:1])
    assert [*layers] == [
        "output",
        "layer 6 mean",
        "layer 8 centre",
        "layer 8 spread",
        "layer 10 max",
    ]

    plain = vit(model.prepare(IMAGES), output_hidden_states=True)
    grid = [functional.layer_norm(x[:, 1:], [16]).view(3, 8, 8, 16) for x in plain.hidden_states]
    expected = [
        plain.pooler_output,
        grid[6].mean((1, 2)),
        grid[8][:, 2:6, 2:6].mean((1, 2)),
        grid[8].std((1, 2), correction=0),
        grid[10].amax((1, 2)),
    ]
    torch.testing.assert_close(model.trunk(model.prepare(IMAGES)), torch.cat(expected, 1))


@pytest.mark.parametrize(
    ("name", "options", "block"),
    [
        ("resnet18", {}, "BasicBlock"),
        ("convnext_atto", {}, "ConvNeXtBlock"),
        ("mobilenetv3_small_050", {}, "InvertedResidual"),
        ("swin_tiny_patch4_window7_224", {"img_size": 64, "embed_dim": 24}, "SwinTransformerBlock"),
        ("vit_tiny_patch16_224", {"img_size": 64, "embed_dim": 12}, "Block"),
    ],
)
def test_the_blocks_of_timms_trunks_are_found(name, options, block):
    trunk = timm.create_model(name, num_classes=0, **options)
    model = classifier(trunk)
    output = trunk(model.prepare(IMAGES))
    layers, found = tap_inner_layers(model, IMAGES[:1]), model.trunk(model.prepare(IMAGES))
    kinds = {type(trunk.get_submodule(module)).__name__ for module, _ in model.trunk.taps}
    assert kinds == {block} or (name.startswith("mobile") and kinds == {"Sequential"})
    assert found.shape == (3, sum(layers.values())) and len(layers) == 5
    assert found[:, : output.shape[1]].equal(output)
    # Each patch is normalised across its channels, whichever axis those are on.
    means = found.split([*layers.values()], 1)[1].mean(1)
    np.testing.assert_allclose(means.detach(), 0, atol=1e-4)


def test_transformers_resnet_is_tapped_after_its_blocks():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[2] * 4)
    model = classifier(Pooled(transformers.ResNetModel(config)))
    tap_inner_layers(model, IMAGES[:1])
    tapped = (model.trunk.trunk.get_submodule(module) for module, _ in model.trunk.taps)
    assert {type(module).__name__ for module in tapped} == {"ResNetBottleNeckLayer"}


def test_a_trunk_without_blocks_stays_as_it_is():
    model = classifier(flat := torch.nn.Flatten())
    assert tap_inner_layers(model, IMAGES[:1]) is None and model.trunk is flat


def test_openvino_converts_a_tapped_trunk():
    from deepal.features import openvino

    if not openvino.is_installed():
        pytest.skip("needs OpenVINO")
    model = classifier(timm.create_model("test_resnet", num_classes=0))
    tap_inner_layers(model, IMAGES[:1])
    layers = torch.nn.Sequential(model.prepare, model.trunk)
    forward = openvino.compiled(layers, IMAGES[:1], torch.float32)
    torch.testing.assert_close(forward(IMAGES[1:2]), layers(IMAGES[1:2]), atol=1e-3, rtol=1e-3)


def test_names_from_a_deeper_trunk_give_way_to_the_usual_ones():
    usual, kept = (classifier(timm.create_model("test_resnet", num_classes=0)) for _ in range(2))
    found = tap_inner_layers(kept, IMAGES[:1], ["output", "layer 10 max"])
    assert found == tap_inner_layers(usual, IMAGES[:1])


def test_an_item_of_other_than_three_channels_has_a_heat_map():
    from deepal.deploy.explanation import heat_map
    from deepal.models.builtin import on_features

    items = IMAGES[:, :2]
    trunk = timm.create_model("test_resnet", num_classes=0, in_chans=2)
    prepare = Prepare.measure(ArraySource(items))
    model = Classifier(prepare, trunk, trunk.num_features, 2, 0.0, Recipe(), pretrained=True)
    widths = [*tap_inner_layers(model, items[:1]).values()]
    features = ArraySource(model.trunk(prepare(items)).detach())
    head = on_features(Data(features, "ab"), 0.0, widths).eval()
    assert heat_map(model, head, items[:1]).size == (64, 64)
