import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from deepal import UserError
from deepal.data import load_folder
from deepal.features import Encoder, backends, onednn, quantized
from deepal.models import cnn, from_hub

transformers = pytest.importorskip("transformers")
on_x86 = pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN on x86")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def tune_small_models(monkeypatch):
    monkeypatch.setattr(backends, "LEAST_WEIGHTS", 0)
    monkeypatch.setattr(onednn, "LEAST_WEIGHTS", 0)


def encoder_of(folder, photos, precision, device=CPU):
    data = load_folder(photos)
    model = from_hub(data, None, 0.1, folder, "unused")
    source = model.prepare.decoded(data.train)
    return Encoder(model, source, device, precision), source


@pytest.mark.parametrize(
    ("precision", "least"), [("32", 0.99999), ("bf16-mixed", 0.999), ("int8", 0.99), ("auto", 0.99)]
)
@torch.no_grad()
def test_each_precision_gives_the_models_own_features(siglip, oblong, precision, least, device):
    encoder, source = encoder_of(siglip[0], oblong, precision, device)
    pixels = source.sample(60) / 127.5 - 1
    expected = siglip[1].vision_model(pixel_values=pixels).pooler_output
    found = encoder.embed_images(source, np.arange(60)).float()
    assert cosine_similarity(found, expected).min() > least
    torch.testing.assert_close(found.norm(dim=1), expected.norm(dim=1), rtol=0.02, atol=0)
    assert not any("text" in name for name in encoder.layers.state_dict())


@on_x86
def test_an_images_features_do_not_depend_on_the_others(siglip, oblong):
    encoder, source = encoder_of(siglip[0], oblong, "int8")
    threads = torch.get_num_threads()
    together = encoder.embed_images(source, np.arange(9))
    assert encoder.backend.name == "oneDNN int8" and torch.get_num_threads() == threads
    assert torch.equal(encoder.embed_images(source, np.array([7, 2])), together[[7, 2]])


@on_x86
def test_a_precision_that_spoils_the_features_is_passed_over(siglip, oblong, monkeypatch):
    assert encoder_of(siglip[0], oblong, "auto")[0].precision == "int8"
    monkeypatch.setattr(quantized.Int8Block, "_image", lambda self, x: -x)
    finer = "bf16-mixed" if onednn.has_bfloat16() else "32"
    assert encoder_of(siglip[0], oblong, "auto")[0].precision == finer


@on_x86
@pytest.mark.parametrize("precision", ["auto", "int8", "bf16-mixed", "32"])
@pytest.mark.parametrize("fault", ["raises", "garbles"])
@torch.no_grad()
def test_faulty_private_operators_give_way_to_plain_torch(
    siglip, oblong, monkeypatch, precision, fault
):
    def broken(self, x):
        if fault == "raises":
            raise RuntimeError("no such operator")
        return 100 * torch.randn(*x.shape[:-1], self.out_features)

    monkeypatch.setattr(onednn.PackedLinear, "forward", broken)
    encoder, source = encoder_of(siglip[0], oblong, precision)
    found = encoder.embed_images(source, np.arange(4))
    assert encoder.backend.name == "torch float32"
    expected = encoder.layers(source.fetch(np.arange(4)))
    torch.testing.assert_close(found.float(), expected, rtol=2e-3, atol=2e-3)


@torch.no_grad()
def test_text_is_embedded_in_lower_case_and_padded(siglip, vit, oblong):
    tokens = torch.tensor([[2, 3, 4] + [0] * 61])
    expected = siglip[1].text_model(tokens).pooler_output
    found = encoder_of(siglip[0], oblong, "32")[0].embed_text(["A Red thing"])
    torch.testing.assert_close(found, expected)
    with pytest.raises(UserError, match="cannot read text"):
        encoder_of(vit, oblong, "32")[0].embed_text(["red"])


@pytest.mark.parametrize("installed", [True, False])
@torch.no_grad()
def test_a_convolutional_trunk_runs_on_openvino_where_that_is_installed(
    photos, installed, monkeypatch
):
    if installed and not backends.openvino.is_installed():
        pytest.skip("needs the openvino extra")
    monkeypatch.setattr(backends.openvino, "is_installed", lambda: installed)
    monkeypatch.setattr(onednn, "LEAST_WEIGHTS", 1 << 30)
    data = load_folder(photos)
    model = cnn(data, None, 0.1, False, width=8)
    model.pretrained = True
    encoder = Encoder(model, data.train, CPU, "32")
    found = encoder.embed_images(data.train, np.arange(40)).float()
    assert encoder.backend.name == ("OpenVINO float32" if installed else "torch float32")
    torch.testing.assert_close(found, encoder.layers(data.train.sample(40)), rtol=2e-3, atol=1e-4)


@pytest.mark.skipif(not backends.openvino.is_installed(), reason="needs the openvino extra")
def test_openvinos_telemetry_is_never_loaded(tmp_path):
    script = """if True:
        import sys, torch
        from deepal.features import openvino
        layers = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(2, 2))
        assert openvino.compiled(layers, torch.ones(1, 2), torch.float32)(torch.ones(1, 2)).shape
        print([name for name, m in sys.modules.items() if m and "openvino_telemetry" in name])
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "[]"
