"""Runs on images, with a tiny encoder that reads text."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import deepal
from deepal.store import RunFolder


@pytest.fixture
def run(cli, oblong):
    return lambda *more: cli("run", "data=folder", f"data.path={oblong}", "loop.budget=20", *more)


def test_the_model_of_no_labels_leaves_its_text_tower_behind(run, cli, siglip, tmp_path):
    assert run(f"model.pretrained={siglip[0]}", "labeler=files", "out=run")[0] == 0
    config = RunFolder(tmp_path / "run").config
    assert (config.choices.model, config.zero_shot) == ("siglip2", True)
    assert cli("export", "run", "--out", "model")[0] == 0
    exported = torch.export.load(tmp_path / "model/model.pt2").state_dict.values()
    vision = sum(weight.numel() for weight in siglip[1].vision_model.parameters())
    head = sum(weight.numel() for weight in load_file(tmp_path / "run/model.safetensors").values())
    text = sum(weight.numel() for weight in siglip[1].text_model.parameters())
    assert sum(weight.numel() for weight in exported) < vision + head + text / 2


def test_embedded_arrays_bring_their_encoder(run, cli, siglip, oblong, tmp_path):
    words = "data=folder", f"data.path={oblong}", f"model.pretrained={siglip[0]}"
    assert cli("embed", *words, "out=features")[0] == 0
    assert cli("run", "data=arrays", "data.path=features", "loop.budget=20", "out=run")[0] == 0
    assert RunFolder(tmp_path / "run").config.zero_shot is True


def test_joined_features_are_those_of_each_encoder(siglip, vit, oblong, tmp_path):
    def features(model, **settings):
        settings = {f"model.{key}": str(value) for key, value in settings.items()}
        deepal.embed(model, oblong, out=tmp_path / model, settings=settings)
        return np.load(tmp_path / model / "x_test.npy")

    first, second = features("siglip2", pretrained=siglip[0]), features("hf", pretrained=vit)
    both = features("siglip2_dinov2", pretrained=siglip[0], second=vit)
    np.testing.assert_allclose(both[:, :64], first, atol=1e-2)
    # The second sees the first's framing, which interpolates otherwise.
    assert torch.cosine_similarity(*map(torch.tensor, (both[:, 64:], second))).min() > 0.99


@pytest.mark.slow
def test_a_joined_run_exports_what_it_predicts(run, cli, siglip, vit, oblong, tmp_path):
    joined = "model=siglip2_dinov2", f"model.pretrained={siglip[0]}", f"model.second={vit}"
    assert run(*joined, "out=run")[0] == cli("export", "run", "--out", "model")[0] == 0
    model = torch.export.load(tmp_path / "model/model.pt2").module()
    pixels = np.array([Image.open(file) for file in sorted(oblong.glob("test/*/*"))])
    assert model(torch.tensor(pixels).permute(0, 3, 1, 2)).argmax(1).tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize("out", [(), ("out=run",)])
def test_a_run_keeps_the_encoder_that_auto_gave_it(run, siglip, tmp_path, monkeypatch, out):
    words = f"model.pretrained={siglip[0]}", "zero_shot=false", *out
    with monkeypatch.context() as patch:
        patch.setattr("deepal.wiring.builder.usual_encoder", lambda model: "dinov2")
        assert run(*words)[0] == 0
    (file,) = tmp_path.glob("**/config.yaml")

    assert run(*words, "loop.budget=30")[0] == 0
    assert [*tmp_path.glob("**/config.yaml")] == [file]
    again = RunFolder(file.parent)
    assert again.config.choices.model == "dinov2" and len(again.log.labels) == 30
