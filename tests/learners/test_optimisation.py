"""`train.optimizer`, `scheduler`, `loss` and `epochs`, and early stopping."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import deepal
from deepal import UserError
from deepal.learners import early_stopping
from deepal.learners.module import ClassifierModule
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights


@pytest.fixture
def steps(monkeypatch):
    """Each step's batch, and the weights before it."""
    seen, step = [], ClassifierModule.training_step

    def spy(module, batch):
        seen.append((batch, copy.deepcopy(module.model)))
        return step(module, batch)

    monkeypatch.setattr(ClassifierModule, "training_step", spy)
    return seen


def run(model, blobs, out, budget=12, **settings):
    options = {"initial": 12, "batch": 4, "budget": budget, "verbose": False}
    return deepal.run(model, blobs, out=out, settings={"train.batch": 4} | settings, **options)


STEP_LR = {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 1, "gamma": 0.5}
SCHEDULES = [
    (STEP_LR, lambda step: 0.5 ** (step // 3)),
    (STEP_LR | {"interval": "step"}, lambda step: 0.5**step),
    (
        "torch.optim.lr_scheduler.CosineAnnealingLR",
        lambda step: (1 + np.cos(step // 3 * np.pi / 2)) / 2,
    ),
]


@pytest.mark.parametrize(("scheduler", "share"), SCHEDULES)
@pytest.mark.parametrize("loss", ["torch.nn.CrossEntropyLoss", "torch.nn.functional.cross_entropy"])
def test_the_weights_are_those_of_a_plain_loop(blobs, tmp_path, steps, scheduler, share, loss):
    plain = copy.deepcopy(model := nn.Linear(6, 3))
    settings = {"train.epochs": 2, "train.lr": 0.2, "train.scheduler": scheduler}
    settings["train.optimizer"] = {"_target_": "torch.optim.SGD", "momentum": 0.9}
    settings["train.loss"] = {"_target_": loss, "label_smoothing": 0.2, "weight": [1, 2, 5]}
    run(model, blobs, tmp_path, **settings)
    assert len(steps) == 6
    optimizer = torch.optim.SGD(plain.parameters(), momentum=0.9)
    for step, ((x, y, _), _) in enumerate(steps):
        optimizer.param_groups[0]["lr"] = 0.2 * share(step)
        optimizer.zero_grad()
        weight = torch.tensor([1.0, 2, 5])
        functional.cross_entropy(plain(x), y, weight, label_smoothing=0.2).backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_named_loss_keeps_a_streams_importance_weights(blobs, tmp_path):
    options = {"rule": "iwal", "budget": 30, "verbose": False}
    found = [
        deepal.stream(
            "linear", blobs, out=tmp_path / f"{n}", settings={"train.loss": loss}, **options
        )
        for n, loss in enumerate([None, "torch.nn.CrossEntropyLoss"])
    ]
    assert RunFolder(found[0].out).importance
    torch.testing.assert_close(*(result.model.state_dict() for result in found))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"train.epochs": 2, "train.steps": 2}, "both set"),
        ({"train.optimizer": {"_target_": "torch.optim.SGD", "lr": 1}, "train.lr": 1}, "both set"),
        ({"train.optimizer": "torch.optim.Sgd"}, "train.optimizer._target_ is torch.optim.Sgd"),
        ({"train.optimizer": {"momentum": 1}}, "train.optimizer._target_ is None"),
        ({"train.optimizer": {"_target_": "torch.optim.SGD", "betas": 1}}, "do not fit SGD"),
        ({"train.optimizer": {"_target_": "torch.optim.SGD", "momentum": -1}}, "Invalid momentum"),
        ({"train.scheduler": "torch.optim.lr_scheduler.StepLR"}, "step_size"),
        ({"train.scheduler": "torch.optim.lr_scheduler.ReduceLROnPlateau"}, "follow a metric"),
        ({"train.loss": {"_target_": "torch.nn.NLLLoss", "gamma": 2}}, "do not fit NLLLoss"),
        ({"train.loss": torch.nn.MSELoss}, "train.loss fails on logits"),
        ({"train.epochs": 0}, "train.epochs is 0. Set it to a whole number of 1 or more"),
        ({"loop.validation": 12}, "none of the 12 for training"),
    ],
)
def test_a_mistake_is_named_before_any_label(blobs, tmp_path, settings, said):
    with pytest.raises(UserError, match=said):
        run("linear", blobs, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_they_can_be_swept_and_each_is_a_group_of_the_report(cli, blobs_file, tmp_path):
    words = ["data=arrays", f"data.path={blobs_file}", "loop.budget=20", "train.epochs=2"]
    swept = "train.optimizer=torch.optim.Adam,{_target_:torch.optim.SGD,momentum:0.9}"
    for _ in range(2):
        assert cli("run", "-m", *words, swept, "out=sweep")[0] == 0
    assert "Groups: 2. Finished runs: 2." in cli("report", "sweep")[1]
    assert cli("run", *words, "+train.optimizer._target_=torch.optim.SGD", "out=run")[0] == 0
    status, _, said = cli("run", *words, "train.optimizer=torch.optim.Adam", "out=run")
    assert status == 2 and "was torch.optim.SGD and is now torch.optim.Adam" in said


def test_validation_labels_count_toward_the_budget_and_are_never_trained_on(blobs, tmp_path, steps):
    settings = {"loop.validation": 20, "loop.audit": 5, "train.steps": 10}
    result = run("linear", blobs, tmp_path, budget=45, **settings)
    folder = RunFolder(tmp_path)
    held = [folder.labels_for(purpose) for purpose in ("train", "validation", "audit")]
    assert list(map(len, held)) == [20, 20, 5] and len(result.labels) == 45
    assert [row["labels"] for row in result.history] == [37, 41, 45]
    seen = {tuple(row) for (x, _, _), _ in steps for row in x.tolist()}
    assert seen == set(map(tuple, blobs[0][list(held[0])].tolist()))


def test_training_stops_early_and_ends_with_the_best_weights(blobs, tmp_path, steps, monkeypatch):
    monkeypatch.setattr(early_stopping, "CHECKS", 200)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 3))
    settings = {"loop.validation": 40, "train.steps": 200, "train.lr": 0.3}
    result = run(model, blobs, tmp_path, budget=52, **settings)
    ids = list(RunFolder(tmp_path).labels_for("validation"))
    x, y = torch.from_numpy(blobs[0][ids]), torch.from_numpy(blobs[1][ids])

    @torch.no_grad()
    def merit(step):
        logits = steps[step][1](x)
        return (logits.argmax(1) == y).sum(), -functional.cross_entropy(logits, y)

    best = max(range(1, len(steps)), key=merit)
    assert result.history[0]["best_step"] == best
    assert len(steps) == best + early_stopping.PATIENCE < 200
    torch.testing.assert_close(model.state_dict(), steps[best][1].state_dict())


def test_gal2017_runs_from_its_config(cli, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(200, 28, 28), dtype=np.uint8)
    np.savez(tmp_path / "digits.npz", x_train=x, y_train=np.arange(200) % 10)
    words = ["experiment=gal2017", "data=arrays", "data.path=digits.npz", "seed=0"]
    status, _, said = cli("run", *words, "loop.budget=130", "train.steps=2", "out=sweep")
    assert status == 0, said
    runs = [RunFolder(file.parent) for file in (tmp_path / "sweep").glob("*/manifest.json")]
    assert sorted(run.config.choices.policy for run in runs) == ["kl_consensus", "random"]
    assert all([row["labels"] for row in run.history] == [120, 130] for run in runs)
    shapes = [
        tuple(w.shape) for w in load_weights(runs[0].weights_file())[0].values() if w.ndim > 1
    ]
    assert sorted(shapes) == [(10, 128), (32, 1, 4, 4), (32, 32, 4, 4), (128, 32 * 11 * 11)]
