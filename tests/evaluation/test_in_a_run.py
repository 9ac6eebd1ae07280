import json

import numpy as np
import pytest
import torch

import deepal
from deepal import UserError
from deepal.config.run_config import StopConfig
from deepal.evaluation.stopping import fired
from deepal.learners.lightning import LightningLearner


def run(data, out, budget=100, **settings):
    settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
    options = {"initial": 10, "batch": 10, "budget": budget, "out": out}
    return deepal.run("linear", data, settings={"train.steps": 30} | settings, **options)


def bought_for(purpose, out):
    lines = map(json.loads, (out / "labels.jsonl").read_text().splitlines())
    return [line["id"] for line in lines if line.get("purpose") == purpose]


def test_held_out_labels_count_toward_the_budget_and_are_never_trained_on(
    blobs, tmp_path, monkeypatch, device
):
    seen, fit = set(), LightningLearner.fit

    def spy(learner, examples, rng, unlabeled, *rest):
        seen.update(examples.ids.tolist(), [] if unlabeled is None else unlabeled.tolist())
        return fit(learner, examples, rng, unlabeled, *rest)

    monkeypatch.setattr(LightningLearner, "fit", spy)
    options = {"loop_audit": 40, "loop_check": 30, "device": str(device)}
    result = run(blobs[:2], tmp_path, **options)
    audit, checks = bought_for("audit", tmp_path), bought_for("check", tmp_path)
    assert (len(audit), len(checks)) == (40, 30)
    assert [row["labels"] for row in result.history] == [50, 60, 70, 100]
    assert not seen & set(audit)
    guesses = result.model.cpu()(torch.from_numpy(blobs[0])).argmax(1).numpy()
    assert result.history[-2]["audit_accuracy"] == np.mean((guesses == blobs[1])[audit])
    assert result.history[-1]["checked_accuracy"] == pytest.approx(
        np.mean(guesses == blobs[1]), abs=0.15
    )

    assert run(blobs[:2], tmp_path, **options).history == result.history
    seen.clear()
    run(blobs[:2], tmp_path, budget=150, loop_audit=40, loop_check=30)
    assert seen
    assert not seen & {*audit, *checks}


def test_the_audit_is_the_same_whatever_the_strategy(blobs, tmp_path):
    for name in ("margin", "typiclust"):
        deepal.run(
            "linear",
            blobs,
            strategy=name,
            budget=40,
            out=tmp_path / name,
            settings={"loop.audit": 30},
        )
    assert bought_for("audit", tmp_path / "margin") == bought_for("audit", tmp_path / "typiclust")


@pytest.mark.parametrize(("rule", "value"), [("accuracy", 0.7), ("plateau", 2), ("stable", 0.8)])
def test_a_rule_stops_the_run_and_says_so_whatever_the_test_labels(
    blobs, tmp_path, capsys, rule, value
):
    settings = {"budget": 190, "loop_audit": 40, f"stop_{rule}": value}
    result = run(blobs, tmp_path / "a", **settings)
    assert len(result.labels) < 190
    assert f"stop.{rule} fired" in capsys.readouterr().out
    assert f"stop.{rule} fired" in json.loads((tmp_path / "a/manifest.json").read_text())["stopped"]
    assert run((*blobs[:3], blobs[3][::-1]), tmp_path / "b", **settings).labels == result.labels


def test_rounds_without_new_labels_fire_no_rule():
    assert not fired(
        StopConfig(accuracy=None, plateau=1, stable=0.9, kappa=None),
        [{"labels": 4, "agreement": 1, "audit_accuracy": 0.5}] * 9,
    )


def test_the_rules_fire_at_the_right_round():
    def first(rule, column, values):
        history = [{"labels": n, column: value} for n, value in enumerate(values)]
        return next(n for n in range(len(values) + 1) if fired(rule, history[:n]))

    assert (
        first(
            StopConfig(accuracy=0.8, plateau=None, stable=None, kappa=None),
            "audit_accuracy",
            [0.5, 0.79, 0.8, 0.9],
        )
        == 3
    )
    assert (
        first(
            StopConfig(accuracy=None, plateau=2, stable=None, kappa=None),
            "audit_accuracy",
            [0.5, 0.4, 0.6, 0.6, 0.55, 0.9],
        )
        == 5
    )
    assert (
        first(
            StopConfig(accuracy=None, plateau=None, stable=0.9, kappa=None),
            "agreement",
            [None, 0.9, 0.9, 0.8, 0.9, 1, 1],
        )
        == 7
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"stop_accuracy": 0.9}, "loop.audit"),
        ({"loop_audit": 100}, "Raise loop.budget"),
        ({"stop_stable": 99}, "0 to 1"),
    ],
)
def test_settings_that_cannot_work_are_refused(blobs, tmp_path, settings, said):
    with pytest.raises(UserError, match=said):
        run(blobs, tmp_path, **settings)
