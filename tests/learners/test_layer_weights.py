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
from deepal.errors import UserError
from deepal.evaluation.label_errors import label_errors
from deepal.store import RunFolder
from deepal.wiring.reopen import reopened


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


def answer_some(run, count):
    """Fill in the first rows of the open sheet."""
    sheet = RunFolder(run).round_folder(RunFolder(run).round) / "query.csv"
    rows = [*csv.DictReader(sheet.read_text("utf-8-sig").splitlines())]
    for number, row in enumerate(rows[:count]):
        row["label"] = "abcd"[number % 4]
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0]])
        writer.writeheader()
        writer.writerows(rows)


def test_a_model_that_has_only_weighed_its_layers_guesses_nothing(tmp_path):
    options = {"labeler": "files", "out": tmp_path}
    deepal.run("linear", data := layered(1), **options)
    answer_some(tmp_path, 3)
    assert deepal.run("linear", data, **options).waiting
    with reopened(tmp_path, {"data": data}) as loop:
        assert len(loop.trainer.examples()) == 3 and not loop.trainer.opinions(np.arange(9))
    with pytest.raises(UserError, match="no trained model yet"):
        load_trained(tmp_path)


def test_a_search_within_a_round_leaves_the_model_alone(tmp_path):
    deepal.run("linear", data := layered(1), budget=20, out=tmp_path)
    deepal.run("linear", data, budget=40, labeler="files", out=tmp_path)
    answer_some(tmp_path, 3)
    result = deepal.run("linear", data, budget=40, labeler="files", out=tmp_path)
    before = (tmp_path / "model.safetensors").read_bytes()
    assert len(result.labels) == 23 and deepal.search(result, like="0", top=1)[0][0] == 0
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_doubts_use_the_layers_though_the_saved_model_is_gone(tmp_path):
    def doubted():
        with reopened(tmp_path, {"data": data}) as loop:
            return [doubt.id for doubt in label_errors(loop.trainer, 60)]

    deepal.run("linear", data := layered(1), budget=60, out=tmp_path)
    before = doubted()
    (tmp_path / "model.safetensors").unlink()
    assert doubted() == before


def test_a_model_on_inner_layers_teaches_from_the_same_rows(tmp_path):
    teacher = deepal.run("linear", data := layered(1), budget=60, out=tmp_path / "teacher")
    by_folder = {"labeler": "teacher", "settings": {"labeler.path": teacher.out}}
    for name, options in {"folder": by_folder, "module": {"labeler": teacher.model}}.items():
        labels = deepal.run("linear", data, budget=20, out=tmp_path / name, **options).labels
        expected = teacher.model(data.train.with_inner_layers().fetch(np.array([*labels])))
        assert [*labels.values()] == ["abcd"[place] for place in expected.argmax(1)]
    with pytest.raises(UserError, match=r"Train it with model\.layers=last"):
        deepal.synthesize("linear", data, out=tmp_path / "made", **by_folder)


def test_a_labeler_of_synthetic_rows_gets_them_as_wide_as_the_pools(tmp_path):
    teacher = torch.nn.Linear(24, 4)
    result = deepal.synthesize("linear", layered(0), labeler=teacher, budget=40, out=tmp_path)
    assert len(result.labels) == 40


def test_inner_layers_that_cannot_be_had_are_not_dropped_in_silence(tmp_path, caplog):
    settings = {"model.layers": "inner", "train.steps": 1}
    deepal.run("linear", layered(1), labeler="files", out=tmp_path, settings=settings)
    assert "only the last is used" in caplog.text


def test_a_report_tells_runs_apart_by_the_setting_alone(tmp_path):
    from deepal.reporting.runs import Run, group_runs

    for layers in ("inner", "last"):
        options = {"strategy": "random", "budget": 20, "settings": {"model.layers": layers}}
        deepal.run("linear", layered(1), out=tmp_path / layers, **options)
    groups = group_runs([Run(RunFolder(tmp_path / name), name) for name in ("inner", "last")])
    assert [x.name for x in groups] == ["random model.layers=inner", "random model.layers=last"]


def test_arrays_that_no_longer_go_with_their_inner_layers_name_the_cure(trained, cli, tmp_path):
    assert cli("embed", *trained, "out=f")[0] == 0
    for name in ("f/x_train.npy", "f/x_test.npy"):
        np.save(name, np.load(name)[:, :40])
    words = "run", "data=arrays", "data.path=f", "loop.budget=20", "zero_shot=false", "out=arrays"
    assert "delete inner_train.npy" in cli(*words)[2]
    (tmp_path / "f/inner_train.npy").unlink()
    assert cli(*words)[0] == 0
    assert "inner layers" not in cli("predict", "run", "f/x_test.npy", "--out", "x.csv")[2]


def test_columns_of_zeros_do_not_pass_for_principal_axes():
    from deepal.models.prepare import Prepare

    x = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1000, 10, 100]
    prepare = Prepare.measure(ArraySource(np.pad(x, ((0, 0), (0, 12)))))
    np.testing.assert_allclose(prepare.std[[1, 3]], x.std(0)[[1, 3]], rtol=1e-4)
