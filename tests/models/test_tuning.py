import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import deepal
from deepal.data import load_folder
from tests.probabilities import assert_same_or_more_even

transformers = pytest.importorskip("transformers")


@pytest.fixture
def deep_vit(vit):
    config = transformers.AutoConfig.from_pretrained(vit, num_hidden_layers=3)
    transformers.ViTForImageClassification(config).save_pretrained(vit)
    return vit


@pytest.mark.parametrize("method", ["last", "lora"])
def test_only_what_trains_is_saved_and_the_model_comes_back(
    method, deep_vit, photos, tmp_path, device, caplog
):
    pytest.importorskip("peft")
    settings = {"model.pretrained": deep_vit, "model.frozen": False, "model.tune": method}
    settings |= {"train.steps": 4, "data.augment": "turn"}
    options = {"initial": 8, "batch": 8, "out": tmp_path / "run", "settings": settings}
    deepal.run("hf", photos, budget=8, device=device, **options)
    result = deepal.run("hf", photos, budget=16, device=device, **options)
    assert "Training it again" not in caplog.text

    saved = [name for name in load_file(tmp_path / "run/model.safetensors") if "trunk" in name]
    if method == "lora":
        assert saved and all("lora_" in name for name in saved)
    else:
        assert any(".2." in name for name in saved)
        assert not any(part in name for name in saved for part in (".0.", ".1.", "embeddings"))
    items = result.model.prepare.decoded(load_folder(photos).test).sample(10).to(device)
    rows = deepal.predict(tmp_path / "run", photos / "test", probabilities=True)
    expected = result.model(items).softmax(1).detach().cpu()
    assert_same_or_more_even(found := [row[3:] for row in rows], expected, 1e-3)
    program = torch.export.load(deepal.export(tmp_path / "run", out=tmp_path / "model")).module()
    np.testing.assert_allclose(program(items.cpu()).detach(), found, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["model=dinov2", "model.tune=lora"], "Add model.frozen=false"),
        (["model=resnet18", "model.tune=last"], "Set model.pretrained=true"),
        (["model=resnet18", "model.tune=lsat"], 'Did you mean "last"'),
        (["model=linear", "model.layers=all"], "Choose from: auto, inner, last"),
    ],
)
def test_a_mistake_names_its_cure(words, cure, cli):
    status, _, said = cli("run", *words)
    assert status == 2 and cure in said


def test_each_of_two_joined_trunks_tunes_its_last_blocks(deep_vit, photos):
    from deepal.models import joined
    from deepal.models.tuning import limit_tuning

    data = load_folder(photos)
    model = joined(data, None, 0.0, deep_vit, "unused", str(deep_vit))
    limit_tuning(model, "last", model.prepare.decoded(data.train).sample(1))
    for part in model.trunk.parts:
        tuned = [name for name, weight in part.named_parameters() if weight.requires_grad]
        assert any(".2." in name for name in tuned)
        assert not any(piece in name for name in tuned for piece in (".0.", ".1.", "embeddings"))


def plain_plugin(num_classes, dropout, pretrained):
    return torch.nn.Linear(6, num_classes)


def layered_plugin(num_classes, dropout, pretrained, layers):
    assert layers == 3
    return torch.nn.Linear(6, num_classes)


@pytest.mark.parametrize("own", [[], ["model.layers=3"]])
@pytest.mark.parametrize("choice", ["auto", "linear"])
def test_a_plugin_in_a_presets_place_gets_only_its_own_layers(choice, own, cli, blobs_file):
    target = f"++model._target_=tests.models.test_tuning.{'layered' if own else 'plain'}_plugin"
    words = f"model={choice}", target, *own, "labeler=files"
    status, _, said = cli("run", "data=arrays", f"data.path={blobs_file}", *words)
    assert status == 0, said
