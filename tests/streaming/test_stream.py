import csv
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import deepal
from deepal.config import presets
from deepal.data import ArraySource, Data
from deepal.store import RunFolder
from deepal.store.committing import WritableRun, change_classes
from deepal.store.events import Asked
from deepal.store.writer import Store
from deepal.wiring import runner

FAST = {"train.steps": 20}


def stream(data, out, settings=None, **options):
    options = {"initial": 6, "batch": 6, "budget": 24, "rate": 0.25} | options
    settings = FAST | (settings or {})
    return deepal.stream("mlp", data, out=out, settings=settings, verbose=False, **options)


@pytest.mark.parametrize("rule", presets.names("rule"))
def test_each_rule_buys_in_order_within_the_rate_and_resumes_exactly(rule, blobs, tmp_path, device):
    options = {"rule": rule, "device": device, "settings": {"deterministic": device.type == "cuda"}}
    whole = stream(blobs, tmp_path / "whole", **options)
    ids = list(RunFolder(whole.out).log.latest)
    assert ids == sorted(ids) and len(ids) > 12
    assert all(count <= 0.25 * (id + 1) for count, id in enumerate(ids, start=1))
    assert whole.labels == {id: str(blobs[1][id]) for id in ids}
    assert whole.history[0]["seen"] == ids[5] + 1

    stream(blobs, tmp_path / "parts", budget=12, **options)
    parts = stream(blobs, tmp_path / "parts", **options)
    assert parts.labels == whole.labels
    torch.testing.assert_close(parts.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_crash_between_the_place_and_the_query_drops_no_item(blobs, tmp_path, monkeypatch):
    save = Store.save_query

    def failing(store, query, select_s):
        if query.round == 2:
            raise KeyboardInterrupt
        save(store, query, select_s)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "save_query", failing)
        stream(blobs, tmp_path / "broken")
    assert stream(blobs, tmp_path / "broken").labels == stream(blobs, tmp_path / "whole").labels


def test_no_decision_depends_on_a_later_item(blobs, tmp_path):
    def bought(x, out):
        torch.manual_seed(0)
        options = {"initial": 6, "batch": 6, "settings": FAST, "verbose": False}
        return list(deepal.stream(nn.Linear(6, 3), (x, blobs[1]), out=out, **options).labels)

    altered = blobs[0].copy()
    altered[120:] = 0
    first, second = bought(blobs[0], tmp_path / "a"), bought(altered, tmp_path / "b")
    assert [id for id in first if id < 120] == [id for id in second if id < 120]
    assert first != second


def test_only_a_block_of_a_huge_stream_is_ever_fetched(tmp_path):
    class Endless(deepal.Source):
        def __len__(self):
            return 10**9

        def fetch(self, ids):
            return torch.from_numpy(np.sin(ids[:, None] * np.arange(1, 4001))).float()

        def fingerprint(self):
            return "endless"

    data = Data(Endless(), ["low", "high"])
    result = stream(data, tmp_path, {"stream.shuffle": True}, labeler=lambda x: x[:, 0] > 0)
    assert len(result.labels) == 24 and max(result.labels) > 10**8
    assert (tmp_path / "stream.json").stat().st_size < 10_000


def test_the_end_of_the_stream_ends_the_run(blobs, tmp_path):
    result = stream(blobs, tmp_path, budget=1000, batch=30, rate=0.2)
    assert not result.waiting and 20 <= len(result.labels) <= 40
    assert RunFolder(tmp_path).stopped == "The stream has ended, after 200 items."


def test_iwal_weights_are_the_inverse_chances(blobs, tmp_path):
    stream(blobs, tmp_path, rule="iwal")
    query = RunFolder(tmp_path).query(2)
    assert query.importance == pytest.approx(1 / (0.1 + 0.9 * query.scores), rel=1e-5)


def test_the_weights_reach_the_loss(tmp_path):
    """All items look alike, so the best model predicts the weighted share of each class."""
    y = np.arange(40) % 2
    data = Data(ArraySource(np.ones((40, 1), np.float32)), ["a", "b"], y)
    options = {"rule": "iwal", "rate": 1, "initial": 40, "budget": 40, "verbose": False}
    options |= {"out": tmp_path, "settings": {"train.steps": 300, "train.lr": 0.1}}
    deepal.stream("linear", data, **options)
    query = RunFolder(tmp_path).queries[0]
    weights = [4.0 if y[id] else 1.0 for id in query["ids"]]
    WritableRun(tmp_path).commit(Asked(0, query | {"importance": weights}))
    (tmp_path / "model.safetensors").unlink()
    model = deepal.stream("linear", data, **options).model
    assert model(torch.ones(1, 1)).softmax(1)[0, 1].item() == pytest.approx(0.8, abs=0.02)


@pytest.fixture
def inbox(photos, tmp_path, monkeypatch):
    """A folder, and a function that puts the next few photos in it, red and blue by turns."""
    folder, waiting = (
        tmp_path / "inbox",
        sorted(photos.glob("train/*/*"), key=lambda p: (p.name, p)),
    )
    folder.mkdir()
    monkeypatch.setattr("deepal.streaming.watch.SETTLE_S", 1000)  # Only those count as finished.

    def deliver(count):
        for photo in [waiting.pop(0) for _ in range(count)]:
            os.utime(shutil.copy(photo, folder / f"{photo.stem}-{photo.parent.name}.png"), (0, 0))

    return folder, deliver


def by_colour(items):
    return ["red" if item[0].sum() > item[2].sum() else "blue" for item in items]


def test_a_watched_folder_is_followed_until_the_budget_is_spent(inbox, tmp_path, monkeypatch):
    folder, deliver = inbox
    deliver(6)

    def meanwhile(seconds):
        bought = {line["key"] for line in RunFolder(tmp_path / "run").log.latest.values()}
        for file in folder.iterdir():
            if file.name not in bought and file.name != "unfinished.png":
                file.unlink()
        (folder / "unfinished.png").write_bytes(b"\x89PNG")
        deliver(4)

    monkeypatch.setattr(runner, "sleep", meanwhile)
    options = {"classes": ["red", "blue"], "labeler": by_colour, "budget": 10, "rate": 0.6}
    result = stream(folder, tmp_path / "run", {"stream.watch": True}, **options)
    run = RunFolder(tmp_path / "run")
    assert len(result.labels) == 10 and not result.waiting
    assert all(run.key(id).endswith(f"{name}.png") for id, name in result.labels.items())
    assert "unfinished.png" not in run.item_table.keys


def test_a_resume_takes_up_new_images_but_not_the_loss_of_bought_ones(inbox, tmp_path):
    folder, deliver = inbox
    options = {"classes": ["red", "blue"], "labeler": by_colour, "rate": 1}
    deliver(8)
    assert len(stream(folder, tmp_path / "run", **options).labels) == 8
    deliver(4)
    assert len(stream(folder, tmp_path / "run", **options).labels) == 12
    (folder / "00-red.png").unlink()
    with pytest.raises(deepal.UserError, match="1 removed"):
        stream(folder, tmp_path / "run", **options)


def test_a_sweep_of_rules_is_reported_against_the_random_rule(cli, blobs_file, tmp_path):
    shared = "data=arrays", f"data.path={blobs_file}", "train.steps=20", "out=all"
    shared += "loop.initial=6", "loop.batch=6", "loop.budget=18"
    assert cli("stream", "-m", "rule=random,adaptive", "seed=0,1", *shared)[0] == 0
    assert cli("run", "-m", "strategy=random", *shared)[0] == 0
    assert cli("report", "all")[0] == 0
    rows = {row["group"]: row for row in csv.DictReader((tmp_path / "all/summary.csv").open())}
    assert rows.keys() == {"random", "rule=random", "rule=adaptive"}
    assert (rows["rule=adaptive"]["baseline"], rows["rule=adaptive"]["pairs"]) == (
        "rule=random",
        "2",
    )


def test_a_person_answers_a_stream_in_sheets(cli, inbox, tmp_path):
    inbox[1](20)
    words = "stream", "data=folder", "data.path=inbox", "data.classes=[red,blue]", "model=mlp"
    words += "loop.initial=4", "loop.budget=4", "stream.rate=0.5", "train.steps=5", "out=run"
    assert "Waiting for labels" in cli(*words)[1]
    assert "`deepal stream`" in cli("status", "run")[1]
    sheet = tmp_path / "run/rounds/000/query.csv"
    sheet.write_text(sheet.read_text().replace(",\n", ",red\n"))
    assert "The budget is spent" in cli(*words)[1]


@pytest.mark.parametrize(
    ("word", "cure"),
    [
        ("strategy=margin", "takes a rule in place of a strategy"),
        ("rule=adaptve", 'Did you mean "adaptive"'),
        ("stream.rte=1", 'Did you mean "stream.rate"'),
        ("stream.rate=0", "nothing would be bought"),
        ("stream.rate=5", "from 0 to 1"),
        ("stream.watch=true", "needs a folder"),
        ("loop.audit=10", "needs a pool"),
        ("devices=2", "one process"),
        ("rule.score=vote_entropy", "Set rule.committee"),
    ],
)
def test_mistakes_name_their_cure(cli, word, cure):
    status, _, said = cli("stream", word)
    assert status == 2 and cure in said


def watched(folder, out, steps, monkeypatch, **options):
    """Watch, and do the next of `steps` whenever the run waits. After the last, press Ctrl-C."""

    def meanwhile(seconds):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr(runner, "sleep", meanwhile)
    options = {"classes": ["red", "blue"], "labeler": by_colour, "rate": 1} | options
    with pytest.raises(KeyboardInterrupt):
        stream(folder, out, {"stream.watch": True}, **options)
    return RunFolder(out)


def test_a_watch_buys_no_moved_or_copied_image_again(inbox, tmp_path, monkeypatch):
    folder, deliver = inbox
    deliver(4)
    steps = [
        lambda: deliver(2),
        lambda: (folder / "00-red.png").rename(folder / "moved.png"),
        lambda: (folder / "02-red.png").rename(folder / "moved too.png"),
        lambda: shutil.copy2(folder / "01-red.png", folder / "copy.png"),
        lambda: (folder / "00-blue.png").rename(tmp_path / "away.png"),
        lambda: (tmp_path / "away.png").rename(folder / "00-blue.png"),
        lambda: deliver(1),
    ]
    run = watched(folder, tmp_path / "run", steps, monkeypatch)
    assert len(run.log.latest) == len(run.labels_for("train")) == 7
    assert {"moved.png", "moved too.png"} < set(map(run.key, run.log.labels))
    assert len(watched(folder, tmp_path / "run", [], monkeypatch).labels_for("train")) == 7


def test_a_watch_outlives_typos_deletions_and_slow_writers(inbox, tmp_path, monkeypatch):
    folder, deliver = inbox
    deliver(3)
    whole, sheet = (folder / "01-blue.png").read_bytes(), tmp_path / "run/rounds/000/query.csv"
    (folder / "01-blue.png").write_bytes(whole[:40])

    def finish():
        (folder / "01-blue.png").write_bytes(whole)
        os.utime(folder / "01-blue.png", (0, 0))

    steps = [
        lambda: sheet.write_text("key,label\n00-red.png,rde\n"),
        lambda: sheet.write_text("key,label\n00-red.png,red\n"),
        (folder / "00-blue.png").unlink,
        finish,
    ]
    run = watched(folder, tmp_path / "run", steps, monkeypatch, labeler="files")
    assert run.log.labels == {1: "red"} and run.asked(1) == {2: "01-blue.png"}


def test_class_folders_label_a_watch_and_other_splits_stay_out(photos, tmp_path, monkeypatch):
    for name in ("val/red/a.png", "later.png"):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        (photos / f"test/red/0{len(name) % 5}.png").rename(photos / name)
    (photos / "later.png").rename(tmp_path / "later.png")
    monkeypatch.setattr("deepal.streaming.watch.SETTLE_S", 0)
    steps = [lambda: (tmp_path / "later.png").rename(photos / "train/red/later.png")]
    run = watched(photos, tmp_path / "run", steps, monkeypatch, labeler="files", budget=99)
    assert len(run.log.labels) == run.items == 41 and run.open_query() is None


def test_a_class_folder_labels_arrivals_after_its_class_is_renamed(inbox, tmp_path, monkeypatch):
    (folder, deliver), out = inbox, tmp_path / "run"
    deliver(4)
    watched(folder, out, [], monkeypatch, labeler="files")
    change_classes(out, [], [("red", "crimson")], [])
    (folder / "red").mkdir()
    steps = [lambda: deliver(2), lambda: (folder / "02-red.png").rename(folder / "red/a.png")]
    run = watched(folder, out, steps, monkeypatch, labeler="files")
    assert {run.key(id): label for id, label in run.log.labels.items()} == {"red/a.png": "crimson"}


def test_a_watched_folder_may_be_emptied(inbox, tmp_path, monkeypatch):
    folder, deliver = inbox
    deliver(4)
    steps = [lambda: [file.unlink() for file in folder.iterdir()], lambda: deliver(2)]
    run = watched(folder, tmp_path / "run", steps, monkeypatch)
    assert sorted(run.labels_for("train")) == [4, 5] and len(run.log.labels) == 6


def test_a_restart_changes_nothing_though_other_kinds_of_image_came(photos, tmp_path, monkeypatch):
    def run(name, restart):
        folder = tmp_path / name
        folder.mkdir()
        os.utime(shutil.copy(photos / "test/red/00.png", folder / "0.png"), (0, 0))

        def deliver():
            for number, file in enumerate(sorted(photos.glob("train/*/*"), key=lambda f: f.name)):
                Image.open(file).resize((24, 24)).save(folder / f"1{number:02d}.png")
                os.utime(folder / f"1{number:02d}.png", (0, 0))

        out, options = tmp_path / f"{name}-run", {"rate": 0.5, "budget": 99}
        found = watched(folder, out, [] if restart else [deliver], monkeypatch, **options)
        if restart:
            deliver()
            found = watched(folder, out, [], monkeypatch, **options)
        return found.log.labels, load_file(out / "model.safetensors")

    (labels, weights), (again, other) = run("whole", False), run("parts", True)
    assert labels == again and len(labels) > 12
    torch.testing.assert_close(weights, other, rtol=0, atol=0)


def test_a_shuffled_folder_that_grows_offers_every_image_once(inbox, tmp_path):
    folder, deliver = inbox
    options = {"classes": ["red", "blue"], "labeler": by_colour, "rate": 1}
    deliver(12)
    stream(folder, tmp_path / "run", {"stream.shuffle": True}, budget=6, **options)
    deliver(9)
    assert len(stream(folder, tmp_path / "run", {"stream.shuffle": True}, **options).labels) == 21
