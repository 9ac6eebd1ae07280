"""The int8 stand-ins, against the layers that they replace."""

import pytest
import torch
from torch import nn

from deepal.features import onednn, quantized

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN on x86")
DTYPES = [torch.float32] + [torch.bfloat16] * onednn.has_bfloat16()


@pytest.fixture(autouse=True)
def small_layers_without_gradients(monkeypatch):
    monkeypatch.setattr(onednn, "LEAST_WEIGHTS", 0)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def published(kind, **options):
    if kind == "timm":
        timm = pytest.importorskip("timm")
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 2}
        model = timm.models.VisionTransformer(num_classes=0, **sizes | options)
    else:
        sizes = {"hidden_size": 48, "intermediate_size": 96, "num_attention_heads": 2}
        sizes |= {"num_hidden_layers": 2, "image_size": 32, "patch_size": 8}
        model = transformers.AutoModel.from_config(getattr(transformers, kind)(**sizes | options))
    for weight in model.parameters():  # Every gain and bias must matter.
        weight.normal_(std=1 if weight.ndim == 1 else 0.1)
    return model.eval()


def features(model, images):
    """Every token's, and the pooled."""
    if hasattr(model, "forward_features"):
        return model.forward_features(images), model(images)
    return model(images)[:2]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("kind", "options", "fused"),
    [
        ("SiglipVisionConfig", {}, True),
        ("Dinov2Config", {}, True),
        ("Dinov2WithRegistersConfig", {}, True),
        ("ViTConfig", {"qkv_bias": False}, True),
        ("timm", {}, True),
        ("timm", {"init_values": 0.1}, True),
        ("timm", {"qk_norm": True}, False),
        ("Dinov2Config", {"use_swiglu_ffn": True}, False),
        ("ViTConfig", {"hidden_act": "relu"}, False),
        ("ViTConfig", {"num_attention_heads": 6}, False),
    ],
)
def test_a_trunk_keeps_its_features(kind, options, fused, dtype):
    model, images = published(kind, **options), torch.randn(6, 3, 32, 32)
    fast = quantized.quantized(model, dtype)
    assert sum(isinstance(x, quantized.Int8Block) for x in fast.modules()) == 2 * fused
    for found, expected in zip(features(fast, images), features(model, images), strict=True):
        assert (found - expected).norm() < 0.04 * expected.norm()


@pytest.mark.parametrize("vnni", {False, onednn.has_vnni()})
def test_a_linear_layer_is_close_at_any_scale_and_with_an_outlier_channel(vnni, monkeypatch):
    monkeypatch.setattr(quantized, "has_vnni", lambda: vnni)
    layer = nn.Linear(80, 48)
    x = torch.randn(5, 80) * 10.0 ** torch.arange(-2, 3)[:, None]
    x[:, 7] *= 20
    fast = quantized.Int8Linear(layer)
    errors = (fast(x) - layer(x)).norm(dim=1) / (layer(x) - layer.bias).norm(dim=1)
    assert errors.max() < 0.02
    torch.testing.assert_close(fast(torch.zeros(1, 80))[0], layer.bias)
    for wrong in (torch.nan, -torch.nan, torch.inf):
        x[0, 3] = wrong
        assert fast(x).isfinite().all(1).tolist() == [False] + [True] * 4
