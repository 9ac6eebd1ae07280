import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from deepal.store.opening import locked

SMALL = ("train.steps=10", "loop.initial=6", "loop.batch=6", "loop.budget=12")


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_help_imports_no_torch():
    for words in (["--help"], ["run", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "deepal", *words]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "run" in done.stdout
        assert "torch" not in done.stderr


def test_the_default_run_writes_its_folder_and_nothing_else(cli, tmp_path):
    status, out, _ = cli("run", "strategy=margin", *SMALL)
    assert status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    folder = tmp_path / "runs" / "digits-mlp-margin-0"
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["classes"]) == (3, list("0123456789"))
    assert yaml.safe_load((folder / "config.yaml").read_text())["loop"]["budget"] == 12
    metrics = rows(folder / "metrics.csv")
    assert [(row["round"], row["labels"]) for row in metrics] == [("0", "6"), ("1", "12")]
    assert f"{float(metrics[1]['accuracy']):.1%}" in out
    query = rows(folder / "rounds" / "001" / "query.csv")
    assert list(query[0]) == ["id", "key", "score", "label"]
    scores = [float(row["score"]) for row in query]
    assert scores == sorted(scores, reverse=True)
    assert Image.open(folder / "curve.png").width > 400


def test_a_resume_may_raise_the_budget_and_move_the_data(cli, blobs_file, tmp_path):
    assert cli("run", "data=arrays", f"data.path={blobs_file}", "out=run", *SMALL)[0] == 0
    before = rows(tmp_path / "run" / "metrics.csv")
    moved = blobs_file.rename(tmp_path / "moved.npz")
    words = ("data=arrays", f"data.path={moved}", "out=run", *SMALL, "loop.budget=18", "device=cpu")
    assert cli("run", *words)[0] == 0
    after = rows(tmp_path / "run" / "metrics.csv")
    assert after[:2] == before
    assert after[2]["labels"] == "18"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("strategy=entropy", "strategy was margin and is now entropy"),
        ("model=linear", "model was mlp and is now linear"),
        ("seed=1", "seed was 0 and is now 1"),
        ("train.lr=0.01", "train.lr was unset and is now 0.01"),
    ],
)
def test_other_changes_are_refused_by_name_until_accepted(cli, tmp_path, change, named):
    words = ("run", "strategy=margin", "out=run", *SMALL)
    cli(*words)
    status, _, error = cli(*words, change, "loop.budget=18")
    assert status == 2
    assert named in error
    assert cli(*words, change, "loop.budget=18", "accept_changes=true")[0] == 0
    manifest = json.loads((tmp_path / "run" / "manifest.json").read_text())
    assert manifest["changes"] == [{"round": 2, "changed": [named]}]


def test_other_data_is_refused(cli, blobs, blobs_file):
    words = ("run", "data=arrays", f"data.path={blobs_file}", *SMALL)
    cli(*words)
    np.savez(blobs_file, x_train=blobs[0] + 1, y_train=blobs[1], x_test=blobs[2], y_test=blobs[3])
    status, _, error = cli(*words)
    assert status == 2
    assert "the pool differs" in error


def test_a_second_writer_is_refused(cli, tmp_path):
    with locked(tmp_path / "run"):
        status, _, error = cli("run", "out=run", *SMALL)
    assert status == 2
    assert "Another process" in error


def test_a_folder_with_someone_elses_files_is_not_overwritten(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    assert cli("run", "out=.", *SMALL)[0] == 2
    assert (tmp_path / "config.yaml").read_text() == "mine: true"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("strategy=margn", 'Did you mean "margin"'),
        ("loop.bugdet=5", 'Did you mean "loop.budget"'),
        ("loop.batch=0", "loop.batch is 0"),
        ("loop.budget=many", "loop.budget is 'many'"),
        ("seed=-1", "seed is -1"),
        ("seed=0,1", "Add -m"),
        ("model.dropout=1", "model.dropout is 1"),
        ("train.precision=8", "train.precision"),
        ("data.augment=spin", "data.augment"),
        ("+loop.speed=3", "speed"),
        ("strategy=vote_entropy model.dropout=0", "no dropout"),
        ("strategy=kl_consensus strategy.members=1", "strategy.members is 1"),
        ("data=folder", "needs data.path"),
        ("data=folder data.path=nowhere", "nowhere"),
        ("data=arrays data.path=nowhere.npz", "nowhere.npz"),
        ("data=folder data.path=a(b", "'data.path=\"a(b\"'"),
        ("data.path=photos", "data=folder"),
        ("device=tpu", "device"),
        ("margin", "key=value"),
    ],
)
def test_a_mistake_exits_with_2_before_any_work(cli, tmp_path, words, said):
    status, _, error = cli("run", *words.split())
    assert status == 2
    assert said in error
    assert len(error.splitlines()) <= 5
    assert not list(tmp_path.iterdir())


def test_cuda_without_a_gpu_is_refused(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, _, error = cli("run", "device=cuda")
    assert status == 2
    assert "device=cpu" in error


def test_a_sweep_gives_each_job_a_folder_and_survives_a_bad_one(cli, tmp_path):
    words = ("strategy=random", "seed=0,1", "train.steps=0,10", "loop.budget=20", "out=sweep")
    status, _, error = cli("run", "-m", *words)
    assert status == 2
    assert "train.steps is 0" in error
    finished = sorted(path.parent.name for path in tmp_path.glob("sweep/*/metrics.csv"))
    assert finished == [f"digits-mlp-random-{seed}-train.steps-10" for seed in (0, 1)]
