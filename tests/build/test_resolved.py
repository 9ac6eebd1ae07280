"""A run keeps what `null` and `auto` resolved to, or what its release did."""

import json
from functools import partial

import numpy as np
import pytest
import yaml

from deepal.inference.embedding import backends, onednn
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights, save_weights


@pytest.fixture
def run(cli, vit, oblong):
    words = ["run", "data=folder", f"data.path={oblong}", "model=hf", f"model.pretrained={vit}"]
    return lambda *more: cli(*words, "train.steps=20", "loop.budget=20", "out=run", *more)


@pytest.fixture
def on_a_faster_machine(monkeypatch):
    if not onednn.is_available():
        pytest.skip("needs oneDNN on x86")

    def move():
        monkeypatch.setattr(backends, "LEAST_WEIGHTS", 0)
        monkeypatch.setattr(onednn, "LEAST_WEIGHTS", 0)

    return move


def resolved(root):
    config = yaml.safe_load((root / "config.yaml").read_text())
    return config["data"]["fit"], config["preprocessing"], config["embedding"]


def test_a_resume_keeps_its_precision_and_a_new_run_gets_the_faster(
    run, tmp_path, on_a_faster_machine, embedded
):
    assert run()[0] == 0 and resolved(tmp_path / "run") == ("squash", "own", "32")
    on_a_faster_machine()
    assert run("loop.budget=24")[0] == 0 and len(embedded) == 70
    assert resolved(tmp_path / "run") == ("squash", "own", "32")
    assert run("out=new")[0] == 0 and len(embedded) == 140
    assert resolved(tmp_path / "new") == ("squash", "own", "int8")
    assert run("out=exact", "train.precision=32")[0] == 0 and len(embedded) == 140


def test_another_fit_is_a_change(run, tmp_path):
    assert run()[0] == run("data.fit=squash")[0] == 0
    status, _, said = run("data.fit=pad")
    assert status == 2 and "data.fit was squash and is now pad" in said
    assert run("data.fit=pad", "accept_changes=true")[0] == run()[0] == 0
    assert resolved(tmp_path / "run")[0] == "pad"


@pytest.mark.parametrize("target", ["deepal.models.from_hub", "deepal.models.backbones.from_hub"])
def test_a_folder_without_the_record_goes_on_as_its_release_did(
    run, cli, oblong, tmp_path, monkeypatch, on_a_faster_machine, plain_features, target
):
    run = partial(run, f"model._target_={target}")

    def as_released(config, saved):
        return config.changed({"preprocessing": "central", "embedding": "by device"})

    with monkeypatch.context() as patch:
        patch.setattr("deepal.build.builder.keep_resolved", as_released)
        assert run()[0] == 0
    config, weights = tmp_path / "run/config.yaml", tmp_path / "run/model.safetensors"
    (tensors, notes), saved = load_weights(weights), yaml.safe_load(config.read_text())
    setup = json.loads(notes["setup"])
    del saved["data"]["fit"], saved["preprocessing"], saved["embedding"]
    del setup["fit"], setup["preprocessing"], setup["embedding"]
    del saved["training_step"], setup["training_step"]
    del saved["zero_shot"], setup["zero_shot"], saved["solver"], setup["solver"]
    config.write_text(yaml.safe_dump(saved))
    save_weights(weights, tensors, **notes | {"setup": json.dumps(setup)})

    on_a_faster_machine()
    monkeypatch.setenv("DEEPAL_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("deepal.build.run_data.FIRST_SAMPLE", 8)
    assert cli("predict", "run", oblong / "test", "--out", "said.csv")[0] == 0
    (rows,) = (tmp_path / "empty").glob("*/*/rows.npy")
    central = plain_features(sorted(oblong.glob("test/*/*")), lambda i: i.crop((16, 0, 56, 40)))
    assert np.abs(np.load(rows) - central).mean() < 0.03

    status, _, said = run("loop.budget=24", "labeler=files")
    assert status == 0 and "Training it again" not in said
    assert resolved(tmp_path / "run") == ("crop", "central", "by device")
    assert not RunFolder(tmp_path / "run").embedded
