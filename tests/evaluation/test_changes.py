"""A model and its figures follow added images, added classes and corrections."""

import csv

import numpy as np
from PIL import Image

import deepal
from deepal.reporting.status import describe
from deepal.store import RunFolder


def test_added_images_take_a_stop_back_and_void_the_audit(tmp_path):
    rng, y = np.random.default_rng(0), np.r_[np.arange(300) % 2, 2 + np.arange(300) % 2]
    x = (rng.normal(size=(4, 16))[y] + 0.5 * rng.normal(size=(600, 16))).astype("f")

    def run(rows, budget):
        given = {"classes": [*"abcd"], "budget": budget, "out": tmp_path, "accept_changes": True}
        settings = {"loop.audit": 30, "stop.accuracy": 0.9}
        deepal.run("linear", (x[:rows], y[:rows]), settings=settings, **given)
        return RunFolder(tmp_path)

    assert "stop.accuracy" in run(300, 200).stopped
    broke = run(600, 50)
    assert "audit_accuracy" not in broke.figures and "30 of the added images" in describe(broke)
    grown = run(600, 200)
    assert "stop.accuracy" in grown.stopped and grown.figures["audit_items"] == 60
    assert {*grown.labels_for("train").values()} == {*"abcd"}


def test_a_later_class_is_unknown_until_asked_again_and_the_likeliest_come_first(tmp_path, cli):
    rng = np.random.default_rng(0)
    truth = rng.random((600, 3)) < 0.4
    x = (np.c_[truth * 5.0, np.zeros((600, 9))] + rng.normal(size=(600, 12))).astype("f")
    np.savez(tmp_path / "pool.npz", x_train=x)
    rows, names = {row.tobytes(): n for n, row in enumerate(x)}, ["a", "b"]

    def person(items):
        said = (truth[rows[item.numpy().tobytes()]] for item in items)
        return [[name for name, has in zip(names, row, strict=False) if has] for row in said]

    def run(budget):
        given = {"classes": ["a", "b"], "labeler": person, "out": tmp_path / "run", "batch": 40}
        return deepal.run("linear", tmp_path / "pool.npz", budget=budget, settings=several, **given)

    several = {"data.multilabel": True}
    early = [*run(140).labels]
    cli("classes", "run", "--add", "c")
    names.append("c")
    assert RunFolder(tmp_path / "run").unknown == {id: {"c"} for id in early}
    result = run(220)
    folder = RunFolder(tmp_path / "run")
    again = [id for id in folder.asked(folder.round - 1) if id in early]
    assert len(again) == 20 and truth[again, 2].mean() > 0.85 and len(folder.unknown) == 100
    guesses = np.array(["c" in row[1] for row in deepal.predict(result, tmp_path / "pool.npz")])
    assert np.mean(guesses[[*folder.unknown]] == truth[[*folder.unknown], 2]) > 0.9

    deepal.finish(result, error=0.05, out=tmp_path / "all", labeler=person)
    for row in csv.DictReader((tmp_path / "all/labels.csv").open()):
        assert row["source"] != "human" or ("c" in row["label"]) == truth[int(row["id"]), 2]


def several_labels(tmp_path):
    """A run of 100 labels in a and b, to which c is then added. Returns the truth and its call."""
    rng = np.random.default_rng(0)
    truth = rng.random((400, 3)) < [0.5, 0.4, 0.15]
    x = (np.c_[truth * 5.0, np.zeros((400, 13))] + rng.normal(size=(400, 16))).astype("f")
    np.savez(tmp_path / "pool.npz", x_train=x)

    def run(with_c=()):
        said = (zip("abc" if id in with_c else "ab", truth[id], strict=False) for id in range(100))
        labels = ("|".join(name for name, has in row if has) or "none" for row in said)
        rows = "".join(f"{id},{label}\n" for id, label in enumerate(labels))
        (tmp_path / "given.csv").write_text("key,label\n" + rows)
        settings = {"data.multilabel": True, "data.labels": tmp_path / "given.csv"}
        given = {"classes": ["a", "b"], "budget": 100, "out": tmp_path / "run"}
        deepal.run("linear", tmp_path / "pool.npz", settings=settings, **given)

    run()
    deepal.classes(tmp_path / "run", add="c")
    return truth, run


def test_a_class_that_is_only_ticked_where_it_shows_is_not_given_to_all(tmp_path):
    truth, run = several_labels(tmp_path)
    run(with_c=np.flatnonzero(truth[:, 2]))
    guesses = ["c" in row[1] for row in deepal.predict(tmp_path / "run", tmp_path / "pool.npz")]
    assert np.mean(guesses == truth[:, 2]) > 0.95


def test_labels_stay_in_use_while_they_are_asked_for_again(tmp_path):
    several_labels(tmp_path)
    labels = RunFolder(out := tmp_path / "run").labels_for("train")
    deepal.finish(out, error=0.05, out=tmp_path / "all")
    assert len(RunFolder(out).awaited) == 100 and RunFolder(out).labels_for("train") == labels
    assert len(deepal.predict(out, tmp_path / "pool.npz")) == 400
    deepal.classes(out, remove="c")
    assert RunFolder(out).log.labels == labels and not RunFolder(out).awaited


def test_corrections_reach_the_model_in_mid_batch(blobs, tmp_path):
    x, y, _, _ = blobs
    np.savez(file := tmp_path / "pool.npz", x_train=x)
    classes = [str(number) for number in range(y.max() + 1)]

    def answer(shift):
        ids = RunFolder(tmp_path / "run").asked(0)
        rows = "".join(f"{id},{id},{(y[id] + shift) % len(classes)}\n" for id in ids)
        (tmp_path / "run/rounds/000/query.csv").write_text("id,key,label\n" + rows)
        deepal.run("linear", file, classes=classes, out=tmp_path / "run")
        assert RunFolder(tmp_path / "run").round == 1
        return np.mean([int(row[1]) for row in deepal.predict(tmp_path / "run", file)] == y)

    deepal.run("linear", file, classes=classes, out=tmp_path / "run")
    assert answer(shift=1) < 0.2 and answer(shift=0) > 0.8


def test_a_new_run_sees_the_edge_of_a_photo(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        for channel in (0, 1):
            (folder := tmp_path / "photos" / split / str(channel)).mkdir(parents=True)
            for number in range(10):
                pixels = rng.integers(0, 55, (6, 9, 3), np.uint8).repeat(40, 0).repeat(40, 1)
                pixels[:, :55, channel] += 200
                Image.fromarray(pixels).save(folder / f"{number}.png")
    given = {"budget": 20, "out": tmp_path / "run", "settings": {"data.size": 16}}
    assert deepal.run("linear", tmp_path / "photos", **given).history[-1]["accuracy"] == 1
