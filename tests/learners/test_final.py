"""`train.final`: the trunk is fine-tuned once, and kept only if held-out labels say so."""

import numpy as np
import pytest
import torch

import deepal
from deepal import UserError
from deepal.data import load_folder
from deepal.learners import final
from deepal.learners.closed_form import ClosedFormLearner
from deepal.learners.lightning import LightningLearner
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights, split_tuned
from tests.probabilities import assert_same_or_more_even


@pytest.fixture
def run(vit, oblong, tmp_path):
    def call(method, **loop):
        settings = {"model.name": "vit", "model.pretrained": vit, "model.frozen": True}
        settings |= {"train.final": method, "train.precision": 32, "data.fit": "crop"}
        settings |= {f"loop.{key}": value for key, value in loop.items()}
        given = {"budget": 40, "out": tmp_path / "run", "verbose": False}
        return deepal.run("hf", oblong, settings=settings, **given)

    return call


@pytest.fixture
def verdict(monkeypatch):
    """Decides which model is right on the held-out labels, and notes the ids of each step."""
    seen = {"wins": True, "judged": [], "trained": []}

    def right(network, source, examples):
        seen["judged"].append({*examples.ids})
        return np.full(len(examples), (len(source.shape) == 3) == seen["wins"])

    def noting(usual):
        def fit(learner, examples, *rest):
            seen["trained"].append({*examples.ids})
            return usual(learner, examples, *rest)

        return fit

    monkeypatch.setattr(final, "_right", right)
    for kind in (ClosedFormLearner, LightningLearner):
        monkeypatch.setattr(kind, "fit", noting(kind.fit))
    return seen


def tuned_in(out):
    return split_tuned(load_weights(out / "model.safetensors")[0])[1]


@pytest.mark.parametrize("method", ["lora", "full"])
def test_a_better_model_is_kept_and_is_what_every_figure_describes(method, run, verdict, oblong):
    pytest.importorskip("peft", reason="needs the lora extra")
    plain = deepal.predict(run(None, audit=5), oblong / "test", probabilities=True)
    result = run(method, audit=5)
    held_out, audit = verdict["judged"][0], {*RunFolder(result.out).audit}
    assert len(held_out) == 7 and not held_out & audit
    assert [len(ids - held_out - audit) for ids in verdict["trained"][-2:]] == [28, 28]
    assert [*map(len, verdict["trained"][-2:])] == [28, 28]
    assert result.history[-1]["final_kept"] == 1 and tuned_in(result.out)

    rows = deepal.predict(result.out, oblong / "test", probabilities=True)
    assert not np.allclose([row[3] for row in rows], [row[3] for row in plain], atol=1e-3)
    for audited, prefix in ((False, ""), (True, "audit_")):
        found = deepal.evaluate(result.out, audit=audited).figures
        assert found["ece"] == pytest.approx(result.history[-1][f"{prefix}ece"], abs=1e-4)
    images = result.model.prepare.decoded(load_folder(oblong).test).sample(10)
    program = torch.export.load(deepal.export(result.out, out=oblong.with_name("model"))).module()
    with torch.no_grad():
        assert_same_or_more_even(program(images), result.model(images).softmax(1), 1e-4)
        assert program(torch.zeros_like(images)).max() < 0.6

    fits = len(verdict["trained"])
    assert run(method, audit=5).history == result.history and len(verdict["trained"]) == fits
    assert not tuned_in(run(None, audit=5).out)
    assert deepal.predict(result.out, oblong / "test", probabilities=True) == plain


def test_a_worse_model_is_dropped_and_not_tried_again(run, verdict):
    verdict["wins"] = False
    result = run("full", validation=10)
    assert verdict["judged"][0] == {*RunFolder(result.out).validation}
    assert result.history[-1]["final_kept"] == 0 and not tuned_in(result.out)
    judged = len(verdict["judged"])
    run("full", validation=10)
    assert len(verdict["judged"]) == judged


def test_it_starts_from_the_trained_head(run, oblong):
    trunk_and_head = run(None).model
    published = deepal.deploy.trained.load_trained(oblong.with_name("run")).frozen.published
    joined = final._joined(published, trunk_and_head[-1], final.RECIPES["full"]).eval()
    images = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    assert torch.allclose(joined(images), trunk_and_head(images), atol=1e-3)


def test_a_model_without_a_frozen_trunk_is_refused_at_once(blobs, tmp_path):
    with pytest.raises(UserError, match="fine-tunes a trunk"):
        deepal.run("linear", blobs, out=tmp_path / "run", settings={"train.final": "full"})
    assert not (tmp_path / "run").exists()


def test_a_change_of_classes_does_not_ship_the_plain_head(run, verdict, tmp_path):
    out = run("full").out
    deepal.classes(out, rename={"red": "scarlet"})
    deepal.export(out, out=tmp_path / "model")
    assert tuned_in(out)
