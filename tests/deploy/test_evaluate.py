"""`deepal evaluate`, and `predict` from Python."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics

import deepal
from deepal import UserError

NAMES = ["<b>ant", "=bee", "cat"]


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_figures_are_those_of_scikit_learn(blobs, blobs_file, tmp_path):
    options = {"classes": NAMES, "budget": 60, "settings": {"loop.audit": 20}, "verbose": False}
    result = deepal.run("linear", blobs_file, out=tmp_path / "run", **options)
    found, truth = deepal.evaluate(result.out), np.array(NAMES)[blobs[3]]
    predicted = deepal.predict(result.out, blobs_file, probabilities=True)
    guesses, chances = [row[1] for row in predicted], np.array([row[3:] for row in predicted])
    with torch.no_grad():
        assert chances == pytest.approx(result.model(torch.tensor(blobs[2])).softmax(1), abs=1e-5)
    assert found.figures["accuracy"] == result.history[-1]["accuracy"] < 1
    expected = metrics.precision_recall_fscore_support(truth, guesses, labels=NAMES)
    for row, precision, recall, _, items in zip(found.classes, *expected, strict=True):
        assert (row["precision"], row["recall"], row["items"]) == (precision, recall, items)
        ends = binomtest(round(recall * items), int(items)).proportion_ci()
        assert (row["recall_low"], row["recall_high"]) == pytest.approx(ends)
    matrix = metrics.confusion_matrix(truth, guesses, labels=NAMES)
    for row in rows(found.out / "confusion.csv"):
        label, guess = (NAMES.index(row[name].lstrip("'")) for name in ("label", "prediction"))
        assert int(row["items"]) == matrix[label, guess] and row["label"][0] != "="
    assert len(rows(found.out / "mistakes.csv")) == 100 - matrix.trace()
    assert sum(int(row["items"]) for row in rows(found.out / "calibration.csv")) == 100
    assert "<b>ant" not in (found.out / "evaluation.html").read_text().replace("<b>&lt;", "")
    audited = deepal.evaluate(result.out, audit=True).figures
    assert (audited["items"], audited["accuracy"]) == (20, result.history[-1]["audit_accuracy"])

    np.savez(tmp_path / "pool.npz", x=blobs[0][::-1], y=blobs[1][::-1])
    assert deepal.evaluate(result.out, tmp_path / "pool.npz").figures["items"] == 200 - 40


def test_no_trained_image_counts_under_any_name_or_format(photos, tmp_path, cli):
    options = {"budget": 10, "initial": 10, "settings": {"train.steps": 10}, "verbose": False}
    result = deepal.run("linear", photos, out=tmp_path / "run", **options)
    for path in photos.glob("train/*/*.png"):
        (folder := tmp_path / "again" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(folder / f"other-{path.stem}.bmp")
    (folder / "broken.png").write_bytes(b"no image")
    status, printed, _ = cli("evaluate", "run", "--out", "found", "again")
    assert status == 0 and "of 30 items" in printed and "10 items from the model's" in printed
    assert "1 damaged" in printed
    assert deepal.evaluate(result, photos).figures["items"] == 10
    assert deepal.evaluate(result, photos / "train").figures["items"] == 30

    shutil.copytree(photos / "test/red", flat := tmp_path / "flat")
    with pytest.raises(UserError, match="nothing to measure"):
        deepal.evaluate(result, flat)
    (flat / "labels.csv").write_text("key,label\n00.png,red\n01,blue\n")
    found = deepal.evaluate(result, flat)
    assert found.figures["accuracy"] == 0.5
    assert "image/jpeg" in (found.out / "evaluation.html").read_text()
    shutil.copytree(flat, tmp_path / "again/blu")
    with pytest.raises(UserError, match='Did you mean "blue"'):
        deepal.evaluate(result, tmp_path / "again")


def test_a_module_and_several_labels_from_python(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(200, 3))
    x = (rng.normal(size=(200, 3)) + 3 * y).astype(np.float32)
    settings = {"data.multilabel": True, "train.steps": 30, "train.lr": 0.1}
    data, options = (x[:100], y[:100], x[100:], y[100:]), {"budget": 20, "verbose": False}
    result = deepal.run(
        torch.nn.Linear(3, 3), data, out=tmp_path / "run", settings=settings, **options
    )
    with torch.no_grad():
        guesses = (result.model(torch.tensor(x[100:])) > 0).numpy()
    found = deepal.evaluate(result)
    assert found.figures["accuracy"] == metrics.accuracy_score(y[100:], guesses)
    recalls = metrics.recall_score(y[100:], guesses, average=None)
    assert [row["recall"] for row in found.classes] == pytest.approx(recalls)
    np.save(tmp_path / "x.npy", x)
    for _ in range(2):
        file = tmp_path / "p.csv"
        assert deepal.predict(result, tmp_path / "x.npy", out=file, probabilities=True) == 200
    assert [*rows(file)[0]] == ["key", "label", "confidence", "p(0)", "p(1)", "p(2)"]
    assert deepal.report(tmp_path).exists()


def test_the_ids_of_a_labels_csv_are_names_of_files(photos, tmp_path):
    run = deepal.run("linear", photos, budget=20, out=tmp_path / "r", verbose=False).out
    (folder := tmp_path / "numbered").mkdir()
    truth = {}
    for number, file in enumerate(sorted(photos.glob("test/*/*")), start=5):
        truth[number] = file.parent.name
        shutil.copy(file, folder / f"{number}.png")

    def figures(header, row):
        lines = (
            row.format(n=n, label=label, by=("human", "model")[n % 2]) for n, label in truth.items()
        )
        (folder / "labels.csv").write_text("\n".join([header, *lines]))
        found = deepal.evaluate(run, folder).figures
        return found["items"], found["accuracy"]

    assert figures("id,label", "{n},{label}") == (10, 1)
    assert figures("id,filename,label", "0,{n}.png,{label}") == (10, 1)
    assert figures("id,key,label,source", "{n},{n}.png,{label},{by}") == (5, 1)
    with pytest.raises(UserError, match="does not name one item"):
        figures("id,key,label", "{n},other{n}.png,{label}")
