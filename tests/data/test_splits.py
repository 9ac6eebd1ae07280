"""Which folder is taken as what."""

import shutil

import pytest

from deepal.data import load_folder


@pytest.mark.parametrize(
    ("train", "test", "other"),
    [
        ("Train", "Test", "Val"),
        ("cars_train", "cars_test", "cars_val"),
        ("train", "PublicTest", "eval"),
        ("training", "testing", "dev"),
        ("train_val", "test-dev", "val"),
        ("trainval", "test_eval", "dev"),
        ("seg_train", "TEST SET", "val2017"),
    ],
)
def test_the_usual_spellings(photos, train, test, other):
    shutil.copytree(photos / "test", photos / other)
    (photos / "train").rename(photos / train), (photos / "test").rename(photos / test)
    data = load_folder(photos)
    assert (len(data.train), len(data.test), data.truth is not None) == (40, 10, True)
    for said in (
        f"{train}/ is in the pool (40)",
        f"{test}/ is the test set",
        f"{other}/ is not used",
    ):
        assert said in data.remarks[0]


def test_test_images_without_classes_are_not_offered(photos):
    shutil.copytree(photos / "test/red", photos / "flat")
    shutil.rmtree(photos / "test"), (photos / "flat").rename(photos / "test")
    data = load_folder(photos)
    assert len(data.train) == 40 and "test/ is not used (5)" in data.remarks[0]


def test_a_class_may_be_named_as_a_split(photos):
    (
        (photos / "train/red").rename(photos / "train/Training"),
        (photos / "train/blue").rename(photos / "train/dev"),
    )
    data = load_folder(photos / "train", ["Training", "dev"])
    assert data.truth.tolist() == [0] * 20 + [1] * 20


def test_a_deeper_test_folder_is_told_of(photos):
    assert "photos/test/ is in the pool" in load_folder(photos.parent, ["a", "b"]).remarks[0]
