"""Class names guide the model as far as the labels bear them out."""

import csv

import numpy as np
import pytest
import torch

import deepal
from deepal import UserError
from deepal.store import RunFolder


@pytest.fixture
def run(named, tmp_path):
    def call(data, classes=named.words, out="run", settings=None, **options):
        settings = {"data.encoder": "siglip2"} | (settings or {})
        options = {"initial": 5, "batch": 10, "budget": 25} | options
        return deepal.run(
            "linear", data, classes=classes, out=tmp_path / out, settings=settings, **options
        )

    return call


@torch.no_grad()
def guesses(result, x):
    device = result.model.head.weight.device
    return result.model(torch.from_numpy(x).to(device)).argmax(1).cpu().numpy()


def test_predict_needs_no_label(named, run, cli, tmp_path):
    x, _, x_test, y_test = named()
    assert run(x, labeler="files").waiting
    np.save(tmp_path / "new.npy", x_test)
    assert cli("predict", "run", "new.npy", "--out", "said.csv")[0] == 0
    said = [row["label"] for row in csv.DictReader((tmp_path / "said.csv").open())]
    assert np.mean(said == np.array(named.words)[y_test]) > 0.95
    assert "No round has tested the class names yet." in cli("status", "run")[1]


def test_true_names_help_and_status_says_so(named, run, cli, device):
    data = named(noise=0.3)
    told = run(data, device=device).history
    untold = run(data, out="untold", settings={"zero_shot": False}, device=device).history
    assert told[-1]["accuracy"] > untold[-1]["accuracy"] + 0.2
    assert "The class names help" in cli("status", "run")[1]
    assert "names" not in cli("status", "untold")[1]


@pytest.mark.parametrize("classes", ["bee cat dog eel ant", "c0 c1 c2 c3 c4"])
def test_names_that_mislead_lose_their_weight(named, run, cli, classes):
    last = run(named(noise=0.1), classes.split()).history[-1]
    assert last["trust_names"] < 0.05 and last["accuracy"] > 0.97
    assert "The class names add little" in cli("status", "run")[1]


def test_classes_that_cut_across_the_clusters_are_learnt_from_the_labels(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 24)).astype(np.float32)
    clusters = rng.integers(6, size=700)
    x[np.arange(700), clusters] += 8
    trusted = {}
    for name, y in {"along": clusters % 2, "across": (x[:, -1] > 0).astype(int)}.items():
        data = x[:500], y[:500], x[500:], y[500:]
        last = deepal.run("linear", data, budget=100, out=tmp_path / name).history[-1]
        trusted[name] = last["trust_coverage"]
        assert last["accuracy"] > 0.85
    assert trusted["across"] < trusted["along"]


def test_descriptions_stand_in_for_names_and_each_text_is_read_once(named, run):
    classes, data = ["ant", "B_2", "cat", "dog", "SeaEel"], named(noise=0.3)
    described = {"data.descriptions": {"B_2": "bee"}}
    assert run(data, classes, settings=described).history[-1]["trust_names"] > 0.3
    run(data, classes, settings=described, budget=35)
    assert named.read == ["ant", "bee", "cat", "dog", "Sea Eel"]


def test_a_rare_class_is_bought_and_recalled(named, run):
    data = named((200, 200, 200, 200, 4))
    result = run(data, initial=20, batch=20, budget=60)
    assert "eel" in result.labels.values()
    assert np.mean(guesses(result, data[2])[data[3] == 4] == 4) > 0.85


def test_an_absent_class_draws_in_nothing_and_status_names_it(named, run, cli):
    data = named((100, 100, 100, 100, 0))
    assert np.mean(guesses(run(data), data[2])[data[3] != 4] == 4) < 0.01
    assert "No training label yet: eel." in cli("status", "run")[1]


def test_a_resume_gives_the_same_weights(named, run):
    data = named(noise=0.3)
    run(data, budget=15)
    resumed, whole = run(data), run(data, out="whole")
    assert resumed.labels == whole.labels
    assert torch.equal(resumed.model.head.weight, whole.model.head.weight)


def test_labels_outside_the_graph_count(named, run, monkeypatch):
    monkeypatch.setattr("deepal.learners.round_trainer.MOST_UNLABELED", 40)
    monkeypatch.setattr("deepal.learners.graph.SMALL_GRAPH", 0)
    assert run(named(noise=0.1), [*"vwxyz"], budget=45).history[-1]["accuracy"] > 0.95


def test_gradient_steps_start_from_the_names(named, run):
    data, steps = named(noise=0.3), {"train.steps": 3}
    told = run(data, settings=steps).history[0]
    untold = run(data, out="untold", settings=steps | {"zero_shot": False}).history[0]
    assert told["accuracy"] > untold["accuracy"] + 0.2 and "trust_coverage" not in told


def test_numbers_are_not_read_as_names(named, run):
    assert RunFolder(run(named(), None).out).config.zero_shot is False and not named.read


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"data.encoder": "dinov2", "zero_shot": True}, "need an encoder that reads text"),
        ({"data.encoder": None, "data.descriptions": {"ant": "x"}}, "data.encoder=siglip2"),
        ({"data.encoder": "siglip"}, 'Did you mean "siglip2"'),
        ({"data.encoder": "siglip2_dinov2"}, "768 columns"),
        ({"data.descriptions": {"cta": "a cat"}}, '"cta", no class'),
        ({"data.descriptions": ["a cat"]}, "words for some classes"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(named, run, tmp_path, settings, said):
    with pytest.raises(UserError, match=said):
        run(named(), settings=settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("settings", [{"semi_supervised": False}, {"train.steps": 200}], ids=str)
def test_gradient_steps_keep_the_classes_that_only_the_names_know(named, run, settings):
    result = run(named(), settings=settings, strategy="random", initial=2, budget=2)
    assert result.history[-1]["accuracy"] > 0.9


def test_better_words_give_better_guesses_while_the_first_batch_is_open(named, run, cli, tmp_path):
    x, _, x_test, y_test = named()
    options = {"classes": [*"vwxyz"], "labeler": "files", "accept_changes": True}
    assert np.mean(guesses(run(x, **options), x_test) == y_test) < 0.6
    described = {"data.descriptions": dict(zip("vwxyz", named.words, strict=True))}
    assert np.mean(guesses(run(x, settings=described, **options), x_test) == y_test) > 0.95
    run(x, settings={"zero_shot": False}, **options)
    assert not (tmp_path / "run/model.safetensors").exists()


def test_true_labels_of_lone_classes_are_not_doubted(named, tmp_path, cli):
    x, y, *_ = named()
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    words = "data=arrays", "data.path=data.npz", "data.encoder=siglip2", "loop.budget=5"
    assert cli("run", *words, f"data.classes=[{','.join(named.words)}]", "out=run")[0] == 0
    assert "doubts none" in cli("status", "run", "--doubts")[1]


def test_a_class_may_be_called_token(named, run):
    described = {"data.descriptions": {"token": "eel"}}
    result = run(named(), [*named.words[:4], "token"], settings=described, budget=5)
    assert RunFolder(result.out).config.data.descriptions == {"token": "eel"}
