"""Classes are renamed, merged and removed, and every label follows."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deepal
from deepal import UserError
from deepal.store import RunFolder
from deepal.store.classes import Classes
from deepal.store.committing import change_classes

NAMES = ["ant", "bee", "cat"]


@pytest.fixture
def run(blobs, tmp_path):
    np.savez(tmp_path / "x.npz", **dict(zip(deepal.data.arrays.NAMES, blobs, strict=True)))

    def call(budget=40, **options):
        given = {"classes": NAMES, "out": tmp_path / "run", "budget": budget} | options
        return deepal.run("linear", tmp_path / "x.npz", verbose=False, **given)

    return call


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def fill(sheet, labels):
    sheet.write_text("id,label\n" + "".join(f"{id},{label}\n" for id, label in labels.items()))


def test_a_swap_and_a_merge_keep_the_simulation_and_the_test_set_true(run, blobs):
    out, (_, y, x_test, y_test) = run().out, blobs
    log = (out / "labels.jsonl").read_bytes()
    deepal.classes(out, rename={"ant": "x", "bee": "ant", "x": "bee"})
    assert "accuracy" not in RunFolder(out).figures
    assert list(deepal.classes(out, rename={"cat": "ant"})) == ["bee", "ant"]
    result, now = run(60), np.array(["bee", "ant", "ant"])
    assert len(result.labels) == 60 and all(now[y[id]] == x for id, x in result.labels.items())
    guesses = result.model(deepal.data.ArraySource(x_test).sample(100)).argmax(1).numpy()
    assert result.history[-1]["accuracy"] == np.mean(guesses == (y_test > 0)) > 0.85
    assert (out / "labels.jsonl").read_bytes().startswith(log)


def test_a_removed_class_is_skipped_by_a_simulation_and_leaves_the_test_set(run, blobs):
    deepal.classes(run().out, remove="ant")
    result = run()
    assert len(result.labels) == 40 and set(result.labels.values()) == {"bee", "cat"}
    assert result.history[-1]["accuracy"] > 0.85


def test_a_function_keeps_its_class_numbers(run):
    def oracle(items):
        return items[:, :3].argmax(1)

    deepal.classes(run(labeler=oracle).out, rename={"ant": "cat"})
    result = run(60, labeler=oracle)
    x = np.load(result.out.parent / "x.npz")["x_train"]
    assert all(["cat", "bee", "cat"][x[id, :3].argmax()] == n for id, n in result.labels.items())


def test_old_sheets_bring_no_name_back_and_a_removed_class_is_asked_again(run, blobs, tmp_path):
    def step():
        return run(labeler="files", batch=8, initial=9, settings={"data.labels": str(imported)})

    imported, out = tmp_path / "mine.csv", tmp_path / "run"
    fill(imported, {})
    step()
    first = dict(zip(RunFolder(out).asked(0), NAMES * 3, strict=True))
    fill(out / "rounds/000/query.csv", first)
    fill(imported, {199: "ant"})
    step()
    second = dict.fromkeys(RunFolder(out).asked(1), "ant")
    deepal.classes(out, rename={"ant": "wasp"}, remove="bee")
    fill(out / "rounds/001/query.csv", second)  # By someone who has not heard of the change.

    expected = {id: x.replace("ant", "wasp") for id, x in (first | second | {199: "ant"}).items()}
    removed = {id for id, name in expected.items() if name == "bee"}
    for _ in range(2):
        assert step().labels == {id: x for id, x in expected.items() if id not in removed}
    assert removed < RunFolder(out).asked(2).keys()
    deepal.classes(out, add="ant")
    assert "ant" not in step().labels.values()
    fill(out / "rounds/002/query.csv", dict.fromkeys(removed, "bee"))
    with pytest.raises(UserError, match="'bee' was removed"):
        step()


def test_class_folders_follow_and_do_not_overrule_a_correction(photos, tmp_path):
    (photos / "train/red/00.png").rename(photos / "loose.png")
    options = {"out": tmp_path / "run", "budget": 40, "settings": {"train.steps": 2}}
    deepal.run("linear", photos, **options)
    deepal.classes(options["out"], rename={"red": "x", "blue": "red", "x": "blue"})
    result, run = deepal.run("linear", photos, **options), RunFolder(options["out"])
    assert all(name not in run.key(id) for id, name in result.labels.items())


def test_predict_and_export_retrain_first(run, cli):
    run()
    status, said, _ = cli("classes", "run", "--add", "eel", "--rename", "ant", "wasp")
    assert status == 0 and 'Renamed "ant" to "wasp"' in said and "0  eel" in said
    assert "Retraining it first" in cli("predict", "run", "x.npz", "--out", "p.csv")[2]
    assert {row["label"] for row in rows(run().out.parent / "p.csv")} == {"wasp", "bee", "cat"}
    assert "Retraining" not in cli("export", "run", "--out", "model")[2]
    cli("classes", "run", "--remove", "eel")
    assert "Retraining it first" in cli("export", "run", "--out", "model")[2]
    about = json.loads((run().out.parent / "model/model.json").read_text())
    assert about["classes"] == ["wasp", "bee", "cat"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--rename", "ant", "x", "--remove", "bea"], 'Did you mean "bee"'),
        (["--remove", "ant", "--remove", "bee"], "two classes or more"),
        (["--rename", "ant", "BEE"], "is taken"),
        (["--add", "x" * 101], "100 characters"),
        (["--add", " "], "cannot name a class"),
    ],
)
def test_a_refused_change_changes_nothing(run, cli, words, said):
    out = run(20).out
    before = [(out / name).read_bytes() for name in ("manifest.json", "labels.jsonl")]
    status, _, error = cli("classes", "run", *words)
    assert status == 2 and said in error
    assert [(out / name).read_bytes() for name in ("manifest.json", "labels.jsonl")] == before


def test_a_swap_is_one_commit(run):
    before = run(20)
    commits = (log := before.out / "events.jsonl").read_bytes().count(b"\n")
    change_classes(before.out, [], [("ant", "x"), ("bee", "ant"), ("x", "bee")], [])
    assert log.read_bytes().count(b"\n") == commits + 1
    swapped = {"ant": "bee", "bee": "ant", "cat": "cat"}
    assert RunFolder(before.out).log.labels == {id: swapped[x] for id, x in before.labels.items()}


def test_junk_is_learnt_and_then_asked_for_no_more(blobs, tmp_path):
    junk = np.random.default_rng(0).normal(size=(200, 6)) / 2 + [0, 0, 0, 6, 6, 0]

    def oracle(items):
        return ["none of these" if x[3:5].sum() > 7 else NAMES[x[:3].argmax()] for x in items]

    x = np.r_[blobs[0], junk].astype("f")
    result = deepal.run("linear", x, classes=NAMES, labeler=oracle, budget=80, out=tmp_path)
    run = RunFolder(tmp_path)
    assert run.classes == [*NAMES, "none of these"]
    assert (result.model(deepal.data.ArraySource(junk).sample(200)).argmax(1) == 3).all()
    assert sum(id >= 200 for round in (2, 3) for id in run.asked(round)) <= 4


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from([*"abcdef", None]))))
def test_the_datas_names_end_where_a_label_that_follows_each_change_does(changes):
    classes, followed = Classes([*"abcd"]), {name: name for name in "abcd"}
    for old, new in changes:
        if old in classes.names and old != new and len(classes.names) > 2:
            classes = classes.changing(old, new)
            followed = {k: new if now == old else now for k, now in followed.items()}
    assert classes.of_data([*"abcd"]) == followed
    assert classes.with_data([*"abcd"], False).names == classes.names


def test_junk_is_a_new_class_after_the_first_was_renamed(run):
    out = run(labeler="files", initial=4, batch=4).out
    first = RunFolder(out).open_query().ids.tolist()
    fill(out / "rounds/000/query.csv", dict(zip(first, [*NAMES, "none of these"], strict=True)))
    run(labeler="files", initial=4, batch=4)
    deepal.classes(out, rename={"none of these": "bird"})
    second = RunFolder(out).open_query().ids.tolist()[:2]
    fill(out / "rounds/001/query.csv", dict.fromkeys(second, "none of these"))
    labels = run(labeler="files", initial=4, batch=4).labels
    assert [labels[id] for id in (first[3], *second)] == ["bird", "none of these", "none of these"]


def test_a_function_that_names_classes_follows_a_name_that_was_reused(run):
    def oracle(items):
        return [NAMES[number] for number in items[:, :3].argmax(1)]

    before = run(labeler=oracle)
    deepal.classes(before.out, rename={"ant": "wasp", "bee": "ant"})
    x, now = np.load(before.out.with_name("x.npz"))["x_train"], ["wasp", "ant", "cat"]
    assert all(
        now[x[id, :3].argmax()] == name for id, name in run(80, labeler=oracle).labels.items()
    )


def test_a_change_of_case_does_not_let_an_old_sheet_overrule_a_correction(run, tmp_path):
    out = run(labeler="files").out
    id = int(RunFolder(out).open_query().ids[0])
    fill(out / "rounds/000/query.csv", {id: "Ant"})
    run(labeler="files")
    fill(tmp_path / "later.csv", {id: "bee"})
    assert run(labeler="files", settings={"data.labels": tmp_path / "later.csv"}).labels == {
        id: "bee"
    }
    deepal.classes(out, rename={"ant": "Ant"})
    assert run(labeler="files").labels == {id: "bee"}


def test_the_class_that_is_searched_for_cannot_be_removed(run):
    out = run(strategy="search", settings={"strategy.target": "ant"}).out
    deepal.classes(out, rename={"ant": "wasp"})
    with pytest.raises(UserError, match="searches for"):
        deepal.classes(out, remove="wasp")


def test_a_class_that_is_added_again_after_a_merge_takes_back_its_test_items(run):
    before = run()
    deepal.classes(before, rename={"ant": "bee"})
    run()
    deepal.classes(before, add="ant")
    for name in ("ant", "wasp"):
        assert run().history[-1]["accuracy"] > 0.85
        assert {row["name"] for row in deepal.evaluate(before.out).classes if row["items"]} == {
            name,
            "bee",
            "cat",
        }
        deepal.classes(before, rename={name: f"{name} 2" if name == "wasp" else "wasp"})


def test_a_swap_that_would_merge_is_refused(run):
    with pytest.raises(UserError, match="To swap two names"):
        deepal.classes(out := run().out, rename={"ant": "bee", "bee": "ant"})
    assert RunFolder(out).classes == NAMES


def test_a_result_stands_for_a_run_on_python_objects(blobs, blobs_file, tmp_path):
    result = deepal.run("linear", blobs, budget=40, out=tmp_path / "run", verbose=False)
    assert [*deepal.classes(result, rename=[(0, "zero")], remove=1)] == ["zero", "2"]
    assert {row[1] for row in deepal.predict(result, blobs_file)} == {"zero", "2"}
    assert deepal.search(result, like="7", top=1)[0][0] == 7
    assert deepal.report(result).exists()


def test_a_class_that_was_added_again_stays_so_through_later_changes():
    classes = Classes(["cat", "kitten", "cub", "dog"]).changing("kitten", "cat").adding("kitten")
    classes = classes.changing("cub", "kitten").changing("kitten", "young")
    saved = Classes(**classes.record())
    assert [*saved.of_data(classes.original).values()] == ["cat", "young", "young", "dog"]


def test_an_older_result_takes_the_run_as_it_is_now(photos, tmp_path):
    def run(model):
        given = {"accept_changes": True, "budget": 20, "out": tmp_path / "run"}
        return deepal.run(model, photos, settings={"train.steps": 2}, **given)

    older = run("linear")
    (photos / "test/red/00.png").rename(photos / "train/red/new.png")
    run("mlp")
    assert len(deepal.search(older, like="train/red/new.png")) == 41
    after = RunFolder(older.out)
    assert after.config.choices.model == "mlp" and not after.left_out


def test_synthesis_resumes_after_a_class_is_removed(blobs, tmp_path):
    def run(names):
        def oracle(items):
            return [names[number] for number in items[:, :3].argmax(1)]

        given = {"classes": NAMES, "labeler": oracle, "budget": 60, "out": tmp_path / "run"}
        return deepal.synthesize("linear", blobs[0], **given).labels

    before = run(NAMES)
    deepal.classes(tmp_path / "run", add="eel", remove="cat")
    expected = {id: name.replace("cat", "eel") for id, name in before.items()}
    assert run(["ant", "bee", "eel"]) == run(["ant", "bee", "eel"]) == expected
