"""No figure counts a copy of a trained image, and images that only look alike stay."""

import numpy as np
import pytest
from PIL import Image

import deepal
from deepal.data import ArraySource, load_folder
from deepal.evaluation.copies import Marks
from deepal.reporting.status import describe
from deepal.store import RunFolder


def picture(seed):
    cells = np.random.default_rng(seed).integers(30, 220, (12, 16, 3), np.uint8)
    return Image.fromarray(cells).resize((256, 192), Image.BICUBIC)


def saved(folder, pictures, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(pictures):
        image.save(folder / f"{number:02d}.{'jpg' if options else 'png'}", **options)
    return load_folder(folder, ["a", "b"]).train


def marked(image):
    pixels = np.array(image)
    pixels[80:88, 96:104] //= 3
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("change", "is_copy"),
    [
        (lambda image: image, True),
        (lambda image: image.resize((128, 96)), True),
        (lambda image: image.resize((300, 300)), True),
        (lambda image: image.point(lambda level: 1.06 * level), False),
        (lambda image: image.crop((6, 0, 256, 192)), False),
        (marked, False),
    ],
    ids=["saved again", "halved", "stretched", "brighter", "shifted", "with a small mark"],
)
def test_what_is_a_copy(change, is_copy, tmp_path):
    known = saved(tmp_path / "known", map(picture, range(10)))
    others = saved(tmp_path / "others", (change(picture(n)) for n in range(5, 15)), quality=70)
    for cache in (None, tmp_path, tmp_path):
        found = Marks(known, cache).copied_in(np.arange(10), Marks(others, cache), np.arange(10))
        assert found.tolist() == [is_copy] * 5 + [False] * 5


def test_arrays_of_images_are_compared_as_pictures_and_vectors_by_value():
    images = np.stack([np.array(picture(n)) for n in range(4)])
    noisy = images + np.random.default_rng(0).integers(3, size=images.shape, dtype=np.uint8)
    vectors = np.random.default_rng(0).normal(size=(4, 9)).astype("f")
    for known, others in (
        (images, noisy),
        (images / 255, noisy / 255),
        (vectors, vectors.astype("f2")),
    ):
        ours, theirs = Marks(ArraySource(known)), Marks(ArraySource(others))
        assert ours.copied_in(np.arange(2), theirs, np.arange(4)).tolist() == [1, 1, 0, 0]


def test_the_shots_of_a_fixed_camera_are_no_copies_of_each_other(tmp_path):
    rng, scene = np.random.default_rng(0), np.array(picture(0))
    noise = rng.normal(0, 3, (20, *scene.shape))
    shots = [Image.fromarray((scene + one).clip(0, 255).astype("u1")) for one in noise]
    known, others = saved(tmp_path / "a", shots[:10]), saved(tmp_path / "b", shots[8:])
    found = Marks(known).copied_in(np.arange(10), Marks(others), np.arange(12))
    assert found.tolist() == [True] * 2 + [False] * 10


def test_the_test_set_and_evaluate_leave_copies_out_and_say_so(tmp_path):
    for number, name in enumerate("ab"):
        own = [picture(100 * number + n) for n in range(15)]
        saved(tmp_path / "photos/train" / name, own[:10])
        saved(tmp_path / "photos/test" / name, (x.resize((128, 96)) for x in own[7:]), quality=70)
    settings = {"data.size": 16, "train.steps": 10}
    result = deepal.run(
        "linear", tmp_path / "photos", budget=20, out=tmp_path / "run", settings=settings
    )
    found, last = deepal.evaluate(result.out), result.history[-1]
    assert (last["test_copies"], found.figures["items"]) == (6, 10)
    assert last["accuracy"] == found.figures["accuracy"]
    assert "6 test images that are copies" in describe(RunFolder(result.out))


def test_the_audit_and_the_checks_leave_copies_out(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 50)).astype("f").repeat(3, 0), rng.integers(2, size=100).repeat(3)
    settings = {"loop.audit": 60, "loop.check": 30}
    result = deepal.run("linear", (x, y), budget=150, out=tmp_path, settings=settings)
    folder, last = RunFolder(tmp_path), result.history[-1]
    trained = {id // 3 for id in folder.labels_for("train")}
    for purpose, column in (("audit", "audit"), ("check", "checked")):
        copies = sum(id // 3 in trained for id in folder.labels_for(purpose))
        assert last[f"{column}_copies"] == copies > 0
        assert last[f"{column}_items"] == len(folder.labels_for(purpose)) - copies
