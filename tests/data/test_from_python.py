"""What comes from Python gets the care that files get."""

import shutil

import numpy as np
import pytest
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

import deepal
from deepal import UserError
from deepal.wiring.from_python import as_data


@pytest.fixture
def folders(photos):
    """A pool of blue, green and red, and a test set that lacks green."""
    shutil.copytree(photos / "train/red", photos / "train/green")
    return ImageFolder(photos / "train"), ImageFolder(photos / "test")


def names(data):
    return [[data.classes[y] for y in labels] for labels in (data.truth, data.test_truth)]


@pytest.mark.parametrize("classes", [None, ["red", "green", "blue", "grey"]])
def test_classes_match_by_name(folders, classes):
    train, test = folders
    pool, tested = names(as_data(Subset(train, [0, 20, 40]), Subset(test, [0, 9]), classes))
    assert (pool, tested) == (["blue", "green", "red"], ["blue", "red"])


def test_other_names_rename_the_pools_classes(folders):
    assert names(as_data(*folders, ["B", "green", "R"]))[1] == ["B"] * 5 + ["R"] * 5


def test_joined_data_sets_match_by_name(folders):
    pool, _ = names(as_data(ConcatDataset(folders), folders[1], None))
    assert pool[-10:] == ["blue"] * 5 + ["red"] * 5


def test_a_test_class_that_the_pool_lacks_is_named(folders):
    with pytest.raises(UserError, match='"green", which the pool lacks'):
        as_data(*folders[::-1], None)


def test_pillow_images_are_decoded_as_files_are():
    red, exif = Image.new("RGB", (2, 2), (204, 0, 0)), Image.Exif()
    exif[0x112] = 6
    turned = Image.fromarray(np.array([[0, 0], [9, 9]], np.uint8))
    turned.info["exif"] = exif.tobytes()
    images = [red.convert("P"), Image.new("RGBA", (2, 2)), turned]
    found = as_data((images, ["a", "b", "a"]), None, None).train.sample(3)
    assert found[:, :, 0, 0].tolist() == [[204, 0, 0], [255, 255, 255], [9, 9, 9]]


def test_a_module_for_four_channels_gets_four(tmp_path):
    images = [Image.new("RGBA", (8, 8), (n, 0, 0, 9)) for n in range(8)]
    model = nn.Sequential(nn.Conv2d(4, 2, 8), nn.Flatten())
    options = {"budget": 4, "settings": {"train.steps": 1}, "out": tmp_path}
    assert len(deepal.run(model, (images, [0, 1] * 4), **options).labels) == 4
    assert len(deepal.query(model, images, 2)) == 2


def test_deep_pillow_images_share_one_scale():
    images = [
        Image.fromarray(np.linspace(0, top, 400).reshape(20, 20).astype("u2"))
        for top in (4095, 2048)
    ]
    found = as_data((images, [0, 1]), None, None).train.sample(2)
    assert found.shape == (2, 1, 20, 20) and found.amax((1, 2, 3)).tolist() == [255, 128]


@pytest.mark.parametrize(
    "y",
    [["a", np.nan, "b"], ["a", None, "b"], np.array(["a", "", "b"]), np.array([0, None, 1])],
    ids=str,
)
def test_a_gap_among_labels_is_no_class(y):
    with pytest.raises(UserError, match="no label in row 1"):
        as_data((np.eye(3), y), None, None)


@pytest.mark.parametrize(
    ("y", "classes", "expected"),
    [
        (np.array(["é".encode(), b"a"]), None, ["é", "a"]),
        (["e\u0301", "a"], ["a", "é"], ["é", "a"]),
        (["None", "nan"], None, ["None", "nan"]),
        ([3, 1], [1, 2, 3], ["3", "1"]),
    ],
)
def test_labels_name_their_classes(y, classes, expected):
    data = as_data((np.eye(2), y), None, classes)
    assert [data.classes[label] for label in data.truth] == expected


def test_an_opened_image_of_deep_colours_is_decoded_as_its_file(tmp_path):
    import tifffile

    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([ramp] * 3), photometric="rgb")
    data = as_data(([Image.open(tmp_path / "a.tif") for _ in "ab"], [0, 1]), None, None)
    assert np.array_equal(data.train.fetch(np.arange(1))[0, 0], np.floor(ramp * (255 / 4095) + 0.5))
