import json
import shutil

import numpy as np
import pytest

import deepal
from deepal import UserError
from deepal.data import load_arrays
from deepal.features import Encoder
from deepal.store import RunFolder


@pytest.fixture
def embed(cli, vit):
    def call(folder, *words):
        return cli(
            "embed", "data=folder", f"data.path={folder}", f"+model.pretrained={vit}", *words
        )

    return call


@pytest.fixture
def flat(oblong, tmp_path):
    (tmp_path / "flat").mkdir()
    for file in oblong.glob("train/*/*"):
        shutil.copy(file, tmp_path / "flat" / f"{file.parent.name}-{file.name}")
    return tmp_path / "flat"


def test_the_arrays_hold_the_plain_features_in_the_order_of_the_keys(
    embed, oblong, tmp_path, plain_features, cli, device
):
    (oblong / "train/blue/05.png").write_bytes(b"no image")
    for _ in range(2):  # The second time, from the cache.
        status, _, said = embed(oblong, "out=x", f"device={device}")
        assert status == 0 and "05.png is damaged" in said
    for split, count in (("train", 59), ("test", 10)):
        keys = json.loads((tmp_path / f"x/keys_{split}.json").read_text())
        x, y = (np.load(tmp_path / f"x/{name}_{split}.npy") for name in "xy")
        assert keys == sorted(keys) and len(keys) == count
        np.testing.assert_allclose(x, plain_features([oblong / key for key in keys]), atol=0.06)
        assert [("blue", "red")[label] for label in y] == [key.split("/")[1] for key in keys]
    note = json.loads((tmp_path / "x/encoder.json").read_text())
    assert (note["encoder"], note["fit"], note["classes"]) == ("dinov2", "squash", ["blue", "red"])

    assert cli("run", "data=arrays", "data.path=x", "loop.budget=20", "out=run")[0] == 0
    run = RunFolder(tmp_path / "run")
    assert all(line["key"].split("/")[1] == line["label"] for line in run.log.latest.values())
    turned = load_arrays(tmp_path / "x", ["red", "blue"])
    assert turned.classes[turned.truth[0]] == "blue"


def test_a_flat_folder_needs_no_classes_and_replaces_an_earlier_output(
    embed, oblong, flat, tmp_path
):
    assert embed(oblong, "out=x")[0] == embed(flat, "out=x")[0] == 0
    names = {file.name for file in (tmp_path / "x").glob("[!.]*")}
    arrays = {"x_train.npy", "inner_train.npy", "digests_train.npy"}
    assert names == arrays | {"keys_train.json", "encoder.json"}
    assert load_arrays(tmp_path / "x", ["a", "b"]).train.key(59) == "red-29.png"
    with pytest.raises(UserError, match="does not name its classes"):
        load_arrays(tmp_path / "x")


def test_labels_of_a_part_of_the_pool_go_with_it(embed, flat, tmp_path, cli):
    for name in ("blue", "red"):
        (flat / name).mkdir()
        (flat / f"{name}-00.png").rename(flat / name / "a.png")
    status, said, _ = embed(flat, "data.classes=[red,blue]", "out=x")
    assert status == cli(*said.partition("Next: deepal")[2].split(), "out=run")[0] == 0
    lines = RunFolder(tmp_path / "run").log.latest.values()
    assert {line["key"]: line["label"] for line in lines} == {
        "blue/a.png": "blue",
        "red/a.png": "red",
    }


def test_an_interrupted_pass_goes_on_and_a_run_shares_it(embed, vit, oblong, embedded, monkeypatch):
    spy = Encoder.embed_images

    def interrupted(encoder, source, ids):
        encoder.batch = 16
        if len(embedded) >= 32:
            raise KeyboardInterrupt
        return spy(encoder, source, ids)

    with monkeypatch.context() as patch:
        patch.setattr("deepal.features.encoder.cores", lambda: 1)
        patch.setattr(Encoder, "embed_images", interrupted)
        assert embed(oblong, "out=x")[0] == 130
    assert len(embedded) == 32 and embed(oblong, "out=x")[0] == 0
    upright = {"model.pretrained": vit, "data.augment": False}
    deepal.run("dinov2", oblong, budget=4, out="run", settings=upright)
    assert len(embedded) == len(set(embedded)) == 70


def test_with_no_terminal_it_tells_the_time_left(embed, oblong, monkeypatch):
    monkeypatch.setattr("deepal.features.encoder.cores", lambda: 1)
    monkeypatch.setattr("deepal.runtime.progress.LINE_EVERY_S", 0)
    assert "Embedding: 32 of 60, with 0:00:" in embed(oblong, "out=x")[2]


def test_half_written_arrays_are_not_read(embed, oblong, tmp_path, monkeypatch):
    assert embed(oblong, "out=x")[0] == 0
    monkeypatch.setattr("numpy.save", lambda *_: (_ for _ in ()).throw(OSError("No space left")))
    assert embed(oblong, "out=x")[0] == 2
    with pytest.raises(UserError, match="half written"):
        load_arrays(tmp_path / "x")


@pytest.mark.parametrize("name", ["labels.csv", "y_train.npy"])
def test_labels_that_were_added_to_an_output_are_not_overwritten(embed, flat, tmp_path, name):
    assert embed(flat, "out=x")[0] == 0
    (tmp_path / "x" / name).write_text("mine")
    status, _, said = embed(flat, "out=x")
    assert status == 2 and name in said and (tmp_path / "x" / name).read_text() == "mine"


@pytest.mark.parametrize("name", ["encoder.json", "keys_train.json"])
@pytest.mark.parametrize("text", ["", "null", '["deepal"]', json.dumps(["a"] * 60), "{}"])
def test_a_damaged_note_or_list_of_keys_is_refused(embed, oblong, tmp_path, name, text):
    embed(oblong, "out=x")
    (tmp_path / "x" / name).write_text(text)
    with pytest.raises(UserError, match=name):
        load_arrays(tmp_path / "x")


def test_predictions_for_the_arrays_carry_their_keys(embed, oblong, tmp_path, cli):
    embed(oblong, "out=x")
    cli("run", "data=arrays", "data.path=x", "loop.budget=20", "out=run")
    for path, first in (("x", "test/blue/00.png,"), ("x/x_train.npy", "train/blue/00.png,")):
        assert cli("predict", "run", path, "--out", "said.csv")[0] == 0
        assert (tmp_path / "said.csv").read_text().splitlines()[1].startswith(first)


def test_arrays_of_images_are_embedded_from_python(vit, tmp_path, plain_features, oblong):
    from PIL import Image

    files = sorted(oblong.glob("test/*/*"))
    pixels, settings = np.stack([Image.open(file) for file in files]), {"model.pretrained": vit}
    out = deepal.embed("hf", pixels, out=tmp_path / "x", settings=settings)
    np.testing.assert_allclose(np.load(out / "x_train.npy"), plain_features(files), atol=0.06)


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ([], "needs out"),
        (["out=mine"], "set another out"),
        (["out=x", "--tasks", "0"], "from 1 to"),
        (["out=x", "-m"], "once for each model"),
        (["out=x", "model=cnn"], "Set model.pretrained"),
    ],
)
def test_a_mistake_names_its_cure_and_writes_nothing(cli, oblong, tmp_path, words, cure):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/labels.csv").write_text("mine")
    status, _, said = cli("embed", "data=folder", f"data.path={oblong}", *words)
    assert status == 2 and cure in said and not (tmp_path / "x").exists()
    assert (tmp_path / "mine/labels.csv").read_text() == "mine"
