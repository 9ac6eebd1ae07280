import pytest
import torch
import torchvision
from safetensors.torch import load_file

import deepal
from deepal import UserError


def run(photos, out, model, pretrained, **settings):
    settings = {"model.pretrained": pretrained, "train.steps": 2, "train.lr": 0} | settings
    return deepal.run(model, photos, budget=4, out=out, settings=settings, verbose=False).model


def test_resnet_starts_each_round_from_a_torchvision_file(photos, tmp_path):
    published = torchvision.models.resnet18().state_dict()
    torch.save(published, tmp_path / "resnet.pt")
    model = run(photos, tmp_path / "a", "resnet18", tmp_path / "resnet.pt", **{"data.size": 32})
    assert torch.equal(model.trunk.conv1.weight, published["conv1.weight"])


def test_a_model_starts_from_an_earlier_run_of_the_same_kind(photos, tmp_path):
    run(photos, tmp_path / "a", "cnn", False, seed=5)
    earlier = tmp_path / "a" / "model.safetensors"
    model = run(photos, tmp_path / "b", "cnn", earlier)
    assert torch.equal(model.trunk[0].weight, load_file(earlier)["trunk.0.weight"])
    with pytest.raises(UserError, match="do not fit"):
        run(photos, tmp_path / "c", "mlp", earlier)


def test_a_pickled_object_is_not_loaded(photos, tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    with pytest.raises(UserError, match="cannot be read as weights"):
        run(photos, tmp_path / "a", "cnn", tmp_path / "module.pt")
