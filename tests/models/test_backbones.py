import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import deepal
from deepal import UserError
from deepal.data import from_arrays, load_folder
from deepal.models import from_hub, from_timm
from deepal.store.checkpoints import load_weights, save_weights

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")


@pytest.fixture
def tiny_vit(tmp_path):
    """A local copy of a classification checkpoint, as `hf download` would leave one."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "vit")
    return tmp_path / "vit", model, processor


@pytest.fixture
def picture():
    """A smooth picture, and data that holds it."""
    coarse = np.random.default_rng(0).integers(256, size=(5, 5, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((320, 320), Image.Resampling.BILINEAR)
    return image, from_arrays({"x_train": np.array(image)[None]}, classes=["a", "b"])


@torch.no_grad()
def test_a_hub_model_gets_its_own_preprocessing_and_its_class_token(tiny_vit, picture):
    (folder, published, processor), (image, data) = tiny_vit, picture
    model = from_hub(data, None, 0.1, pretrained=folder, name="unused").eval()
    pixels = processor(image, return_tensors="pt")["pixel_values"]
    assert (model.prepare(data.train.sample(1)) - pixels).abs().mean() < 0.02
    torch.testing.assert_close(model.trunk(pixels), published.vit(pixels).last_hidden_state[:, 0])


@torch.no_grad()
def test_a_timm_model_loads_from_a_file_with_its_own_preprocessing(tmp_path, picture):
    (image, data), published = picture, timm.create_model("test_resnet").eval()
    torch.save(published.state_dict(), tmp_path / "weights.pt")
    model = from_timm(data, None, 0.1, tmp_path / "weights.pt", name="test_resnet").eval()
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(published))(image)[
        None
    ]
    assert (model.prepare(data.train.sample(1)) - pixels).abs().mean() < 0.02
    expected = published.forward_head(published.forward_features(pixels), pre_logits=True)
    torch.testing.assert_close(model.trunk(pixels), expected)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_is_frozen_or_fine_tuned(tiny_vit, photos, tmp_path, frozen, device):
    folder, published, _ = tiny_vit
    settings = {
        "model.pretrained": folder,
        "model.frozen": frozen,
        "train.steps": 30,
        "train.lr": None if frozen else 3e-3,
    }
    options = {"budget": 10, "initial": 6, "device": device, "verbose": False}
    result = deepal.run("dinov2", photos, out=tmp_path / "run", settings=settings, **options)
    token = next(value for name, value in result.model.named_parameters() if "cls_token" in name)
    assert torch.equal(token.cpu(), published.vit.embeddings.cls_token) == frozen
    assert result.history[-1]["accuracy"] >= 0.9


def test_a_frozen_backbone_is_part_of_the_export(tiny_vit, photos, tmp_path, cli):
    settings = {"model.pretrained": tiny_vit[0]}
    model = deepal.run("hf", photos, budget=8, out=tmp_path / "run", settings=settings).model
    assert cli("export", "run", "--out", "model")[0] == 0
    program = torch.export.load(tmp_path / "model/model.pt2").module()
    for images in load_folder(photos).test.sample(10).split([1, 9]):
        torch.testing.assert_close(program(images), model.cpu()(images).softmax(1))


def test_replaced_weights_are_noticed_on_a_resume(tiny_vit, photos, tmp_path):
    folder, published, _ = tiny_vit
    options = {"budget": 4, "out": tmp_path / "run", "settings": {"model.pretrained": folder}}
    deepal.run("hf", photos, **options)
    published.vit.embeddings.cls_token.data += 1
    published.save_pretrained(folder)
    with pytest.raises(UserError, match="pretrained_digest"):
        deepal.run("hf", photos, **options)


def test_with_no_network_the_error_says_what_to_do(photos, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="hf download example/absent --local-dir"):
        from_hub(load_folder(photos), None, 0.1, True, "example/absent")


def test_a_missing_extra_names_its_install_command(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r'pip install .*"timm>=.*"transformers>='):
        from_timm(load_folder(photos), None, 0.1, True, "resnet18")


def test_a_fine_tuned_run_outlives_a_renaming_of_its_parameters(vit, oblong, cli, tmp_path):
    """A published checkpoint has the names of the oldest release."""
    words = ["run", "data=folder", f"data.path={oblong}", "model=hf", f"model.pretrained={vit}"]
    words += ["model.frozen=false", "train.steps=5", "loop.budget=20", "out=run"]
    predict = "predict", "run", oblong / "test", "--out"
    assert cli(*words)[0] == cli(*predict, "before.csv")[0] == 0

    file = tmp_path / "run/model.safetensors"
    weights, notes = load_weights(file)
    trunk = transformers.ViTModel.from_pretrained(vit)
    own = {name: weights.pop(f"trunk.model.{name}") for name in trunk.state_dict()}
    trunk.load_state_dict(own)
    trunk.save_pretrained(tmp_path / "oldest")
    oldest = load_file(tmp_path / "oldest/model.safetensors")
    if oldest.keys() == own.keys():
        pytest.skip("this release of transformers has the oldest names")
    save_weights(file, weights | {f"trunk.model.{n}": v for n, v in oldest.items()}, **notes)

    assert cli(*predict, "after.csv")[0] == cli("export", "run", "--out", "model")[0] == 0
    assert (tmp_path / "after.csv").read_text() == (tmp_path / "before.csv").read_text()
    status, _, said = cli(*words, "loop.budget=22")
    assert status == 0 and "Training it again" not in said

    weights, notes = load_weights(file)
    save_weights(file, {n.replace("proj", "future"): v for n, v in weights.items()}, **notes)
    status, _, said = cli(*predict, "after.csv")
    assert status == 2 and "Install the versions that trained it" in said
    status, _, said = cli(*words, "loop.budget=24")
    assert status == 0 and "Training it again" in said
