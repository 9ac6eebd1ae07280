"""A confidence is a precision, also for a rare class or a strange item, wherever it is given."""

import csv
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import deepal
from deepal.data.framing import Framing
from deepal.data.tensor_framing import framed
from deepal.models.confidence import Confidence
from deepal.store import RunFolder
from deepal.store.checkpoints import confidence_in, load_weights
from deepal.wiring.reopen import reopened


def clusters(counts, seed, apart=1.0):
    centres = apart * np.random.default_rng(0).normal(size=(len(counts), 32))
    y = np.repeat(np.arange(len(counts)), counts)
    return (centres[y] + np.random.default_rng(seed).normal(size=(len(y), 32))).astype("f"), y


def predicted(run, x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    rows = deepal.predict(run, tmp_path / "x.npy", probabilities=True)
    columns = [*zip(*rows, strict=True)]
    return np.array(columns[1], int), np.array(columns[2]), np.array(columns[3:]).T


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_strange_item_keeps_its_label_and_loses_its_confidence(model, classes, tmp_path):
    x, y = clusters([100] * classes, 1)
    result = deepal.run(model, (x, y), budget=40, out=tmp_path / "run")
    usual = clusters([40] * classes, 2)[0]
    labels, confidence, chances = predicted(result, np.r_[usual, 6 * usual], tmp_path)
    with torch.no_grad():
        assert (
            labels.tolist()
            == result.model(torch.tensor(np.r_[usual, 6 * usual])).argmax(1).tolist()
        )
    assert (
        np.median(confidence[: len(usual)]) > 0.9 and np.mean(confidence[: len(usual)] < 0.6) < 0.06
    )
    assert confidence[len(usual) :].max() < 1 / classes + 0.05
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)


def test_an_item_that_is_a_little_strange_stays_behind_those_that_may_have_the_class():
    confidence = Confidence(familiarity=lambda vectors: vectors)
    logits, familiarity = (
        torch.tensor([[0.1], [1e-4], [1e-4]]).logit(),
        torch.tensor([1, 0.7, 0.02]),
    )
    possible, unusual, strange = confidence(logits, familiarity, True).flatten().tolist()
    assert unusual < possible == pytest.approx(0.1) and strange == pytest.approx(0.5, abs=0.03)


def test_the_page_doubts_a_strange_item_that_was_added_and_the_run_asks_for_it(tmp_path, caplog):
    x, y = clusters([150, 150], 1)
    np.savez(file := tmp_path / "pool.npz", x_train=x, y_train=y)
    deepal.run("linear", file, budget=40, out=tmp_path / "run")
    more, labels = clusters([50, 50], 2)
    more[:12] += 4 * np.random.default_rng(0).normal(size=32).astype("f")
    np.savez(file, x_train=np.r_[x, more], y_train=np.r_[y, labels])
    with reopened_after(file, tmp_path, caplog) as loop:
        guesses = loop.trainer.opinions(np.arange(300, 312))
    assert max(guess.confidence for guess in guesses.values()) < 0.55
    assert "Of 100 added images, 12 are unlike" in caplog.text
    deepal.run("linear", file, budget=60, out=tmp_path / "run")
    assert len({*RunFolder(tmp_path / "run").asked(2)} & {*range(300, 312)}) >= 10


def reopened_after(file, tmp_path, caplog):
    with caplog.at_level("INFO"):
        deepal.run("linear", file, budget=40, out=tmp_path / "run", accept_changes=True)
    return reopened(tmp_path / "run")


def test_a_rare_class_is_favoured_by_its_label_and_both_exports_agree(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    x, y = clusters([1500, 1500, 20], 1, apart=0.4)
    (tmp_path / "known.csv").write_text(
        "key,label\n" + "".join(f"{3000 + n},2\n" for n in range(3))
    )
    settings = {"data.labels": tmp_path / "known.csv"}
    result = deepal.run("linear", (x, y), budget=100, out=tmp_path / "run", settings=settings)
    new, truth = clusters([3000, 3000, 40], 2, apart=0.4)
    labels, confidence, _ = predicted(result, new, tmp_path)
    assert np.mean(labels[truth == 2] == 2) > 0.5
    assert confidence[labels == 2].mean() == pytest.approx(
        np.mean(truth[labels == 2] == 2), abs=0.15
    )

    new = np.r_[new, 5 * new[::50]]
    labels, _, chances = predicted(result, new, tmp_path)
    assert (labels != chances.argmax(1)).any()
    session = runtime.InferenceSession(deepal.export(result, out=tmp_path / "a", format="onnx"))
    found, decided = session.run(["probabilities", "label"], {"items": new})
    program = torch.export.load(deepal.export(result, out=tmp_path / "b")).module()
    for exported in (found, program(torch.tensor(new)).detach()):
        np.testing.assert_allclose(exported, chances, atol=1e-3)
    program.marks_label.fill_(1)
    assert decided.tolist() == program(torch.tensor(new)).argmax(1).tolist() == labels.tolist()


def test_weights_that_were_saved_without_a_confidence_keep_their_probabilities():
    logits = torch.randn(5, 3)
    found = confidence_in({}, "confidence")
    assert isinstance(found, Confidence) and torch.equal(
        found(logits, None, False), logits.softmax(1)
    )


def test_a_damaged_confidence_is_noticed(tmp_path):
    deepal.run("linear", clusters([50, 50], 1), budget=20, out=tmp_path)
    file = tmp_path / "model.safetensors"
    note = load_weights(file)[1]["confidence"].encode()
    file.write_bytes(file.read_bytes().replace(note, note[:-40] + note[-40:].swapcase()))
    assert load_weights(file) == ({}, {})


@pytest.mark.parametrize("size", [(90, 60), (61, 200), (64, 33), (64, 35), (20, 20), (500, 3)])
def test_a_tensor_is_padded_as_pillow_pads_its_file(size):
    cells = np.random.default_rng(0).integers(40, 200, (5, 5, 3), np.uint8)
    image, framing = Image.fromarray(cells).resize(size), Framing("pad", fill=(123.7, 116.3, 103.5))
    found = framed(torch.tensor(np.array(image)).permute(2, 0, 1)[None], framing, (32, 32))
    np.testing.assert_allclose(
        found[0].permute(1, 2, 0), framing.of_image(image, (32, 32)), atol=1.5
    )


@pytest.mark.parametrize("format", ["onnx", "pt2"])
def test_a_padding_export_and_its_script_give_the_runs_answers(format, oblong, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    settings = {"data.fit": "pad", "data.size": 16, "train.steps": 30}
    result = deepal.run("cnn", oblong, budget=20, out=tmp_path / "run", settings=settings)
    (new := tmp_path / "new").mkdir()
    for number, size in enumerate([(90, 60), (37, 101), (64, 33), (48, 48)]):
        Image.open(sorted(oblong.glob("test/*/*"))[-number]).resize(size).save(
            new / f"{number}.png"
        )
    Image.new("RGB", (50, 40), "white").save(new / "4.png")
    rows, files = deepal.predict(result, new, probabilities=True), sorted(new.iterdir())
    file = deepal.export(result, out=tmp_path / "model", format=format)
    if format == "onnx":
        session = runtime.InferenceSession(file)
        model = lambda x: session.run(["probabilities"], {"items": x})[0]  # noqa: E731
    else:
        program = torch.export.load(file).module()
        model = lambda x: program(torch.tensor(x)).detach()  # noqa: E731
    for row, image in zip(rows, map(Image.open, files), strict=True):
        np.testing.assert_allclose(
            model(np.array(image).transpose(2, 0, 1)[None])[0], row[3:], atol=0.02
        )
    said = subprocess.check_output(
        [sys.executable, file.with_name("predict.py"), *files], text=True
    )
    for row, (_, label, confidence) in zip(
        rows, csv.reader(said.splitlines(), "excel-tab"), strict=True
    ):
        assert (label, float(confidence)) == (row[1], pytest.approx(row[2], abs=2e-3))


def test_evaluate_gives_what_each_threshold_keeps(tmp_path):
    (x, y), (new, truth) = clusters([100] * 3, 1, 0.3), clusters([100] * 3, 2, 0.3)
    result = deepal.run("linear", (x, y, new, truth), budget=40, out=tmp_path / "run")
    labels, confidence, _ = predicted(result, new, tmp_path)
    found = deepal.evaluate(result)
    for row in csv.DictReader((found.out / "thresholds.csv").open()):
        kept = confidence >= float(row["threshold"])
        assert float(row["share"]) == pytest.approx(kept.mean())
        if kept.any():
            assert float(row["accuracy"]) == pytest.approx(np.mean(labels[kept] == truth[kept]))
    bins = [*csv.DictReader((found.out / "calibration.csv").open())]
    gaps = (int(x["items"]) * abs(float(x["confidence"]) - float(x["accuracy"])) for x in bins)
    assert sum(gaps) / 300 == pytest.approx(found.figures["ece"], abs=1e-5)


def test_a_rare_class_that_lies_apart_is_not_strange(tmp_path):
    rng, y = np.random.default_rng(0), np.r_[np.arange(1990) % 5, [5] * 10]
    centres = rng.normal(size=(6, 256))
    x = (centres[y] + 0.7 * rng.normal(size=(2000, 256))).astype("f")
    np.save(tmp_path / "new.npy", (centres[5] + 0.7 * rng.normal(size=(50, 256))).astype("f"))
    result = deepal.run("linear", (x, y), budget=60, out=tmp_path / "run")
    rows = deepal.predict(result, tmp_path / "new.npy")
    assert {row[1] for row in rows} == {"5"} and np.mean([row[2] for row in rows]) > 0.7


def test_one_group_of_nearly_all_items_still_shows_what_is_strange(blobs, tmp_path):
    x, y = blobs[:2]
    data = {"x_train": x, "y_train": y, "group_train": np.arange(len(x)).clip(max=5)}
    np.save(tmp_path / "far.npy", 30 * x[:5])
    result = deepal.run("linear", data, budget=20, out=tmp_path / "run")
    assert max(row[2] for row in deepal.predict(result, tmp_path / "far.npy")) < 0.5
