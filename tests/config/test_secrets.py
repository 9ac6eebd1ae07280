"""No secret reaches a run folder or an export."""

import os
import sys
from unittest.mock import patch

import pytest
import yaml
from torch import nn

from deepal.cli.hiding import hidden
from deepal.cli.overrides import job_suffix, masked
from deepal.config.secrets import with_secrets, without_secrets
from deepal.errors import UserError

given = []


def gated(num_classes, hf_token, class_token):
    given.append((hf_token, class_token))
    return nn.Linear(6, num_classes)


def talkative(num_classes, **settings):
    given.append(settings)
    raise RuntimeError(f"Refused: {settings}")


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture
def run(cli, blobs_file, tmp_path, monkeypatch):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/gated.yaml").write_text(
        "_target_: tests.config.test_secrets.gated\nhf_token: ${oc.env:MY_PASS}\nclass_token: false"
    )
    monkeypatch.setenv("MY_PASS", "hf_first")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    words = ["--config-dir", "mine", "data=arrays", f"data.path={blobs_file}", "model=gated"]
    return lambda *more: cli("run", *words, "train.steps=5", "loop.budget=20", "out=run", *more)


def leaks(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if b"hf_first" in file.read_bytes()]


def test_a_secret_comes_from_the_environment_again(run, cli, blobs_file, tmp_path, monkeypatch):
    assert run("logger=csv")[0] == cli("export", "run", "--out", "model")[0] == 0
    assert not leaks(tmp_path / "run", tmp_path / "model")
    monkeypatch.setenv("MY_PASS", "hf_second")
    status, _, said = run("loop.budget=24")
    assert status == 0 and "Training it again" not in said

    predict = "predict", "run", blobs_file, "--out", "said.csv"
    for command in (predict, ("status", "run", "--doubts")):
        assert cli(*command)[0] == 0 and given[-1] == ("hf_second", False)
    monkeypatch.delenv("MY_PASS")
    status, _, said = cli(*predict)
    assert status == 2 and "model.hf_token is a secret" in said and "MY_PASS" in said
    monkeypatch.setenv("HF_TOKEN", "hf_third")
    assert cli(*predict)[0] == 0 and given[-1] == ("hf_third", False)


def test_a_flag_that_is_named_like_a_secret_is_a_setting(run):
    run()
    status, _, said = run("model.class_token=true")
    assert status == 2 and "model.class_token was false and is now true" in said


@pytest.mark.parametrize(
    "settings",
    [
        {"aws_secret_access_key": "hush"},
        {"headers": {"Authorization": "Bearer hush"}},
        {"url": "https://example.org/w?v=1&token=hush"},
        {"url": "https://example.org/w?token=<secret>&X-Amz-Signature=hush"},
        {"queue": "amqp://hush@example.org"},
        {"credentials": {"user": "me", "phrase": "hush"}},
        {"mirrors": ("https://me:hush@example.org",)},
    ],
)
def test_secrets_of_other_names(settings):
    assert "hush" not in str(without_secrets(settings))


def test_an_azure_container_is_no_login():
    assert without_secrets("abfss://box@account/a") == "abfss://box@account/a"


def test_a_size_that_is_named_like_a_secret_is_a_setting():
    assert without_secrets({"d_token": 16}) == {"d_token": 16}


def suffix_of(word):
    return job_suffix([masked(word)], [])


def test_a_sweeps_folder_holds_no_secret_and_does_not_depend_on_one(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush")
    assert suffix_of("+model.hf_token=hush") == suffix_of("+model.hf_token=other")
    assert "hush" not in suffix_of("+model.auth={token:hush}")
    assert suffix_of("+model.class_token=False") == "-model.class_token-False"


@pytest.mark.parametrize(
    "word",
    [
        "+model.hf_token='a,b'",
        "model.url='https://me:pw@example.org/w?v=1&token=t'",
        "+model.auth={user:me,password:12,tags:[a,null]}",
    ],
)
def test_hiding_a_secret_keeps_the_name_of_its_folder(word):
    assert hidden(word) != word
    assert suffix_of(hidden(word)) == suffix_of(word)


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_no_file_of_a_sweep_holds_a_secret(cli, blobs_file, tmp_path, monkeypatch, launcher):
    # A launcher shuts logging down, whereupon absl, if imported, closes pytest's stderr.
    monkeypatch.setattr("logging.shutdown", lambda *_: None)
    if launcher != "basic":
        pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    (tmp_path / "mine/experiment").mkdir(parents=True)
    model = {"_target_": "tests.config.test_secrets.talkative", "api_key": "hf_first-file"}
    hydra = {"sweeper": {"params": {"+model.secret": "hf_first-swept"}}}
    hydra |= {"job": {"env_copy": ["HF_TOKEN"]}, "output_subdir": ".hydra"}
    text = yaml.safe_dump({"model": model, "hydra": hydra})
    (tmp_path / "mine/experiment/own.yaml").write_text(f"# @package _global_\n{text}")
    os.environ.update(HF_TOKEN="hf_first-copied", PYTHONPATH=os.pathsep.join(sys.path))
    words = ["-m", "--config-dir", "mine", "experiment=own", f"hydra/launcher={launcher}"]
    words += ["data=arrays", f"data.path={blobs_file}", "+model.password=731946825"]
    words += ["+model.hf_token='hf_first, \"typed\"'", "+model.url='https://me:hf_first@host/a'"]
    assert cli("run", *words, "out=sweep")[0] == 1

    (log,) = tmp_path.glob("sweep/*/job.log")
    assert "'api_key': '<secret>'" in log.read_text() and "731946825" not in log.read_text()
    assert (tmp_path / "sweep/multirun.yaml").exists() and not leaks(tmp_path / "sweep")
    if launcher == "basic":
        assert given[-1].items() >= {
            ("api_key", "hf_first-file"),
            ("secret", "hf_first-swept"),
            ("password", 731946825),
            ("hf_token", 'hf_first, "typed"'),
            ("url", "https://me:hf_first@host/a"),
        }


def test_each_of_several_secrets_reaches_its_job(cli, blobs_file, tmp_path):
    words = "+model._target_=tests.config.test_secrets.talkative", "+model.token=hf_first,hf_other"
    assert cli("run", "-m", "data=arrays", f"data.path={blobs_file}", *words, "out=sweep")[0] == 1
    assert [settings["token"] for settings in given[-2:]] == ["hf_first", "hf_other"]
    assert not leaks(tmp_path / "sweep")


def test_a_folder_cannot_read_a_variable_into_an_ordinary_setting():
    os.environ["PRIVATE"] = "hush"
    assert with_secrets({"token": "<secret:PRIVATE>"}, "data") == {"token": "hush"}
    with pytest.raises(UserError):
        with_secrets({"path": "<secret:PRIVATE>"}, "data")
