"""The labels decide how much each of a trunk's layers counts, throughout the product."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import deepal
from deepal.data import ArraySource, Data, load_folder
from deepal.deploy.explanation import evidence_by_patch
from deepal.deploy.trained import load_trained
from deepal.store import RunFolder


def layered(telling, multilabel=False):
    """Three layers of 24 features, of which only one knows the classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(500, 3)) if multilabel else rng.integers(4, size=500)
    x = rng.normal(size=(500, 3, 24))
    x[:, telling] += (
        (y if multilabel else np.eye(4)[y]) @ rng.normal(size=(4 - multilabel, 24)) * 0.6
    )
    x = (x * [[1], [100], [0.01]]).astype(np.float32)
    train, test = ArraySource(x[:300, 0]), ArraySource(x[300:, 0])
    train.inner, test.inner = x[:300, 1:].reshape(300, -1), x[300:, 1:].reshape(200, -1)
    layers = {"output": 24, "layer 1 mean": 24, "layer 2 max": 24}
    return Data(train, "abcd"[: 4 - multilabel], y[:300], test, y[300:], layers=layers)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("telling", [0, 1, 2])
def test_the_layer_that_knows_the_classes_counts_most(telling, multilabel, tmp_path, device):
    settings = {"data.multilabel": multilabel}
    options = {"budget": 60, "out": tmp_path, "device": device, "settings": settings}
    row = deepal.run("linear", layered(telling, multilabel), **options).history[-1]
    weights = [row[f"trust_{name}"] for name in ("output", "layer_1_mean", "layer_2_max")]
    assert weights[telling] > 0.55 and sum(weights) == pytest.approx(1)
    assert row["mean_ap" if multilabel else "accuracy"] > 0.8


@pytest.mark.parametrize("settings", [{"model.layers": "last"}, {"train.steps": 20}])
def test_the_last_layer_is_alone_if_asked_for_and_under_gradient_steps(settings, tmp_path):
    result = deepal.run("linear", layered(1), budget=40, out=tmp_path, settings=settings)
    assert result.history[-1]["accuracy"] < 0.5
    assert RunFolder(tmp_path).config.model.option("layers") == "last"


@pytest.mark.parametrize("strategy", ["typical_herding", "margin", "kl_consensus", "badge"])
def test_a_resumed_run_equals_an_unbroken_one(strategy, tmp_path):
    def run(name, budget):
        return deepal.run(
            "linear", layered(1), strategy=strategy, budget=budget, out=tmp_path / name
        )

    run("parts", 40)
    assert run("parts", 80).labels == run("whole", 80).labels


def test_a_pass_over_the_pool_folds_the_mix_and_scores_the_same(tmp_path):
    from deepal.inference import committees
    from deepal.models import Network

    model = deepal.run("linear", data := layered(1), budget=40, out=tmp_path).model
    rows = data.train.with_inner_layers().sample(50)
    alone = committees.alone(Network(model, rows[:1]))
    assert alone.is_linear
    torch.testing.assert_close(alone.logits(rows)[0], model(rows).detach(), atol=1e-3, rtol=1e-3)


def test_principal_axes_are_not_whitened(shared, tmp_path):
    from sklearn.decomposition import PCA

    found = np.load(shared / "photos/satellite.npz")
    x, x_test = (found[f"dinov2_{split}"].astype(np.float32) for split in ("train", "test"))
    axes = PCA(random_state=0).fit(x)

    def accuracy(name, change):
        data = change(x), found["y_train"], change(x_test), found["y_test"]
        options = {"strategy": "random", "initial": 40, "budget": 40, "out": tmp_path / name}
        return deepal.run("linear", data, **options).history[-1]["accuracy"]

    assert accuracy("axes", axes.transform) > accuracy("plain", np.asarray) - 0.03


@pytest.fixture
def trained(siglip, photos, cli):
    data = "data=folder", "data.path=photos", "model=siglip2", f"model.pretrained={siglip[0]}"
    assert cli("run", *data, "loop.budget=20", "out=run")[0] == 0
    return data


def predicted(run, path):
    return np.array([row[3:] for row in deepal.predict(run, path, probabilities=True)])


def test_status_search_predict_and_the_export_use_the_layers(trained, cli, photos, tmp_path):
    assert "The model relies on the trunk's " in cli("status", "run")[1]
    found = deepal.search("run", like=photos / "test/red/00.png", top=10)
    assert all("red" in key for _, key, _ in found)
    assert len(deepal.search("run", "a red thing", like="train/red/00.png", top=3)) == 3
    program = torch.export.load(deepal.export("run", out="model")).module()
    pixels = load_folder(photos).test.sample(10)
    np.testing.assert_allclose(
        program(pixels).detach(), predicted("run", photos / "test"), atol=0.02
    )


def test_embedded_arrays_bring_the_layers_to_a_run(trained, cli, photos, tmp_path):
    assert cli("embed", *trained, "out=f")[0] == 0
    assert np.load("f/x_train.npy").shape == (40, 64) and len(np.load("f/inner_test.npy")) == 10
    words = "run", "data=arrays", "data.path=f", "loop.budget=20"
    assert cli(*words, "out=arrays")[0] == 0
    assert RunFolder(tmp_path / "arrays").log.labels == RunFolder(tmp_path / "run").log.labels
    np.testing.assert_allclose(
        predicted("arrays", "f"), predicted("run", photos / "test"), atol=1e-3
    )
    assert deepal.evaluate("arrays").figures["items"] == 10
    assert "red" in deepal.search("arrays", like=photos / "test/red/00.png", top=1)[0][1]
    shutil.copy("f/x_test.npy", "alone.npy")
    assert "with the inner layers" in cli("predict", "arrays", "alone.npy", "--out", "x.csv")[2]

    (tmp_path / "f/inner_train.npy").unlink()
    assert "model.layers was inner and is now last" in cli(*words, "out=arrays")[2]


def test_a_run_on_the_last_layer_stays_so_under_the_default(trained, cli, tmp_path):
    words = "run", *trained, "out=last"
    assert cli(*words, "loop.budget=20", "model.layers=last")[0] == 0
    assert cli(*words, "loop.budget=30")[0] == 0
    assert RunFolder(tmp_path / "last").config.layer_names is None
    assert cli(*words, "loop.budget=30", "model.layers=inner", "accept_changes=true")[0] == 0
    assert "trust_output" in RunFolder(tmp_path / "last").figures


def test_the_patches_add_up_to_the_inner_layers_part_of_the_logit(trained, photos, tmp_path):
    frozen = load_trained(tmp_path / "run").frozen
    item = frozen.published.prepare.decoded(load_folder(photos).test).sample(1)
    features = frozen.published.trunk(frozen.published.prepare(item)).detach()
    without = torch.cat([features[:, :64], frozen.head.prepare.mean[None, 64:]], 1)
    logits = frozen.head(features)[0]
    part = logits - frozen.head(without)[0]
    total = sum(x.sum() for x in evidence_by_patch(frozen.published, frozen.head, item))
    torch.testing.assert_close(total, part[logits.argmax()] - part.mean(), atol=1e-3, rtol=1e-3)


def test_a_mistake_is_shown_with_its_heat_map_and_its_neighbours(trained, photos, tmp_path):
    Image.open(photos / "test/red/00.png").rotate(90).save(photos / "test/blue/wrong.png")
    out = deepal.evaluate("run", photos / "test").out
    mistakes = len([*csv.DictReader((out / "mistakes.csv").open())])
    assert (out / "evaluation.html").read_text().count("image/jpeg") == 5 * mistakes > 0
    shutil.rmtree(photos / "train")
    deepal.evaluate("run", photos / "test")
    assert (out / "evaluation.html").read_text().count("image/jpeg") == 2 * mistakes
