"""Any number of classes an image, through the whole product."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch import nn

import deepal
from deepal import UserError
from deepal.config import presets
from deepal.inference.task import MULTILABEL
from deepal.store import RunFolder
from deepal.strategies.optimal_design import NOISE, reduce_variance, whitened

NAMES, SEVERAL = ["rust", "miner", "phoma"], {"data.multilabel": True}
ABLE = "typical_herding margin kl_consensus k_center typiclust uncertainty_herding random"


@pytest.fixture
def tagged():
    rng = np.random.default_rng(0)
    y = (rng.random((400, 3)) < 0.3).astype(int)
    x = (rng.normal(size=(400, 8)) + 4 * y @ np.eye(3, 8)).astype("f")
    return x[:300], y[:300], x[300:], y[300:]


def run(data, out, model="linear", settings=None, **options):
    options = {"classes": NAMES, "budget": 60, "out": out, "verbose": False} | options
    return deepal.run(model, data, settings=SEVERAL | (settings or {}), **options)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("strategy", ABLE.split())
def test_a_simulation_learns_and_measures_as_scikit_learn_does(tagged, tmp_path, strategy):
    result = run(tagged, tmp_path, strategy=strategy)
    _, y, x_test, y_test = tagged
    for id, label in result.labels.items():
        assert label == ("|".join(sorted(np.array(NAMES)[y[id] > 0])) or "none")
    chances = result.model(torch.tensor(x_test)).sigmoid().detach().numpy()
    last = result.history[-1]
    assert last["mean_ap"] == pytest.approx(metrics.average_precision_score(y_test, chances), 1e-3)
    assert last["f1"] == pytest.approx(metrics.f1_score(y_test, chances > 0.5, average="macro"))
    assert last["accuracy"] == metrics.accuracy_score(y_test, chances > 0.5)
    assert last["f1"] > 0.85


def test_average_precision_with_ties_is_scikit_learns():
    rng = np.random.default_rng(0)
    chances, truth = rng.integers(1, 8, size=(50, 4)) / 8, rng.integers(2, size=(50, 4))
    guess, confidence = chances > 0.5, np.maximum(chances, 1 - chances)
    found = MULTILABEL.metrics(guess, confidence, truth)["mean_ap"]
    assert found == pytest.approx(metrics.average_precision_score(truth, chances))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("mlp", {"train.steps": 60, "loop.validation": 10, "stop.kappa": 1.0}),
        ("linear", {"train.loss": "torch.nn.BCEWithLogitsLoss"}),
        (nn.Sequential(nn.Linear(8, 3), nn.Sigmoid()), {"train.lr": 0.1, "train.steps": 100}),
    ],
)
def test_gradient_steps_learn_it_too(tagged, tmp_path, model, settings):
    assert run(tagged, tmp_path, model, settings).history[-1]["f1"] > 0.8


def test_the_audit_the_checks_the_doubts_and_the_report(tagged, tmp_path, cli):
    np.savez(tmp_path / "x.npz", x_train=tagged[0], y_train=tagged[1])
    held = {"loop.audit": 30, "loop.check": 10}
    result = run(tmp_path / "x.npz", tmp_path / "run", settings=held, budget=90)
    audit = np.array(RunFolder(result.out).audit)
    right = (result.model(torch.tensor(tagged[0][audit])) > 0).numpy() == tagged[1][audit]
    assert result.history[-1]["audit_accuracy"] == right.all(1).mean()
    status, said, _ = cli("status", "run", "--doubts")
    assert status == 0 and "Mean AP" in said and "Active testing of 10" in said
    assert cli("report", "run")[0] == 0
    assert rows(tmp_path / "run/summary.csv")[0]["measure"] == "audit_mean_ap"


def test_a_strategy_that_cannot_says_so_before_any_work(tagged, tmp_path, cli):
    refused = set()
    for name in set(presets.names("strategy")) - {"search"}:
        _, _, said = cli("run", "data.multilabel=true", f"strategy={name}", "data=arrays")
        refused |= {name} if "does not support the task: multilabel" in said else set()
    assert {"badge", "bait", "batch_bald", "epig"} < refused and not refused & {*ABLE.split()}
    assert not (tmp_path / "runs").exists()


def test_rows_need_the_setting_and_a_name_for_each_column(tagged, tmp_path):
    with pytest.raises(UserError, match=r"data\.multilabel=true"):
        deepal.run("linear", tagged, out=tmp_path)
    with pytest.raises(UserError, match="one column for each class"):
        run(tagged, tmp_path, classes=NAMES[:2])
    with pytest.raises(UserError, match='be called "none"'):
        run(tagged, tmp_path, classes=["a", "b", "none"])


def test_sheets_take_any_order_and_classes_change(tagged, tmp_path):
    options = {"labeler": "files", "initial": 6}
    run(tagged[0], tmp_path, **options)
    ids, sheet = list(RunFolder(tmp_path).asked(0)), tmp_path / "rounds/000/query.csv"
    cells = ["Rust | miner", "none", "phoma|", "miner|rust|rust", "rust|none", "rust|mnier"]
    sheet.write_text("id,label\n" + "".join(f"{a},{b}\n" for a, b in zip(ids, cells, strict=True)))
    with pytest.raises(UserError, match=r'(?s)row 6: "none".*row 7: "mnier".*Did you mean "miner"'):
        run(tagged[0], tmp_path, **options)
    said = ["miner|rust", "none", "phoma", "miner|rust"]
    assert RunFolder(tmp_path).log.labels == dict(zip(ids, said, strict=False))
    sheet.write_text("".join(sheet.read_text().splitlines(True)[:5]))
    deepal.classes(tmp_path, rename={"rust": "miner"}, add="spot", remove="phoma")
    labels = run(tagged[0], tmp_path, **options).labels
    assert labels == {ids[0]: "miner", ids[1]: "none", ids[3]: "miner"}


def test_a_function_a_teacher_and_a_stream(tagged, tmp_path):
    x, said = tagged[0], lambda items: items[:, :3] > 2
    taught = run(x, tmp_path / "a", labeler=said)
    assert taught.labels == run(x, tmp_path / "b", labeler=lambda z: said(z).long()).labels
    pupil = run(tagged, tmp_path / "c", labeler="teacher", settings={"labeler.path": taught.out})
    assert pupil.history[-1]["teacher_agreement"] > 0.8
    options = {"settings": SEVERAL | {"train.steps": 60}, "budget": 40, "out": tmp_path / "d"}
    assert deepal.stream("linear", tagged, **options).history[-1]["mean_ap"] > 0.85


@pytest.mark.parametrize("settings", [{}, {"train.steps": 30}])
def test_names_guide_it_from_the_start_and_lose_their_say_when_wrong(named, tmp_path, settings):
    x, y, x_test, y_test = named(noise=0.05)
    data, settings = (
        (x, np.eye(5)[y], x_test, np.eye(5)[y_test]),
        settings | {"data.encoder": "siglip2"},
    )
    right = run(data, tmp_path / "a", settings=settings, classes=named.words, initial=2, budget=2)
    assert right.history[0]["mean_ap"] > 0.9
    wrong = run(data, tmp_path / "b", settings=settings, classes=np.roll(named.words, 1))
    assert wrong.history[-1]["trust_names"] < 0.2 and wrong.history[-1]["mean_ap"] > 0.9


@pytest.mark.slow
def test_folders_predict_and_the_exported_script_agree(tmp_path, cli):
    rng = np.random.default_rng(0)
    for name, colour in {"red": (1, 0), "blue": (0, 1), "blue|red": (1, 1), "none": (0, 0)}.items():
        (folder := tmp_path / "photos/train" / name).mkdir(parents=True)
        for number in range(8):
            pixels = rng.integers(80, size=(8, 8, 3)) + 150 * np.array([colour[0], 0, colour[1]])
            Image.fromarray(pixels.astype("u1")).save(folder / f"{number}.png")
    words = "data=folder data.path=photos data.multilabel=true model=linear loop.budget=20 out=run"
    assert cli("run", *words.split())[0] == cli("export", "run", "--out", "model")[0] == 0
    assert cli("predict", "run", "photos/train", "--out", "p.csv")[0] == 0
    found = rows(tmp_path / "p.csv")[::8]
    assert [row["label"] for row in found] == [row["key"].partition("/")[0] for row in found]
    assert json.loads((tmp_path / "model/model.json").read_text())["classes"] == ["blue", "red"]
    script = [sys.executable, "model/predict.py", *(f"photos/train/{row['key']}" for row in found)]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
    for row, (_, label, confidence) in zip(found, map(str.split, lines), strict=True):
        assert label == row["label"] and abs(float(confidence) - float(row["confidence"])) < 1e-3


def test_the_design_is_the_greedy_choice_of_brute_force():
    torch.manual_seed(0)
    x, labeled, matters, tells = (
        torch.randn(30, 5),
        torch.randn(4, 5),
        torch.rand(30),
        torch.rand(30),
    )

    def variance(rows):
        known = torch.cat([labeled, x[rows]])
        return matters @ (x @ (known.T @ known / NOISE + torch.eye(5)).inverse() * x).sum(1)

    chosen = []
    for _ in range(6):
        gains = {j: tells[j] * (variance(chosen) - variance([*chosen, j])) for j in range(30)}
        chosen.append(max(gains.keys() - chosen, key=gains.get))
    assert reduce_variance(whitened(x, labeled), matters, tells, 6)[0].tolist() == chosen


def test_a_class_that_no_label_has_is_not_predicted_after_training_by_steps(photos, tmp_path):
    from PIL import Image

    files = sorted(photos.glob("train/*/*"))
    x = np.stack([np.array(Image.open(file)) for file in files])
    y = np.array([[file.parent.name == name for name in ("red", "blue", "x")] for file in files])
    x[::3] = 60  # Like the mean image, so that only the bias decides.
    settings = {"data.multilabel": True}
    result = deepal.run("linear", (x, y), budget=20, out=tmp_path / "run", settings=settings)
    np.save(tmp_path / "x.npy", x)
    found = deepal.predict(result, tmp_path / "x.npy", probabilities=True)
    assert max(row[-1] for row in found) < 0.5
