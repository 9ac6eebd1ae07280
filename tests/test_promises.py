"""What a release promises: programs keep working, and run folders keep opening."""

import csv
import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

import deepal
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights, save_weights
from tests.formats.oracle import by_colour

surface = pytest.importorskip("tests.surface", reason="needs the page extra").surface

HERE = Path(__file__).parent
FROZEN = set((HERE / "surface.txt").read_text(encoding="utf-8").splitlines())
# Written by the release of format 1, and never to be written again. Its README says how.
FORMAT_1 = HERE / "formats" / "1"
COMMANDS = json.loads((FORMAT_1 / "commands.json").read_text())


def test_nothing_has_left_the_public_surface():
    assert sorted(FROZEN - set(surface())) == []


def test_additions_to_the_public_surface_are_deliberate():
    assert sorted(set(surface()) - FROZEN) == []


def test_every_target_that_a_run_folder_may_name_exists():
    targets = {
        line.split()[-1] for line in FROZEN if line.startswith("choice") and " deepal." in line
    }
    assert len(targets) > 30 and all(callable(resolve_name(target)) for target in targets)


@pytest.fixture
def old(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    return tmp_path


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def header(path):
    return path.read_text().splitlines()[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_format_1_run_opens_whole_and_resumes(name, old, cli):
    kept = (old / name / "labels.jsonl").read_bytes()
    said = {line["key"]: line["label"] for line in map(json.loads, kept.splitlines())}
    metrics = rows(old / name / "metrics.csv")
    assert cli("status", name)[0] == cli("report", name)[0] == 0

    assert cli("predict", name, "photos/test", "--out", "now.csv")[0] == 0
    for now, then in zip(rows(old / "now.csv"), rows(old / f"{name}.csv"), strict=True):
        assert (now["key"], now["label"]) == (then["key"], then["label"])
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-3)

    status, _, notices = cli(*COMMANDS[name])
    assert status == 0 and "Training it again" not in notices
    assert (old / name / "labels.jsonl").read_bytes() == kept

    if name == "frozen":  # These two take the run up from its folder alone, and are slow.
        assert cli("status", name, "--doubts")[0] == cli("export", name, "--out", "model")[0] == 0
        assert {"classes", "input", "output"} <= json.loads(
            Path("model/model.json").read_text()
        ).keys()
        assert header(old / "model/labels.csv") == "id,key,label,purpose"
        assert header(old / name / "doubts.csv") == "id,key,current,probability,guess,label"

    function = "labeler=function", "labeler.function=tests.formats.oracle:by_colour"
    assert cli(*COMMANDS[name], *function, "loop.budget=24")[0] == 0
    run = RunFolder(old / name)
    assert len(run.log.labels) == 24 and run.log.path.read_bytes().startswith(kept)
    assert said.items() <= {run.key(id): v["label"] for id, v in run.log.latest.items()}.items()
    for then, now in zip(metrics, rows(old / name / "metrics.csv"), strict=False):
        assert then.items() <= now.items()
    assert header(run.round_folder(run.round - 1) / "query.csv") == "id,key,score,label"


@pytest.mark.parametrize("name", ["multilabel", "reclassed", "table", "finishing"])
def test_a_format_2_run_opens_whole_and_resumes(name, old, cli):
    shutil.copytree(HERE / "formats" / "2", old, dirs_exist_ok=True)
    words, run = json.loads((old / "commands.json").read_text())[name], RunFolder(old / name)
    labels = json.loads((old / "labels.json").read_text())[name]
    assert {run.key(id): label for id, label in run.log.labels.items()} == labels
    assert cli("status", name)[0] == cli("report", name)[0] == 0
    assert cli("predict", name, "photos/test", "--out", "now.csv")[::2] == (0, "")
    for now, then in zip(rows(old / "now.csv"), rows(old / f"{name}.csv"), strict=True):
        assert (now["key"], now["label"]) == (then["key"], then["label"])
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-3)

    function = "labeler=function", "labeler.function=tests.formats.oracle:by_colour"
    assert cli(*words)[0] == cli(*words, *function, "loop.budget=24")[0] == 0
    run = RunFolder(old / name)
    assert labels.items() < {run.key(id): label for id, label in run.log.labels.items()}.items()


def test_a_format_2_finish_goes_on_with_its_sample(old, cli):
    shutil.copytree(HERE / "formats" / "2", old, dirs_exist_ok=True)
    run = RunFolder(old / "finishing")
    sample, spent = run.open_query().ids.tolist(), len(run.log.labels)
    assert deepal.finish("finishing", error=0.25, out="done", labeler=by_colour)
    bought = [int(row["id"]) for row in rows(old / "done/labels.csv") if row["source"] == "human"]
    assert {*sample} < {*bought} and len(bought) > spent


def test_a_setting_that_a_folder_predates_reads_as_its_default(old, cli):
    def forget(settings):
        del settings["train"]["warm_start"], settings["model"]["dropout"]
        return settings

    config, weights = old / "pool/config.yaml", old / "pool/model.safetensors"
    saved = forget(yaml.safe_load(config.read_text()))
    del saved["stop"], saved["deterministic"], saved["strategy"]["candidates"]
    tensors, notes = load_weights(weights)
    save_weights(
        weights, tensors, **notes | {"setup": json.dumps(forget(json.loads(notes["setup"])))}
    )
    for words in (
        ["predict", "pool", "photos/test", "--out", "now.csv"],
        ["status", "pool", "--doubts"],
        COMMANDS["pool"],
    ):
        config.write_text(yaml.safe_dump(saved))
        status, _, said = cli(*words)
        assert status == 0 and "Training it again" not in said
    config.write_text(yaml.safe_dump(saved))
    status, _, said = cli(*COMMANDS["pool"], "train.warm_start=true")
    assert status == 2 and "train.warm_start was false and is now true" in said


@pytest.mark.parametrize("command", ["resume", "status", "label", "export"])
def test_a_newer_format_is_refused_by_name_and_left_alone(command, old, cli):
    manifest = old / "pool/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    before = {
        file: file.read_bytes() for file in (old / "pool").rglob("*.*") if file.name != ".lock"
    }
    words = {"resume": COMMANDS["pool"], "export": ["export", "pool", "--out", "model"]}
    status, _, said = cli(*words.get(command, [command, "pool"]))
    assert status == 2 and "has format 3, and this deepal reads formats 1 and 2" in said
    assert {file: file.read_bytes() for file in before} == before
