"""Data modules, batches in their own form, loggers, callbacks, and a module that is used again."""

import copy
import threading
from collections import namedtuple

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, get_worker_info

import deepal
from deepal import UserError
from deepal.store import RunFolder

Y = torch.arange(60) % 3
X = 3 * torch.eye(6)[Y] + torch.randn(60, 6, generator=torch.Generator().manual_seed(0)) / 2
Item = namedtuple("Item", "x y number")
FORMS = {
    "dict": lambda x, y, n: {"image": x, "label": y, "number": n},
    "tuple": lambda x, y, n: (x, y, n),
    "named": Item,
}


class Items(Dataset):
    def __init__(self, form=FORMS["tuple"], jitter=0.0, labels=Y):
        self.form, self.jitter, self.labels = form, jitter, labels

    def __len__(self):
        return len(X)

    def __getitem__(self, n):
        x = X[n] + self.jitter * torch.randn(6)
        return self.form(x, int(self.labels[n]), n + 1000 * bool(get_worker_info()))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.batches = nn.Linear(6, 3), []

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        self.batches.append(batch)
        x, y, _ = batch.values() if isinstance(batch, dict) else batch
        return nn.functional.cross_entropy(self(x), y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


class Loaders(lightning.LightningDataModule):
    def __init__(self, workers=0):
        super().__init__()
        self.workers = workers

    def setup(self, stage):
        self.random, self.plain = Items(jitter=0.1), Items()

    def train_dataloader(self):
        return DataLoader(self.random, 5, shuffle=True, num_workers=self.workers)

    def predict_dataloader(self):
        return DataLoader(self.plain)

    def test_dataloader(self):
        return DataLoader([(x + 0.1, y) for x, y in zip(X, Y, strict=True)])


def run(model, data, out, settings=(), **options):
    settings = {"train.steps": 20, **dict(settings)}
    return deepal.run(model, data, budget=20, out=out, settings=settings, **options)


def test_a_data_modules_random_items_train_and_workers_change_no_draw(tmp_path):
    first, seen = Module(), []
    for workers, module in ((0, copy.deepcopy(first)), (1, first)):
        result = run(module, Loaders(workers), tmp_path / str(workers))
        x, _, numbers = (torch.cat(part) for part in zip(*module.batches, strict=True))
        assert result.history[-1]["accuracy"] > 0.9 and len(module.batches[0][0]) == 5
        assert {*(numbers - 1000 * workers).tolist()} == {*result.labels}
        assert (x - X[numbers % 1000]).std() == pytest.approx(0.1, abs=0.02)
        seen.append(x)
    assert torch.equal(*seen)


def test_a_pair_of_data_sets_does_the_same_for_a_plain_module(tmp_path):
    model, seen = nn.Linear(6, 3), []
    model.register_forward_pre_hook(lambda layer, x: seen.append((layer.training, x[0].clone())))
    run(model, Items(), tmp_path, augmented=Items(jitter=0.1))
    is_plain = [(trains, (x[:, None] == X).all(2).any(1)) for trains, x in seen if len(x) > 2]
    assert {(trains, bool(rows.any())) for trains, rows in is_plain} == {
        (True, False),
        (False, True),
    }


def test_random_items_alone_are_refused_with_the_cure(tmp_path):
    class NoPlain(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(Items(jitter=0.1))

    class Split(Loaders):
        def train_dataloader(self):
            return DataLoader(self.random, sampler=SubsetRandomSampler(range(40)))

    for data, cure in ((Items(jitter=0.1), "augmented="), (NoPlain(), "predict_dataloader")):
        with pytest.raises(UserError, match=f"random transforms.*{cure}"):
            run(Module(), data, tmp_path)
    with pytest.raises(UserError, match="predict_dataloader with the training items"):
        run(Module(), Split(), tmp_path)
    with pytest.raises(UserError, match="random transforms"):
        deepal.query(Module(), Items(jitter=0.1), 5)


@pytest.mark.parametrize("form", FORMS)
def test_batches_have_the_data_sets_form_and_the_bought_labels(form, tmp_path):
    def person(items):
        return items[:, :3].argmax(1).tolist()

    module, stale = Module(), Items(FORMS[form], labels=(Y + 1) % 3)
    run(module, stale, tmp_path, {"loop.validation": 5}, labeler=person)
    for batch in module.batches:
        assert isinstance(batch, {"dict": dict, "tuple": list, "named": Item}[form])
        _, y, numbers = batch.values() if form == "dict" else batch
        assert torch.equal(y, Y[numbers % 1000])


def test_a_modules_logs_stay_with_the_round(tmp_path):
    class Logging(Module):
        def on_train_epoch_end(self):
            self.logger.log_metrics({"epochs": self.current_epoch})

    settings = {"train.trainer": {"callbacks": [LearningRateMonitor()]}}
    result = run(Logging(), Items(), tmp_path, settings)
    assert result.history[-1]["logged/lr-Adam"] == pytest.approx(0.1)
    assert [*tmp_path.glob("rounds/000/lightning_logs/*/*")]
    assert run(Logging(), Items(), tmp_path, settings).history == result.history


def test_the_trainer_accumulates_and_clips(tmp_path):
    norms, batches = [], []

    def before_zero_grad(trainer, module, optimizer):
        grads = [w.grad.flatten() for w in module.parameters() if w.grad is not None]
        norms.extend([torch.cat(grads).norm()] if grads else [])

    watch = LambdaCallback(
        on_before_zero_grad=before_zero_grad, on_train_batch_end=lambda *_: batches.append(1)
    )
    trainer = {"accumulate_grad_batches": 3, "gradient_clip_val": 0.01, "callbacks": watch}
    run("mlp", (X, Y), tmp_path, {"train.trainer": trainer, "train.batch": 4})
    assert len(batches) == 60 and len(norms) == 19 and max(norms) < 0.0101


def test_the_trainers_arguments_from_the_command_line(cli, blobs_file, tmp_path):
    words = "run", "data=arrays", f"data.path={blobs_file}", "loop.budget=20", "train.steps=5"
    monitor = "{callbacks:[{_target_:lightning.pytorch.callbacks.LearningRateMonitor}]}"
    assert cli(*words, f"train.trainer={monitor}", "out=run")[0] == 0
    assert any(name.startswith("logged/lr") for name in RunFolder(tmp_path / "run").history[0])
    assert "train.epochs" in cli(*words, "train.trainer={max_epochs:3}", "out=b")[2]
    assert "gradient_clip_val" in cli(*words, "train.trainer={gradient_clip:1}", "out=b")[2]


def test_a_second_run_starts_from_the_first_weights_unless_they_were_changed(tmp_path):
    def trained(model, name):
        return copy.deepcopy(run(model, (X, Y), tmp_path / name).model.weight)

    model = nn.Linear(6, 3)
    assert torch.equal(first := trained(model, "a"), trained(model, "b"))
    nn.init.ones_(model.weight)
    assert torch.equal(trained(copy.deepcopy(model), "c"), last := trained(model, "d"))
    assert not torch.equal(first, last)


@pytest.mark.parametrize(("settings", "white"), [({}, 1), ({"data.bytes": True}, 255)])
def test_image_files_reach_a_module_as_0_to_1(settings, white, tmp_path):
    class Normalising(nn.Linear):
        def forward(self, x):
            seen.append(float(x.max()))
            return super().forward((x.flatten(1) - 0.45) / 0.225)

    for number in range(20):
        (folder := tmp_path / "photos/train" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (255, number % 2 * 200, number)).save(folder / f"{number}.png")
    seen = []
    result = run(Normalising(12, 2), tmp_path / "photos", tmp_path / "run", settings)
    seen.clear()
    deepal.predict(result, tmp_path / "photos")
    assert seen[-1] == white


def test_a_module_with_any_attributes_predicts_evaluates_and_exports(tmp_path):
    class Keeping(Module):
        def __init__(self):
            super().__init__()
            self.lock, self.losses, self.numbers = threading.Lock(), [], (n for n in range(3))

        def forward(self, x):
            self.last = self.layer(x)
            return self.last

        def training_step(self, batch):
            self.losses.append(loss := nn.functional.cross_entropy(self(batch[0]), batch[1]))
            return loss

    torch.manual_seed(0)
    np.save(tmp_path / "new.npy", X)
    committee = {"strategy.committee": "ensemble", "loop.initial": 10}
    result = run(Keeping(), (X, Y, X + 0.1, Y), tmp_path / "run", committee, strategy="bald")
    guesses = result.model(X).argmax(1).tolist()
    assert [int(row[1]) for row in deepal.predict(result, tmp_path / "new.npy")] == guesses
    assert deepal.evaluate(result).figures["accuracy"] > 0.8
    program = torch.export.load(deepal.export(result, out=tmp_path / "model")).module()
    assert program(X).argmax(1).tolist() == guesses


def test_each_round_gets_a_callback_as_it_first_came(tmp_path):
    class Flat(Module):
        def on_train_epoch_end(self):
            self.log("loss", 1.0)

    module, stop = Flat(), EarlyStopping("loss", patience=3, check_on_train_epoch_end=True)
    run(module, Items(), tmp_path, {"train.trainer": {"callbacks": stop}}, initial=10)
    assert [len(x) for x, *_ in module.batches] == [10] * 4 + [20] * 4


def test_a_loaders_collate_function_and_sampler_hold_for_scoring_too(tmp_path):
    def shifted(items):
        x, y, numbers = torch.utils.data.default_collate(items)
        return x - 9 * torch.eye(6)[0], y, numbers

    class Shared(lightning.LightningDataModule):
        def setup(self, stage):
            self.rows = range(40) if stage == "fit" else range(40, 60)

        def train_dataloader(self):
            return DataLoader(Items(), 10, sampler=self.rows, collate_fn=shifted)

        test_dataloader = predict_dataloader = train_dataloader

    for name, model in (("own", Module()), ("plain", nn.Linear(6, 3))):
        rate = {"train.steps": 100} | ({"train.lr": 0.1} if name == "plain" else {})
        result = run(model, Shared(), tmp_path / name, rate)
        assert RunFolder(result.out).items == 40 and result.history[-1]["accuracy"] > 0.9
        assert deepal.evaluate(result).figures["items"] == 20


def test_other_hyperparameters_or_augmentations_are_another_run(tmp_path):
    class Saving(Module):
        def __init__(self, rate):
            super().__init__()
            self.save_hyperparameters()

    run(Saving(0.1), Items(), tmp_path)
    with pytest.raises(UserError, match=r"rate was 0\.1"):
        run(Saving(0.2), Items(), tmp_path)
    with pytest.raises(UserError, match=r"data\.training"):
        run(Saving(0.1), Items(), tmp_path, augmented=Items(jitter=0.1))


def test_a_stored_label_keeps_its_shape_and_never_trains_under_another_key(tmp_path):
    class Squeezing(Module):
        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1].squeeze(1))

    assert run(Squeezing(), Items(lambda x, y, _: (x, np.array([y]))), tmp_path / "a").history
    hidden = Items(lambda x, y, _: {"image": x, "class_id": y})
    with pytest.raises(UserError, match='"class_id" may be a stored label'):
        run(Module(), hidden, tmp_path / "b", classes=range(3), labeler=lambda x: [0] * len(x))
