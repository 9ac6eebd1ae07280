"""A LightningModule trains by its own step, optimiser and hooks."""

import copy
import json
from importlib import import_module

import pytest
import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional

import deepal
from deepal import UserError
from deepal.store import RunFolder


class Steps:
    def __init__(self, num_classes=3):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, num_classes))
        self.fits = []

    def forward(self, x):
        return self.layers(x)

    def configure_optimizers(self):
        self.fits.append({"start": copy.deepcopy(self.state_dict()), "batches": [], "epochs": 0})
        optimizer = torch.optim.SGD(self.parameters(), lr=0.3, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.fits[-1]["batches"].append((x.cpu().clone(), y.cpu().clone()))
        loss = functional.multi_margin_loss(self(x), y)
        self.log("hinge", loss)
        return loss

    def on_train_epoch_end(self):
        self.fits[-1]["epochs"] += 1


class Hinge(Steps, LightningModule):
    pass


def run(module, blobs, out, command=deepal.run, budget=12, device="cpu", **settings):
    settings = {"train.epochs": 3, "train.batch": 4} | settings
    options = {"initial": 12, "batch": 4, "budget": budget, "device": device, "verbose": False}
    return command(module, blobs, out=out, settings=settings, **options)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_a_round_gives_the_weights_of_a_plain_loop(blobs, tmp_path, package, device):
    module = type("Hinge", (Steps, import_module(package).LightningModule), {})()
    plain = copy.deepcopy(module.layers)
    result = run(module, blobs, tmp_path, device=device)
    (fit,) = module.fits
    assert result.model is module and (fit["epochs"], len(fit["batches"])) == (3, 9)
    first_epoch = torch.cat([x for x, _ in fit["batches"][:3]])
    assert sorted(first_epoch.tolist()) == sorted(blobs[0][list(result.labels)].tolist())

    optimizer = torch.optim.SGD(plain.parameters(), lr=0.3, momentum=0.5)
    for step, (x, y) in enumerate(fit["batches"]):
        optimizer.param_groups[0]["lr"] = 0.3 * 0.5 ** (step // 3)
        optimizer.zero_grad()
        (loss := functional.multi_margin_loss(plain(x), y)).backward()
        optimizer.step()
    torch.testing.assert_close(module.layers.cpu().state_dict(), plain.state_dict())
    assert result.history[0]["logged/hinge"] == pytest.approx(loss.item(), abs=1e-5)


@pytest.mark.parametrize("warm", [False, True])
def test_every_round_trains_the_same_module_reset_or_warm(blobs, tmp_path, warm):
    module = Hinge()
    run(module, blobs, tmp_path, budget=20, **{"train.warm_start": warm})
    assert [len(fit["batches"]) for fit in module.fits] == [9, 12, 15]
    starts = [fit["start"]["layers.0.weight"] for fit in module.fits]
    assert [torch.equal(starts[0], start) for start in starts[1:]] == [not warm] * 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.lr", 0.1),
        ("train.optimizer", "torch.optim.SGD"),
        ("train.scheduler", "torch.optim.lr_scheduler.ConstantLR"),
        ("train.loss", "torch.nn.NLLLoss"),
        ("semi_supervised", True),
    ],
)
def test_a_setting_that_it_cannot_honour_is_refused_by_name(blobs, tmp_path, key, value):
    with pytest.raises(UserError, match=f"cannot honour {key}"):
        run(Hinge(), blobs, tmp_path / "run", **{key: value})
    assert not (tmp_path / "run").exists()


def test_importance_weights_are_refused(blobs, tmp_path):
    with pytest.raises(UserError, match="weighs each label"):
        deepal.stream(Hinge(), blobs, rule="iwal", out=tmp_path / "run")


def test_a_module_without_a_step_of_its_own_trains_as_any_other(blobs, tmp_path):
    class Bare(LightningModule):
        def __init__(self, layers):
            super().__init__()
            self.layers = layers

        def forward(self, x):
            return self.layers(x)

    plain = Hinge().layers
    bare = Bare(copy.deepcopy(plain))
    for name, module in (("plain", plain), ("bare", bare)):
        run(module, blobs, tmp_path / name, **{"train.lr": 0.1})
    torch.testing.assert_close(bare.layers.state_dict(), plain.state_dict())


class Validating(Hinge):
    def validation_step(self, batch, batch_idx):
        self.log("count", float(len(batch[1])), reduce_fx="sum")

    def configure_optimizers(self):
        (optimizer,), _ = super().configure_optimizers()
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "count"}


def test_its_validation_step_gets_the_validation_labels(blobs, tmp_path):
    result = run(Validating(), blobs, tmp_path / "with", budget=22, **{"loop.validation": 10})
    assert result.history[0]["logged/count"] == 10
    with pytest.raises(UserError, match=r"only with loop\.validation"):
        run(Validating(), blobs, tmp_path / "without")


class Noting(Hinge):
    def on_train_end(self):
        seen = [y.tolist() for _, y in self.fits[-1]["batches"]]
        with open(f"rank{self.global_rank}.json", "w") as file:  # noqa: PTH123
            json.dump([seen, self.layers[0].weight.tolist()], file)


@pytest.mark.slow
def test_by_its_target_and_under_ddp(cli, blobs_file, tmp_path):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/own.yaml").write_text("_target_: tests.learners.test_own_module.Noting")
    words = ["--config-dir", "mine", "data=arrays", f"data.path={blobs_file}", "model=own"]
    words += ["train.epochs=2", "train.batch=8", "loop.validation=10", "loop.budget=30"]
    status, _, said = cli("run", *words, "devices=2", "device=cpu", "out=run")
    assert status == 0, said
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    (batches, weights), (other_batches, other_weights) = ranks
    assert [len(y) for y in batches] == [4] * 6 and batches != other_batches
    assert weights == other_weights
    assert RunFolder(tmp_path / "run").history[0]["logged/hinge"] > 0
    assert cli("predict", "run", blobs_file, "--out", "said.csv")[0] == 0


class Thawing(Hinge):
    """Transfer learning: a body in eval mode, whose weights start to learn in the second epoch."""

    def __init__(self):
        super().__init__()
        self.layers.insert(0, nn.BatchNorm1d(6).eval().requires_grad_(False))
        self.learnt_at_start = []

    def on_train_epoch_start(self):
        if self.current_epoch == 0:
            self.learnt_at_start.append(self.layers[0].weight.requires_grad)
        else:
            self.layers[0].requires_grad_(True)

    def val_dataloader(self):
        raise AssertionError("These labels were not bought.")

    def validation_step(self, batch):
        pass


def test_each_fit_starts_in_the_given_modes_and_reads_no_loader_of_the_module(blobs, tmp_path):
    run(module := Thawing(), blobs, tmp_path, budget=20)
    assert module.learnt_at_start == [False] * 3
    assert module.layers[0].num_batches_tracked == 0 and not module.training


def test_a_compiled_module_is_refused(blobs, tmp_path):
    with pytest.raises(UserError, match="compiled LightningModule"):
        run(torch.compile(Hinge(), backend="eager"), blobs, tmp_path)


def test_a_hook_that_scoring_does_not_run_is_named(blobs, tmp_path, caplog):
    hooked = type("Hooked", (Hinge,), {"on_after_batch_transfer": lambda _, batch, __: batch})
    run(hooked(), blobs, tmp_path)
    assert "on_after_batch_transfer runs in training only" in caplog.text


def test_a_module_that_stops_itself_has_its_last_weights_measured(blobs, tmp_path):
    class Hasty(Hinge):
        def on_train_epoch_end(self):
            self.trainer.should_stop = True

    result = run(Hasty(), blobs, tmp_path, budget=22, **{"train.epochs": 99, "loop.validation": 10})
    assert result.history[0]["best_step"] == 3
