"""A run folder of any release opens whole, and goes on by the command that began it."""

import csv
import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

import deepal
from deepal.runtime import atomic
from deepal.store import RunFolder, migrate
from deepal.store.checkpoints import load_weights, save_weights
from deepal.store.committing import WritableRun
from deepal.store.event_log import decoded
from deepal.store.views import manifest
from tests.formats.oracle import by_colour

# Written by their releases, and never to be written again. Each README says how.
FORMATS = Path(__file__).parents[1] / "formats"
COMMANDS = {n: json.loads((FORMATS / f"{n}/commands.json").read_text()) for n in (1, 2, 3)}
RUNS = [(format, name) for format, names in COMMANDS.items() for name in names]
FUNCTION = "labeler=function", "labeler.function=tests.formats.oracle:by_colour"


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Copies a format's runs beside the images, and gives that folder and their commands."""

    monkeypatch.chdir(tmp_path)

    def copy(format):
        for source in dict.fromkeys((1, format)):
            shutil.copytree(FORMATS / str(source), tmp_path, dirs_exist_ok=True)
        return tmp_path, COMMANDS[format]

    return copy


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def files(root):
    return {file: file.read_bytes() for file in root.rglob("[!.]*.*")}


def state(root):
    run = RunFolder(root)
    held = run.held_out, run.samples, run.embedded
    return manifest(run), run.config, run.log.lines, run.history, run.queries, held


@pytest.mark.parametrize(("format", "name"), RUNS)
def test_a_run_opens_whole_and_goes_on(format, name, samples, cli):
    folder, commands = samples(format)
    root, reads_otherwise = folder / name, format == 1 and name != "arrays"
    before, metrics = files(root), rows(root / "metrics.csv")
    lines = [*map(json.loads, before[root / "labels.jsonl"].splitlines())]
    asked = [int(row["id"]) for row in rows(max(root.glob("rounds/*/query.csv")))]
    assert cli("status", name)[0] == 0 and files(root) == before
    assert cli("report", name)[0] == 0
    assert RunFolder(root).log.lines == lines and RunFolder(root).open_query().ids.tolist() == asked

    status, _, said = cli("predict", name, "photos/test", "--out", "now.csv")
    assert status == 0 and ("trained again, once" in said) == reads_otherwise
    for now, then in zip(rows("now.csv"), rows(f"{name}.csv"), strict=True):
        assert now["key"] == then["key"]
        if not reads_otherwise:
            assert now["label"] == then["label"]
            assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-3)

    status, _, said = cli(*commands[name])
    assert status == 0 and "again" not in said
    assert RunFolder(root).log.lines == lines
    for file in (root / f"format-{format}").rglob("*.*"):
        assert file.read_bytes() == before[root / file.relative_to(root / f"format-{format}")]

    assert cli(*commands[name], *FUNCTION, "loop.budget=24")[0] == 0
    run = RunFolder(root)
    assert len(run.log.labels) >= 18 and run.log.lines[: len(lines)] == lines
    assert [*map(json.loads, (root / "labels.jsonl").read_bytes().splitlines())] == run.log.lines
    for then, now in zip(metrics[:-1], rows(root / "metrics.csv"), strict=False):
        assert then.items() <= now.items()


def test_every_kind_of_event_is_read_as_format_3_wrote_it():
    logs = (FORMATS / "3").rglob("*events.jsonl")
    lines = [line for log in logs for line in log.read_bytes().splitlines()]
    for line in lines:
        for event, record in zip(decoded(line), json.loads(line), strict=True):
            assert {"event": type(event).__name__} | vars(event) == record
    assert len({type(event) for line in lines for event in decoded(line)}) == 29


@pytest.mark.parametrize("format", [2, 3])
def test_a_finish_goes_on_with_its_sample(format, samples):
    folder, _ = samples(format)
    run = RunFolder(folder / "finishing")
    sample, spent = run.open_query().ids.tolist(), len(run.log.labels)
    assert deepal.finish(run.root, error=0.25, out=folder / "done", labeler=by_colour)
    bought = [
        int(row["id"]) for row in rows(folder / "done/labels.csv") if row["source"] == "human"
    ]
    assert {*sample} < {*bought} and len(bought) > spent


@pytest.mark.parametrize(("format", "name"), [(1, "pool"), (2, "finishing")])
def test_an_upgrade_that_is_cut_short_loses_nothing(format, name, samples, monkeypatch):
    folder, _ = samples(format)
    root, pristine = folder / name, shutil.copytree(folder / name, folder / "pristine")
    expected, replacing = state(root), atomic.replacing
    for writes in range(100):
        shutil.rmtree(root), shutil.copytree(pristine, root)
        left = iter(range(writes))

        def until_none_is_left(*arguments, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return replacing(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(atomic, "replacing", until_none_is_left)
            try:
                WritableRun(root)
                break
            except KeyboardInterrupt:
                pass
        assert state(root) == expected
        WritableRun(root)
        assert state(root) == expected and not migrate.is_due(root)
    assert 8 < writes < 99


def test_a_swap_of_classes_that_was_cut_short_is_completed(samples):
    folder, _ = samples(2)
    root, record = folder / "table", json.loads((folder / "table/manifest.json").read_text())
    before = RunFolder(root).log.labels
    record |= {"classes": ["crimson", "blue"], "changed_classes": [["red", "crimson"]]}
    (root / "manifest.json").write_text(json.dumps(record | {"original_classes": ["red", "blue"]}))
    assert "red" in before.values()
    renamed = {id: label.replace("red", "crimson") for id, label in before.items()}
    assert WritableRun(root).log.labels == renamed


def test_an_upgrade_takes_secrets_out_of_the_weights_and_gives_flags_back(samples):
    root = samples(1)[0] / "arrays"
    config, weights = root / "config.yaml", root / "model.safetensors"
    saved, (tensors, notes) = yaml.safe_load(config.read_text()), load_weights(weights)
    saved["model"] |= {"hf_token": "<secret>", "class_token": "<secret>"}
    config.write_text(yaml.safe_dump(saved))
    setup = json.loads(notes["setup"])
    setup["model"] |= {"hf_token": "hush", "class_token": False}
    save_weights(weights, tensors, **notes | {"setup": json.dumps(setup)})
    assert WritableRun(root).config.model.option("class_token") is False
    assert not any(b"hush" in content for content in files(root).values())
    assert all(tensors[name].equal(x) for name, x in load_weights(weights)[0].items())


def test_arguments_that_have_the_names_of_later_settings_stay_arguments(samples):
    config = samples(2)[0] / "table/config.yaml"
    saved = yaml.safe_load(config.read_text())

    def upgraded(**data):
        config.write_text(yaml.safe_dump(saved | {"data": saved["data"] | data}))
        return RunFolder(config.parent).config.data

    own = upgraded(_target_="mine.load", alpha=0.3, imbalance=0.01)
    assert own.arguments == {"alpha": 0.3, "imbalance": 0.01} and own.imbalance is None
    named = upgraded(_target_="deepal.data.load_named", name="svhn")
    assert named.option("dataset") == "svhn" and named.name is None


def test_every_moved_target_exists():
    assert all(callable(resolve_name(target)) for target in migrate.MOVED.values())


def test_a_setting_that_a_folder_predates_reads_as_its_default(samples, cli):
    folder, commands = samples(3)
    config = folder / "pool/config.yaml"
    saved = yaml.safe_load(config.read_text())
    del saved["train"]["warm_start"], saved["model"]["dropout"]
    del saved["stop"], saved["deterministic"], saved["strategy"]["candidates"]
    for words in (["predict", "pool", "photos/test", "--out", "now.csv"], commands["pool"]):
        config.write_text(yaml.safe_dump(saved))
        status, _, said = cli(*words)
        assert status == 0 and "Training it again" not in said
    config.write_text(yaml.safe_dump(saved))
    status, _, said = cli(*commands["pool"], "train.warm_start=true")
    assert status == 2 and "train.warm_start was false and is now true" in said


@pytest.mark.parametrize("command", ["resume", "status", "label", "export"])
def test_a_newer_format_is_refused_by_name_and_left_alone(command, samples, cli):
    old, _ = samples(1)
    manifest = old / "pool/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 4}))
    before = {
        file: file.read_bytes() for file in (old / "pool").rglob("*.*") if file.name != ".lock"
    }
    words = {"resume": COMMANDS[1]["pool"], "export": ["export", "pool", "--out", "model"]}
    status, _, said = cli(*words.get(command, [command, "pool"]))
    assert status == 2 and "has format 4, and this deepal reads formats 1 to 3" in said
    assert {file: file.read_bytes() for file in before} == before


def test_a_class_that_was_added_is_unknown_until_an_answer_names_it(samples):
    root = samples(2)[0] / "multilabel"
    manifest = json.loads((root / "manifest.json").read_text())
    manifest |= {"classes": [*manifest["classes"], "green"], "added_classes": ["green"]}
    (root / "manifest.json").write_text(json.dumps(manifest))
    run = RunFolder(root)
    assert run.log.labels and run.unknown == {id: {"green"} for id in run.log.labels}
