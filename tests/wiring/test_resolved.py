"""A run keeps what `null` and `auto` resolved to."""

import pytest
import yaml

from deepal.features import backends, onednn
from deepal.store import RunFolder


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
    return config["data"]["fit"], config["embedding"]


def test_a_resume_keeps_its_precision_and_a_new_run_gets_the_faster(
    run, tmp_path, on_a_faster_machine, embedded
):
    assert run()[0] == 0 and resolved(tmp_path / "run") == ("squash", "32")
    on_a_faster_machine()
    assert run("loop.budget=24")[0] == 0 and len(embedded) == 70
    assert resolved(tmp_path / "run") == ("squash", "32")
    assert run("out=new")[0] == 0 and len(embedded) == 140
    assert resolved(tmp_path / "new") == ("squash", "int8")
    assert run("out=exact", "train.precision=32")[0] == 0 and len(embedded) == 140


def test_another_fit_is_a_change(run, tmp_path):
    assert run()[0] == run("data.fit=squash")[0] == 0
    status, _, said = run("data.fit=pad")
    assert status == 2 and "data.fit was squash and is now pad" in said
    assert run("data.fit=pad", "accept_changes=true")[0] == run()[0] == 0
    assert resolved(tmp_path / "run")[0] == "pad"


@pytest.mark.parametrize(
    ("words", "learner"),
    [([], "probe"), (["train.lr=0.1"], "lightning"), (["learner=lightning"], "lightning")],
)
def test_the_learner_is_said_and_kept(cli, blobs_file, tmp_path, words, learner):
    data = "data=arrays", f"data.path={blobs_file}", "model=linear", "loop.budget=10", "out=run"
    status, *said = cli("run", *data, *words)
    assert status == 0 and f"(learner={learner}," in "".join(said)
    assert cli("status", "run", "--doubts")[0] == 0
    assert RunFolder(tmp_path / "run").config.learner == learner


def test_a_probe_that_cannot_be_had_is_refused(cli, blobs_file):
    status, _, said = cli(
        "run", "data=arrays", f"data.path={blobs_file}", "model=mlp", "learner=probe"
    )
    assert status == 2 and "it needs a frozen trunk" in said
