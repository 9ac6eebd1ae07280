"""Each model gets the pixels that its own library would give it."""

import hashlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import deepal
from deepal import UserError
from deepal.data import ArraySource, images, load_folder
from deepal.data.encoded import ImageSource
from deepal.data.framing import FITS, Framing
from deepal.data.reader import Reader
from deepal.deploy.teacher import load_teacher
from deepal.models import from_hub, preprocessing
from deepal.store import RunFolder

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

SQUARE = {"height": 224, "width": 224}
PROCESSORS = {
    "ViT": {},
    "Siglip": {},
    "Beit": {"size": SQUARE, "do_center_crop": False},
    "Bit": {"size": {"shortest_edge": 256}, "crop_size": SQUARE},
    "CLIP": {},
    "ConvNext": {"size": {"shortest_edge": 224}, "crop_pct": 0.875},
    "DeiT": {},
    "EfficientNet": {},
    "Levit": {},
    "MobileNetV2": {},
    "MobileViT": {"size": {"shortest_edge": 288}},  # Blue first.
    "PoolFormer": {},
}


@pytest.fixture(params=[(640, 427), (301, 520), (90, 60)], ids=str)
def picture(request, tmp_path):
    coarse = np.random.default_rng(1).integers(256, size=(9, 9, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize(request.param, Image.Resampling.BICUBIC)
    image.save(tmp_path / "a.png")
    return image, ImageSource(Reader.of_files(tmp_path, ["a.png"]), (64, 64))


def grey_levels_apart(prepare, source, expected):
    found = prepare(prepare.decoded(source).sample(1))
    assert found.shape == expected.shape
    return ((found - expected) * prepare.std).abs().mean()


@pytest.mark.parametrize("name", PROCESSORS)
def test_files_are_prepared_as_by_the_models_processor(name, picture):
    (image, files), kind = picture, getattr(transformers, f"{name}ImageProcessor")
    processor = kind(**PROCESSORS[name])
    prepare = preprocessing.of_processor(processor, name, files, None)
    expected = processor(image, return_tensors="pt")["pixel_values"]
    assert grey_levels_apart(prepare, files, expected) < 0.6
    assert grey_levels_apart(prepare, ArraySource(np.array(image)[None]), expected) < 4


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(("crop", "resample"), [(1.0, "bicubic"), (0.875, "bilinear")])
def test_files_are_prepared_as_by_timm(mode, crop, resample, picture):
    image, files = picture
    stated = {"input_size": (3, 224, 224), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    stated |= {"crop_mode": mode, "crop_pct": crop, "interpolation": resample}
    prepare = preprocessing.of_timm(stated, files, None)
    expected = timm.data.create_transform(**stated)(image)[None]
    assert grey_levels_apart(prepare, files, expected) < 0.6


def test_files_are_prepared_as_by_torchvision(picture):
    from torchvision.models import ResNet18_Weights

    (image, files), stated = picture, ResNet18_Weights.DEFAULT.transforms()
    prepare = preprocessing.of_torchvision(stated, files, None)
    assert grey_levels_apart(prepare, files, stated(image)[None]) < 0.6


@pytest.mark.parametrize("name", ["Siglip2", "ImageGPT"])
def test_a_model_that_cannot_be_prepared_rightly_is_refused(name, oblong):
    processor = getattr(transformers, f"{name}ImageProcessor")()
    with pytest.raises(UserError, match=f"cannot prepare images as {name} needs"):
        preprocessing.of_processor(processor, name, load_folder(oblong).train, None)


@torch.no_grad()
def test_vit_mae_sees_all_of_an_image(oblong, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    config = transformers.ViTMAEConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.ViTMAEModel(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    data = load_folder(oblong)
    model = from_hub(data, None, 0.1, tmp_path, "unused").eval()
    pixels = model.prepare(data.train.sample(4))
    unmasked = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    torch.testing.assert_close(model.trunk(pixels), unmasked(pixels)[0][:, 0], atol=1e-4, rtol=0)
    assert torch.equal(model.trunk(pixels), model.trunk(pixels))


CHANGES = {
    None: lambda image: image,
    "squash": lambda image: image,
    "crop": lambda image: image.crop((16, 0, 56, 40)),
    "pad": lambda image: ImageOps.expand(image, (0, 16), (128, 128, 128)),
}


@pytest.mark.parametrize("fit", CHANGES)
def test_data_fit_decides_what_the_trunk_sees(fit, vit, oblong, tmp_path, plain_features):
    settings = {"model.pretrained": vit, "data.fit": fit}
    found = np.load(
        deepal.embed("hf", oblong, out=tmp_path / "x", settings=settings) / "x_test.npy"
    )
    files = sorted(oblong.glob("test/*/*"))
    apart = {how: np.abs(found - plain_features(files, CHANGES[how])).mean() for how in FITS}
    assert min(apart, key=apart.get) == (fit or "squash") and min(apart.values()) < 0.05


@pytest.mark.parametrize(("model", "fit"), [("hf", None), ("hf", "pad"), ("linear", "squash")])
def test_predict_the_export_and_a_teacher_keep_the_runs_fit(model, fit, vit, oblong, cli, tmp_path):
    """Only the edges of these images tell their class."""
    settings = {"data.fit": fit} | (
        {"model.pretrained": vit} if model == "hf" else {"data.size": 8}
    )
    result = deepal.run(model, oblong, budget=30, out="run", settings=settings)
    assert result.history[-1]["accuracy"] == 1
    assert RunFolder(result.out).config.data.fit == (fit or "squash")
    truth = ["blue"] * 5 + ["red"] * 5

    assert cli("predict", "run", oblong / "test", "--out", "said.csv")[0] == 0
    rows = [line.split(",") for line in (tmp_path / "said.csv").read_text().splitlines()[1:]]
    assert [row[1] for row in rows] == truth

    assert cli("export", "run", "--out", "model")[0] == 0
    whole = np.stack([Image.open(file) for file in sorted(oblong.glob("test/*/*"))])
    program = torch.export.load("model/model.pt2").module()
    sure, guesses = program(torch.from_numpy(whole).permute(0, 3, 1, 2)).max(1)
    assert guesses.tolist() == [0] * 5 + [1] * 5
    assert sure.tolist() == pytest.approx([float(row[2]) for row in rows], abs=0.05)

    data = load_folder(oblong)
    teacher = load_teacher("run", data, torch.device("cpu"))
    assert teacher.name(data.test.fit(32), np.arange(10)) == truth


def test_an_unknown_fit_is_refused(cli):
    status, _, said = cli("run", "data.fit=stretch")
    assert status == 2 and "data.fit" in said and "squash" in said


def test_whoever_changes_the_decoders_pixels_raises_its_version(tmp_path):
    """The cache trusts that number. Each version's digest was taken when it was made."""
    pixels = (np.arange(30 * 50 * 4) * 37 % 251).reshape(30, 50, 4).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    framings = (Framing(fit, "nearest") for fit in FITS)
    decoded = np.stack([images.decode(tmp_path / "a.png", (10, 10), each) for each in framings])
    found = hashlib.sha256(decoded.tobytes()).hexdigest()[:12]
    assert found == {2: "d602f761358c"}[images.DECODER_VERSION]
