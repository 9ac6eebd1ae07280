"""`deepal finish`, on runs."""

import csv
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import deepal
from deepal import UserError
from deepal.data.source import spread
from deepal.labelers import Labeler
from deepal.loop import Loop
from deepal.records import Answer
from deepal.store import RunFolder
from deepal.store.writer import Store

NAMES = ["ant", "bee", "cat"]


@pytest.fixture
def truth(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    x = (rng.normal(size=(1500, 6)) + 2.5 * np.eye(6)[y]).astype(np.float32)
    np.savez(tmp_path / "x.npz", x_train=x, y_train=y, x_test=x[:90] + 0.1, y_test=y[:90])
    return np.array(NAMES)[y]


@pytest.fixture
def run(truth, tmp_path):
    def call(budget=40, **options):
        given = {"classes": NAMES, "out": tmp_path / "run", "budget": budget} | options
        return deepal.run("linear", tmp_path / "x.npz", verbose=False, **given)

    return call


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def finish(run, error=0.04, **options):
    return deepal.finish(run, error=error, out=run.with_name("out"), verbose=False, **options)


def assert_resumes_as_unbroken(out, owner, method, dying):
    whole = shutil.copytree(out, out.with_name("copy") / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, dying)
        with pytest.raises(KeyboardInterrupt):
            finish(out)
    assert finish(out).read_bytes() == finish(whole).read_bytes()


def test_the_pool_is_labelled_by_the_fixed_model_and_the_labeler(run, truth, cli, tmp_path):
    before = run()
    status, printed, _ = cli("finish", "run", "--error", "0.04", "--out", "out")
    assert status == 0 and "should take about" in printed and "goes past loop.budget" in printed
    table, bought = rows(tmp_path / "out/labels.csv"), RunFolder(before.out).log.labels
    assert [*table[0]] == ["id", "key", "label", "source", "confidence"]
    assert [int(row["id"]) for row in table] == list(range(1500))
    assert {int(r["id"]): r["label"] for r in table if r["source"] == "human"} == bought
    assert 40 < len(bought) < 800 and np.mean([row["label"] for row in table] != truth) <= 0.04

    np.save(tmp_path / "pool.npy", np.load(tmp_path / "x.npz")["x_train"])
    for row, (_, label, sure) in zip(table, deepal.predict(before, "pool.npy"), strict=True):
        if row["source"] == "model":
            assert (row["label"], float(row["confidence"])) == (label, pytest.approx(sure))
    classes = rows(tmp_path / "out/classes.csv")
    assert sum(int(row["model"]) for row in classes) == 1500 - len(bought)
    assert "95% confidence, at most 4%" in (tmp_path / "out/certificate.txt").read_text()

    weights, after = (before.out / "model.safetensors").read_bytes(), RunFolder(before.out)
    assert run().labels == bought and (before.out / "model.safetensors").read_bytes() == weights
    trained, (sample,) = after.labels_for("train").keys(), after.samples
    assert len(trained) > 40 and trained <= {*sample["outside"]} - {*sample["ids"]}
    assert cli("status", "run")[0] == cli("report", "run")[0] == 0


def test_another_goal_keeps_the_sample_and_more_training_spends_a_smaller_risk(run, tmp_path):
    out = run().out
    finish(out)
    first = RunFolder(out)
    finish(out, 0.1)
    deepal.classes(out, rename={"ant": "wasp"})
    assert {row["label"] for row in rows(finish(out))} == {"wasp", "bee", "cat"}
    assert RunFolder(out).samples == first.samples and len(RunFolder(out).log.labels) == len(
        first.log.labels
    )

    result = run(budget=len(first.log.labels) + 20)
    trained = [row["labels"] for row in result.history if not row.get("finishing")]
    assert trained[-2:] == [len(first.log.labels), len(result.labels)]
    assert len(RunFolder(out).labels_for("train")) == len(result.labels)
    finish(out)
    assert len(RunFolder(out).samples) > len(first.samples)
    assert "risk of 4.5%" not in (tmp_path / "out/certificate.txt").read_text()


@pytest.mark.parametrize("step", ["SampleDrawn", "Asked", "RoundEnded", "FinishSet", "Answered"])
def test_a_finish_that_is_killed_ends_as_an_unbroken_one(step, run):
    usual = Store.commit

    def dying(store, *events):
        usual(store, *events)
        if step in (type(event).__name__ for event in events):
            raise KeyboardInterrupt

    assert_resumes_as_unbroken(run().out, Store, "commit", dying)


def test_a_finish_that_is_killed_while_it_trains_ends_as_an_unbroken_one(run):
    def dying(loop):
        raise KeyboardInterrupt

    assert_resumes_as_unbroken(out := run().out, Loop, "retrain", dying)
    assert [row["labels"] for row in RunFolder(out).history[:2]] == [20, 40]


def test_a_class_keeps_its_recall_and_the_cost_is_told_first(run, truth, cli, tmp_path):
    def recall():
        said = np.array([row["label"] for row in rows(tmp_path / "out/labels.csv")])
        return np.mean(said[truth == "bee"] == "bee")

    finish(run().out, 0.2)
    assert recall() < 0.98
    goal = "finish", "run", "--error", "0.2", "--out", "out", "--recall"
    assert 'Did you mean "bee"' in cli(*goal, "bea=0.98")[2]
    assert "fraction" in cli(*goal, "bee=98")[2]
    assert "With --recall, it should take" in cli(*goal, "bee=0.98")[1]
    assert recall() >= 0.98 and len(RunFolder(tmp_path / "run").log.labels) < 1400
    said = " ".join((tmp_path / "out/certificate.txt").read_text().split())
    assert 'At least 98% of the images of "bee"' in said
    bought = len(RunFolder(tmp_path / "run").log.labels)
    deepal.classes(tmp_path / "run", rename={"bee": "wasp"})
    assert cli(*goal, "wasp=0.98")[0] == 0 and len(RunFolder(tmp_path / "run").log.labels) == bought


def test_disputed_answers_are_asked_again_blind_and_the_bound_counts_the_first(
    run, truth, tmp_path
):
    class Hasty(Labeler):
        """Slips on each tenth item, but only the first time."""

        asked, seen, guessed_again = [], set(), set()

        def submit(self, query):
            self.asked = query.ids.tolist()
            self.guessed_again |= self.seen & self.desk.guesses(self.asked).keys()

        def poll(self):
            ids, self.asked = self.asked, []
            slips = {id for id in ids if id % 10 == 0} - self.seen
            self.seen.update(ids)
            return [Answer(id, NAMES[NAMES.index(truth[id]) - (id in slips)]) for id in ids]

    table = rows(finish(out := run().out, 0.15, labeler=Hasty()))
    after = RunFolder(out)
    changed = [id for id, x in after.log.disputed.items() if x["disputed"] != after.log.labels[id]]
    assert len(changed) > 10 and not Hasty.guessed_again
    assert all(table[id]["label"] == truth[id] for id in changed)
    said = " ".join((tmp_path / "out/certificate.txt").read_text().split())
    assert f"and {len(changed)} changed" in said
    sampled = after.samples[0]["ids"]
    held = int(said.split(" held ")[1].split()[0])
    assert held >= len({*sampled} & {*changed}) > 0
    deepal.classes(out, rename={"ant": "wasp"})
    deepal.classes(out, rename={"bee": "ant"})
    finish(out, 0.15, labeler=Hasty())
    said = " ".join((tmp_path / "out/certificate.txt").read_text().split())
    assert f"held {held} errors" in said and f"and {len(changed)} changed" in said


def test_a_skipped_second_asking_keeps_the_first_answer_and_the_audit_is_left_alone(run):
    noisy = {"labeler": "simulated", "labeler.noise": 0.15, "loop.audit": 100}
    out = run(budget=200, settings=noisy).out
    first = RunFolder(out).log.labels

    class Tired(Labeler):
        asked, seen = [], {*first}

        def submit(self, query):
            self.asked = query.ids.tolist()

        def poll(self):
            ids, self.asked = self.asked, []
            guesses = self.desk.run.source.fetch(np.array(ids, int))[:, :3].argmax(1) if ids else []
            said = [
                None if id in self.seen else NAMES[n] for id, n in zip(ids, guesses, strict=True)
            ]
            self.seen.update(ids)
            return [*map(Answer, ids, said)]

    table, after = rows(finish(out, 0.2, labeler=Tired())), RunFolder(out)
    assert after.log.disputed.keys() & first.keys()
    assert not after.log.disputed.keys() & {*after.audit}
    assert {id: table[id]["label"] for id in first} == first


def test_disputed_answers_come_in_a_sheet_and_keep_their_labels_meanwhile(run, truth):
    out, slips = run().out, []
    run(labeler="files")
    while not finish(out, 0.1):
        now = RunFolder(out)
        answers = {id: truth[id] for id in now.asked(now.round)}
        assert {*now.second_opinions} <= {*now.labels_for("train"), *now.labels_for("finish")}
        if now.second_opinions:
            assert now.finish["expected_range"] == [len(now.log.labels) + len(answers)] * 2
        if now.samples and not slips:
            slips = [*answers][:4]
            answers |= {id: NAMES[NAMES.index(truth[id]) - 1] for id in slips}
        lines = "".join(f"{id},{label}\n" for id, label in answers.items())
        (now.round_folder(now.round) / "query.csv").write_text("id,label\n" + lines)
    assert finish(out, 0.1)
    log = RunFolder(out).log
    assert (again := log.disputed.keys() & {*slips})
    assert all(log.labels[id] == truth[id] for id in again)


def test_the_sample_is_blind_and_skips_get_no_label(run, truth):
    class Person(Labeler):
        asked, guessed = [], set()

        def submit(self, query):
            self.asked = query.ids.tolist()
            self.guessed.update(self.desk.guesses(self.asked))

        def poll(self):
            return [Answer(id, str(truth[id]) if id % 97 else None) for id in self.asked]

    table = rows(finish(out := run().out, labeler=Person()))
    after = RunFolder(out)
    assert Person.guessed and not Person.guessed & {*after.samples[0]["ids"]}
    skipped = {int(row["id"]) for row in table if (row["source"], row["label"]) == ("skipped", "")}
    assert skipped and skipped == after.log.settled - after.log.labels.keys()


def test_sheets_wait_and_copies_and_damaged_files_are_accounted_for(photos, cli, tmp_path):
    (pool := tmp_path / "pool").mkdir()
    for path in photos.glob("train/*/*.png"):
        shutil.copy(path, pool / f"{path.parent.name}-{path.name}")
        shutil.copy(path, pool / f"{path.parent.name}-copy-{path.name}")
    (pool / "broken.png").write_bytes(b"no image")
    start = "run", "data=folder", "data.path=pool", "data.classes=[red,blue]", "model=linear"
    start += "train.steps=10", "loop.initial=6", "out=run"
    goal = "finish", "run", "--error", "0.1", "--out", "out"
    assert cli(*start)[0] == 0 and "has no model yet" in cli(*goal)[2]
    while query := (run := RunFolder(tmp_path / "run")).asked(RunFolder(tmp_path / "run").round):
        assert not (tmp_path / "out/labels.csv").exists()
        answers = "".join(f"{id},{key.partition('-')[0]}\n" for id, key in query.items())
        (run.round_folder(run.round) / "query.csv").write_text("id,label\n" + answers)
        assert cli(*goal)[0] == 0
    table = {row["key"]: row for row in rows(tmp_path / "out/labels.csv")}
    assert (table["broken.png"]["source"], table.pop("broken.png")["label"]) == ("damaged", "")
    assert len(table) == 80 and all(key.startswith(row["label"]) for key, row in table.items())
    assert sum(row["source"] == "human" for row in table.values()) == 2 * len(run.log.labels)
    assert "1 damaged" in " ".join((tmp_path / "out/certificate.txt").read_text().split())


def test_with_several_labels_an_image_is_wrong_if_any_is(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(900, 3))
    x = (rng.normal(size=(900, 3)) + 3.5 * y).astype(np.float32)
    options = {"classes": NAMES, "settings": {"data.multilabel": True}, "verbose": False}
    result = deepal.run("linear", (x, y), budget=60, out=tmp_path / "run", **options)
    table = rows(deepal.finish(result, error=0.03, out=tmp_path / "out", verbose=False))
    said = np.array([[name in row["label"].split("|") for name in NAMES] for row in table])
    assert (said != y).any(1).mean() <= 0.03 < np.mean([row["source"] == "model" for row in table])


def test_bad_goals_and_edited_results_are_refused_before_anything_is_bought(run):
    out = run().out
    for error in (3, -0.1, float("nan"), "0.1"):
        with pytest.raises(UserError, match="fraction"):
            finish(out, error)
    labels = finish(out, 0.2)
    labels.write_text(mine := labels.read_text() + "mine\n")
    bought = RunFolder(out).log.labels
    with pytest.raises(UserError, match="would be overwritten"):
        finish(out, 0.01)
    assert labels.read_text() == mine and RunFolder(out).log.labels == bought


def test_replaced_images_are_labelled_anew_and_touched_ones_cost_nothing(tmp_path):
    rng, pool, truth = np.random.default_rng(0), tmp_path / "pool", {}

    def draw(name, colour):
        pixels = rng.integers(100, size=(4, 4, 3)) + np.array([150, 0, 0])
        Image.fromarray(np.uint8(pixels if colour == "red" else pixels[..., ::-1])).save(
            pool / name
        )
        truth[name] = colour

    pool.mkdir()
    for number in range(400):
        draw(f"{number:03d}.png", ["red", "blue"][number % 2])
    (pool / "broken.png").write_bytes(b"no image")
    settings = {"labeler": "function", "labeler.function": "tests.formats.oracle:by_colour"}
    options = {"classes": ["red", "blue"], "budget": 20, "settings": settings, "verbose": False}
    out = deepal.run("linear", pool, out=tmp_path / "run", **options).out
    first = rows(finish(out, 0.05))
    (pool / "001.png").touch()
    assert rows(finish(out, 0.05)) == first and first[-1]["source"] == "damaged"

    unsampled = np.setdiff1d(np.arange(400), spread(401, 64))
    for row in [first[id] for id in unsampled if first[id]["source"] == "model"][:100]:
        draw(row["key"], "red" if row["label"] == "blue" else "blue")
    assert {row["key"]: row["label"] for row in rows(finish(out, 0.05))[:-1]} == truth
    assert len(RunFolder(out).samples) == 2


def test_an_added_class_takes_a_new_sample(run, tmp_path):
    finish(out := run().out)
    samples = len(RunFolder(out).samples)
    deepal.classes(out, add="dog")
    finish(out)
    assert len(RunFolder(out).samples) > samples
    assert "before a class was added" in " ".join(
        (tmp_path / "out/certificate.txt").read_text().split()
    )
    assert [row["labels"] for row in RunFolder(out).history[:2]] == [20, 40]


def test_a_raised_budget_ends_a_finish_that_waits(run, truth):
    out = run().out
    assert run(labeler="files").out == out and finish(out) is None
    asked = RunFolder(out).open_query().ids[:30]
    (out / "rounds/002/query.csv").write_text(
        "id,label\n" + "".join(f"{id},{truth[id]}\n" for id in asked)
    )
    for _ in range(2):
        result = run(budget=60, labeler="files")
        assert not result.waiting and result.history[-1]["labels"] == 70
        assert len(RunFolder(out).labels_for("train")) == 70


def test_a_change_of_classes_takes_back_that_it_is_done(run, cli):
    finish(root := run().out, 0.2)
    assert "Done" in cli("status", root)[1]
    cli("classes", root, "--rename", "ant", "bee")
    assert "repeat the `deepal finish` command" in cli("status", root)[1]


def test_files_that_change_while_it_asks_get_no_label_from_the_model(photos, tmp_path):
    root = deepal.run("linear", photos, budget=20, out=tmp_path / "run", verbose=False).out
    asked = {line["key"] for line in RunFolder(root).log.latest.values()}
    gone, replaced = [
        f for f in photos.glob("train/*/*") if f"{f.relative_to(photos)}" not in asked
    ][:2]

    class Meddler(Labeler):
        def submit(self, query):
            self.ids = query.ids.tolist()
            gone.unlink(missing_ok=True)
            Image.new("RGB", (16, 16), "green").save(replaced)

        def poll(self):
            keys = {id: self.desk.source.key(id) for id in getattr(self, "ids", ())}
            return [Answer(id, key.split("/")[1]) for id, key in keys.items()]

    done = {row["key"]: row["source"] for row in rows(finish(root, 0.3, labeler=Meddler()))}
    assert [done[f"{file.relative_to(photos)}"] for file in (gone, replaced)] == ["missing"] * 2


def test_several_classes_an_image_need_a_new_sample(run):
    finish(out := run().out)
    samples, earlier = len(RunFolder(out).samples), [*RunFolder(out).log.labels]
    run(accept_changes=True, settings={"data.multilabel": True})
    finish(out)
    assert len(RunFolder(out).samples) > samples
    assert all(RunFolder(out).log.asked_again[id] for id in earlier)


@pytest.mark.parametrize("begun", [False, True])
def test_a_class_that_was_split_is_learnt_before_the_model_is_fixed(begun, truth, tmp_path):
    x, out = tmp_path / "pool.npz", tmp_path / "run"
    np.savez(x, x_train=np.load(tmp_path / "x.npz")["x_train"])

    def answer(names):
        run = RunFolder(out)
        lines = "".join(f"{id},{names[id]}\n" for id in run.asked(run.round))
        (run.round_folder(run.round) / "query.csv").write_text("id,label\n" + lines)

    while deepal.run("linear", x, classes=["ant", "rest"], initial=40, budget=40, out=out).waiting:
        answer(np.where(truth == "ant", "ant", "rest"))
    if begun:
        assert finish(out) is None
        first = RunFolder(out).open_query().ids[truth[RunFolder(out).open_query().ids] != "ant"][0]
        (out / "rounds/001/query.csv").write_text(f"id,label\n{first},rest")
        assert finish(out) is None
    deepal.classes(out, add=["bee", "cat"], remove="rest")
    awaited = RunFolder(out).awaited
    assert finish(out) is finish(out) is None and [*RunFolder(out).asked(1 + begun)] == awaited
    answer(truth)
    while not (done := finish(out)):
        answer(truth)
    assert {row["label"] for row in rows(done) if row["source"] == "model"} == {*NAMES}
    assert sum(row["source"] == "human" for row in rows(done)) < 800
    assert len(deepal.search(out, like="0", top=1500)) == 1500


@pytest.mark.parametrize("lost", ["all", "half"])
def test_images_that_vanish_meanwhile_count_again_once_they_are_back(lost, photos, tmp_path):
    pool, away = photos / "train", tmp_path / "away"
    options = {"classes": ["red", "blue"], "initial": 4, "batch": 4, "budget": 24}

    class Person(Labeler):
        asked = ()

        def submit(self, query):
            self.asked = query.ids.tolist()
            if not away.exists():
                away.mkdir()
                for file in sorted(pool.glob("*/*"))[:: 1 if lost == "all" else 2]:
                    file.rename(away / f"{file.parent.name} {file.name}")

        def poll(self):
            return [Answer(id, self.desk.source.key(id).partition("/")[0]) for id in self.asked]

    def run():
        return deepal.run("linear", pool, labeler=Person(), out=tmp_path / "run", **options)

    with pytest.raises(UserError, match="are gone") if lost == "all" else nullcontext():
        run()
    for file in away.iterdir():
        file.rename(pool / file.name.replace(" ", "/"))
    table = rows(finish(run().out, 0.2, labeler=Person()))
    assert len(table) == 40 and all(row["key"].split("/")[0] == row["label"] for row in table)


def test_deleting_what_a_finish_bought_adds_no_training_label(photos, tmp_path):
    def run():
        return deepal.run("linear", photos, budget=20, accept_changes=True, out=tmp_path / "run")

    trained = run().labels
    finish(tmp_path / "run", 0)
    after = RunFolder(tmp_path / "run")
    for id in [*after.log.labels.keys() - trained.keys()][:8] + [*trained][:1]:
        (photos / after.key(id)).unlink()
    assert run().history[0]["labels"] == 20


def test_the_cost_is_told_once_a_removed_class_is_answered(run, cli):
    deepal.classes(run(), remove="ant")
    printed = cli("finish", "run", "--error", "0.04", "--out", "out")[1]
    assert printed.index("asked for again") < printed.index("should take about")
