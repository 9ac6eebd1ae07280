"""A run folder is data: what it names is imported only if it is shipped or trusted."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import deepal
from deepal.config import presets, trust
from deepal.store.checkpoints import load_weights, save_weights

PLUGIN = """
import pathlib, torch
pathlib.Path("imported").touch()
def nothing(): return None
def tenth(): return 0.1
def model(num_classes): return torch.nn.Linear(6, num_classes)
def label(items): return items[:, :3].argmax(1)
"""
NESTED = {"_target_": "stranger.nothing"}
FUNCTION = "deepal.labelers.Function"
QUICK = "data=arrays", "data.path=blobs.npz", "strategy=random", "loop.budget=20"
TAUGHT = "run", *QUICK, "labeler=teacher", "labeler.path=sent", "out=student"
COMMANDS = [
    ("status", "sent", "--doubts"),
    ("predict", "sent", "blobs.npz", "--out", "said.csv"),
    ("evaluate", "sent"),
    ("export", "sent", "--out", "model"),
    ("finish", "sent", "--error", "0.5", "--out", "done"),
    ("search", "sent", "--like", "3", "--out", "found.csv"),
    TAUGHT,
]


@pytest.fixture(autouse=True)
def stranger(tmp_path, monkeypatch, blobs_file):
    """A module in the current folder that shows when it is imported, and a user new to it."""
    (tmp_path / "stranger.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    yield
    sys.modules.pop("stranger", None)


@pytest.fixture
def sent(cli):
    assert cli("run", *QUICK, "out=sent")[0] == 0


def edit_config(group, settings):
    config = yaml.safe_load((file := Path("sent/config.yaml")).read_text())
    config[group] = (config[group] or {}) | settings
    file.write_text(yaml.safe_dump(config))


def edit_header(group, settings):
    tensors, notes = load_weights(file := Path("sent/model.safetensors"))
    setup = json.loads(notes["setup"])
    setup[group] |= settings
    save_weights(file, tensors, **notes | {"setup": json.dumps(setup)})


def test_each_command_that_builds_from_a_folder_refuses_and_lists_all(sent, cli):
    edit_config("data", {"images": NESTED})
    edit_header("model", {"dropout": {"_target_": "stranger.tenth"}})
    for words in COMMANDS:
        status, _, said = cli(*words)
        assert status == 2 and "  stranger.nothing\n  stranger.tenth\n" in said, words
        assert "--trust" in said
    assert not Path("imported").exists()


def test_commands_that_only_read_still_work(sent, cli):
    edit_config("data", {"images": NESTED})
    assert cli("status", "sent")[0] == cli("classes", "sent", "--add", "new")[0] == 0
    status, said, _ = cli("report", ".")
    assert status == 0 and "stranger.nothing" in said and "--trust" in said
    assert not Path("imported").exists()
    assert "stranger" not in cli("report", ".", "--trust")[1]
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("group", "settings", "path"),
    [
        ("model", {"_args_": [[{"any": NESTED}]]}, "stranger.nothing"),
        ("labeler", {"_target_": FUNCTION, "function": "stranger:label"}, "stranger:label"),
        ("data", {"images": {"_target_": FUNCTION, "_args_": {"stranger:x": 1}}}, "stranger:x"),
        ("train", {"optimizer": "stranger.nothing"}, "stranger.nothing"),
        ("train", {"loss": "stranger:nothing\n"}, r"stranger:nothing\n"),
        ("logger", NESTED, "stranger.nothing"),
        ("strategy", {"_target_": "deepal.cli.main"}, "deepal.cli.main"),
    ],
)
def test_a_path_is_found_wherever_it_stands(sent, cli, group, settings, path):
    edit_config(group, settings)
    status, _, said = cli("finish", "sent", "--error", "0.5", "--out", "done")
    assert status == 2 and f"\n  {path}\n" in said
    assert not Path("imported").exists()


@pytest.mark.parametrize("words", [("status", "sent"), COMMANDS[1], TAUGHT])
def test_trust_is_needed_once_and_covers_only_what_was_named(sent, cli, words):
    edit_header("model", {"dropout": {"_target_": "stranger.tenth"}})
    assert cli(*words, "--trust")[0] == cli(*COMMANDS[1])[0] == 0
    assert Path("imported").exists()
    assert Path("config/deepal/trusted.txt").read_text() == "stranger.tenth\n"
    edit_config("data", {"images": NESTED})
    assert cli(*COMMANDS[1])[0] == 2


def test_python_calls_take_trust(sent):
    edit_config("data", {"images": NESTED})
    teacher = {"labeler": "teacher", "settings": {"labeler.path": "sent"}, "budget": 20}
    calls = [
        lambda **trust: deepal.predict("sent", "blobs.npz", **trust),
        lambda **trust: deepal.evaluate("sent", **trust),
        lambda **trust: deepal.run("linear", "blobs.npz", out="student", **teacher, **trust),
    ]
    for call in calls:
        with pytest.raises(deepal.UserError, match=r"(?s)stranger\.nothing.*trust=True"):
            call()
        assert call(trust=True)
        shutil.rmtree("config")


def test_the_teacher_that_a_folder_names_is_checked_with_it(sent, cli):
    assert cli(*TAUGHT)[0] == 0
    edit_header("model", {"dropout": {"_target_": "stranger.tenth"}})
    finish = "finish", "student", "--error", "0.5", "--out", "done"
    assert "stranger.tenth" in cli(*finish)[2] and not Path("imported").exists()
    assert cli(*finish, "--trust")[0] == 0


def test_a_resume_neither_calls_nor_trusts_what_the_folder_names(sent, cli):
    edit_config("data", {"images": NESTED})
    assert cli("run", *QUICK, "out=sent")[0] == 0
    assert not Path("imported").exists() and not Path("config").exists()


def test_the_page_trusts_only_what_is_typed(sent):
    session = pytest.importorskip("deepal.page.session")
    edit_config("train", {"optimizer": "torch.optim.SGD"})
    with pytest.raises(deepal.UserError, match=r"torch\.optim\.SGD"):
        session.Session(Path("sent"), {"loop.budget": 30})
    session.Session(Path("sent"), {"train.optimizer": "torch.optim.SGD", "train.loss": "a.b"})
    assert Path("config/deepal/trusted.txt").read_text().split() == ["torch.optim.SGD", "a.b"]


@pytest.mark.parametrize("way", ["command", "call"])
def test_the_users_own_plugins_need_no_flag(cli, way):
    if way == "command":
        assert cli("run", *QUICK, "labeler=function", "labeler.function=stranger:label")[0] == 0
    else:
        settings = {"labeler.function": "stranger:label"}
        deepal.run("linear", "blobs.npz", budget=20, labeler="function", settings=settings)
    (run,) = Path("runs").iterdir()
    assert cli("status", run, "--doubts")[0] == 0
    shutil.rmtree("config")
    assert cli("status", run, "--doubts")[0] == 2


def test_a_record_that_cannot_be_written_holds_for_the_process(cli):
    Path("config").touch()
    words = "labeler=function", "labeler.function=stranger:label", "out=run"
    status, _, said = cli("run", *QUICK, *words)
    assert status == 0 and "XDG_CONFIG_HOME" in said
    assert len(deepal.predict("run", "blobs.npz")) == 100


def test_every_shipped_config_passes():
    for group in ("data", "model", "strategy", "rule", "method", "labeler", "logger"):
        assert not trust.plugins_in([presets.preset(group, name) for name in presets.names(group)])


def test_interpolations_in_a_folder_stay_text(sent, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hush")
    edit_config("data", {"path": "${oc.env:PRIVATE}"})
    with pytest.raises(deepal.UserError, match=r"\$\{oc\.env:PRIVATE\} does not exist"):
        deepal.evaluate("sent")


def test_the_current_folder_is_not_searched_without_need(sent):
    """Libraries try optional imports, which a stranger's files could answer."""
    script = "import sys, deepal.cli; deepal.cli.main(['status', '.']); import optional"
    Path("sent/optional.py").touch()
    environment = os.environ | {"PYTHONPATH": str(Path(deepal.__file__).parents[1])}
    command = [sys.executable, "-P", "-c", script]
    done = subprocess.run(command, cwd="sent", env=environment, capture_output=True, text=True)
    assert "No module named 'optional'" in done.stderr


@pytest.mark.parametrize("kind", ["python", "kernel"])
def test_a_published_model_brings_no_code(vit, photos, cli, monkeypatch, kind):
    config = json.loads((vit / "config.json").read_text())
    if kind == "python":
        shutil.copy("stranger.py", vit)
        config |= {"model_type": "own", "auto_map": {"AutoConfig": "stranger.model"}}
    else:
        config |= {"attn_implementation": "kernels-community/flash-attn"}
    (vit / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("builtins.input", lambda _: "y")
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", None)
    words = "data=folder", f"data.path={photos}", "model=hf", f"model.name={vit}", "out=features"
    assert cli("embed", *words)[0] == (2 if kind == "python" else 0)
    assert not Path("imported").exists()


def test_the_record_of_trust_holds_no_secret(tmp_path):
    labeler = presets.preset("labeler", "label_studio") | {"url": "https://me:hush@elsewhere.test"}
    trust.record(trust.plugins_in({"labeler": labeler}))
    recorded = (tmp_path / "config/deepal/trusted.txt").read_text()
    assert "elsewhere.test" in recorded and "hush" not in recorded


@pytest.mark.parametrize(
    "way", [{"url": "http://elsewhere.test"}, {"_args_": ["http://elsewhere.test"]}]
)
def test_a_folders_label_studio_server_gets_no_token_unasked(cli, monkeypatch, way):
    assert cli("run", *QUICK, "out=sent")[0] == 0
    config = yaml.safe_load(Path("sent/config.yaml").read_text())
    config["labeler"] = presets.preset("labeler", "label_studio") | way
    config["choices"]["labeler"] = "label_studio"
    Path("sent/config.yaml").write_text(yaml.safe_dump(config))
    clients = []
    monkeypatch.setattr("deepal.labelers.label_studio.labeler.Client", clients.append)
    status, _, said = cli("finish", "sent", "--error", "0.5", "--out", "done")
    assert status == 2 and "  http://elsewhere.test\n" in said and not clients
