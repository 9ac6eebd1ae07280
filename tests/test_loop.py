import csv
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import deepal
from deepal import Answer, Labeler, UserError
from deepal.learners.module import ClassifierModule
from deepal.store.writer import Store

CLOSED_FORM = {"train.steps": None}


def run(data, out, model="mlp", settings=(), **options):
    options = {"strategy": "margin", "initial": 6, "batch": 6, "budget": 24} | options
    settings = {"train.steps": 15} | dict(settings)
    return deepal.run(model, data, out=out, settings=settings, verbose=False, **options)


def log(out):
    return [json.loads(line) for line in (out / "labels.jsonl").read_text().splitlines()]


def outcome(out):
    """All that a run produces, but for its timings."""
    with (out / "metrics.csv").open() as file:
        rows = [(row["round"], row["labels"], row["accuracy"]) for row in csv.DictReader(file)]
    weights = {name: value.tolist() for name, value in load_file(out / "model.safetensors").items()}
    return log(out), rows, weights


def own_model():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


class Scripted(Labeler):
    """Answers with `reply(position, id)`, or not at all where that is None."""

    def __init__(self, reply):
        self.reply, self.asked = reply, []

    def submit(self, query):
        self.asked = query.ids.tolist()

    def poll(self):
        return filter(None, (self.reply(n, id) for n, id in enumerate(self.asked)))


def test_a_run_learns_and_spends_exactly_its_budget(blobs, tmp_path, device):
    result = run(blobs, tmp_path, budget=20, device=device, settings={"train.steps": 60})
    assert [row["labels"] for row in result.history] == [6, 12, 18, 20]
    assert result.labels == {id: str(blobs[1][id]) for id in result.labels}
    guesses = result.model(torch.from_numpy(blobs[2]).to(device)).argmax(1).cpu().numpy()
    assert result.history[-1]["accuracy"] == pytest.approx(np.mean(guesses == blobs[3]), abs=0.011)
    assert result.history[-1]["accuracy"] > 0.75


@pytest.mark.parametrize("warm_start", [False, True])
def test_each_round_really_trains(blobs, tmp_path, monkeypatch, warm_start):
    steps, modules, step = [], set(), ClassifierModule.training_step

    def spy(self, batch):
        loss = step(self, batch)
        modules.add(self)
        steps.append((self.model.dropout.training, self.model.head.weight.clone(), loss.item()))
        return loss

    monkeypatch.setattr(ClassifierModule, "training_step", spy)
    run(blobs, tmp_path, settings={"train.warm_start": warm_start})
    assert len(steps) == 4 * 15 and len(modules) == 1
    assert all(training for training, _, _ in steps)
    for start in range(0, 60, 15):
        (_, first, first_loss), (_, last, last_loss) = steps[start], steps[start + 14]
        assert not torch.equal(first, last)
        assert last_loss < first_loss
        if start:
            assert torch.allclose(first, steps[start - 1][1], atol=1e-3) == warm_start


@pytest.mark.parametrize("strategy", ["random", "margin", "vote_entropy"])
def test_no_item_is_bought_twice_even_when_the_budget_exceeds_the_pool(
    blobs, tmp_path, strategy, caplog
):
    run((blobs[0][:25], blobs[1][:25]), tmp_path, strategy=strategy, budget=1000, batch=10)
    assert sorted(line["id"] for line in log(tmp_path)) == list(range(25))
    assert "whole pool" in caplog.text


def test_strategies_with_one_seed_start_from_the_same_labels(blobs, tmp_path):
    starts = [
        run(blobs, tmp_path / f"{name}{seed}", strategy=name, seed=seed, budget=6).labels
        for name, seed in (("random", 0), ("kl_consensus", 0), ("random", 1))
    ]
    assert starts[0] == starts[1] != starts[2]


def test_test_labels_steer_nothing(blobs, tmp_path):
    run(blobs, tmp_path / "a")
    run((*blobs[:3], blobs[3][::-1]), tmp_path / "b")
    assert outcome(tmp_path / "a")[::2] == outcome(tmp_path / "b")[::2]


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("step", ["save_query", "append", "finish_round", "_publish_weights"])
def test_a_resumed_run_equals_an_unbroken_one(blobs, tmp_path, monkeypatch, step, warm_start):
    options = {"strategy": "kl_consensus", "settings": {"train.warm_start": warm_start}}
    run(blobs, tmp_path / "whole", **options)
    original = getattr(Store, step)

    def crash(store, *args, **kwargs):
        if store.round == 2:
            raise KeyboardInterrupt
        return original(store, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, step, crash)
        run(blobs, tmp_path / "broken", **options)
    run(blobs, tmp_path / "broken", **options)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_an_own_model_resumes_from_the_weights_that_it_first_came_with(blobs, tmp_path):
    for name, budget, seed in (("whole", 24, 0), ("broken", 12, 0), ("broken", 24, 1)):
        torch.manual_seed(seed)
        run(blobs, tmp_path / name, own_model(), budget=budget)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_damaged_weights_are_trained_again(blobs, tmp_path):
    run(blobs, tmp_path / "whole")
    run(blobs, tmp_path / "broken", budget=12)
    (tmp_path / "broken" / "model.safetensors").write_bytes(b"junk")
    run(blobs, tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_a_skip_costs_no_budget_and_never_returns(blobs, tmp_path):
    labeler = Scripted(lambda n, id: Answer(id, None if n == 1 else str(blobs[1][id])))
    result = run(blobs, tmp_path, labeler=labeler, budget=12)
    ids = [line["id"] for line in log(tmp_path)]
    assert len(result.labels) == 12 < len(ids) == len(set(ids))


def test_the_run_waits_for_late_answers_or_proceeds_without_them(blobs, tmp_path):
    slow = Scripted(lambda n, id: Answer(id, str(blobs[1][id])) if n < 4 else None)
    assert run(blobs, tmp_path, labeler=slow).waiting
    assert not (tmp_path / "metrics.csv").exists()
    result = run(
        blobs, tmp_path, labeler=Scripted(lambda *_: None), settings={"loop.proceed": True}
    )
    assert [row["labels"] for row in result.history] == [4]
    assert result.waiting


def test_good_answers_are_kept_when_one_is_not_a_class(blobs, tmp_path):
    labeler = Scripted(lambda n, id: Answer(id, "dgo" if n == 2 else "cat"))
    with pytest.raises(UserError, match='Did you mean "dog"'):
        run(blobs, tmp_path, labeler=labeler, classes=["cat", "dog", "bird"])
    assert len(log(tmp_path)) == 5


def test_a_committee_without_dropout_is_refused_before_any_work(blobs, tmp_path):
    with pytest.raises(UserError, match="no dropout"):
        run(blobs, tmp_path / "run", nn.Linear(6, 3), strategy="vote_entropy")
    assert not (tmp_path / "run").exists()


def test_nan_in_the_pool_stops_the_run_and_names_the_item(blobs, tmp_path):
    blobs[0][77, 2] = np.nan
    with pytest.raises(UserError, match="item 77"):
        run(blobs, tmp_path, own_model())
    assert not (tmp_path / "rounds" / "001").exists()


def test_divergence_is_an_error(blobs, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        run(blobs, tmp_path, settings={"train.lr": 1e30})


@pytest.mark.parametrize("model", ["linear", "cnn", "resnet18"])
def test_each_model_trains_on_a_folder(photos, tmp_path, model, device):
    result = run(photos, tmp_path / "run", model, strategy="kl_consensus", budget=12, device=device)
    assert result.history[-1]["accuracy"] >= 0.9
    assert all(line["key"].split("/")[1] == line["label"] for line in log(tmp_path / "run"))


def test_one_label_is_enough_for_batch_norm(photos, tmp_path):
    result = run(photos, tmp_path / "run", "cnn", initial=1, batch=1, budget=2)
    assert [row["labels"] for row in result.history] == [1, 2]


def test_run_and_query_give_an_own_model_the_same_layout(tmp_path):
    images = np.random.default_rng(0).random((60, 5, 5, 3), dtype=np.float32)
    labels = (images[:, 0, 1, 2] > 0.5).astype(int)
    model = nn.Sequential(nn.Flatten(), nn.Linear(75, 2))
    result = run((images, labels, images, labels), tmp_path, model, settings={"train.lr": 0.1})
    logits = model(torch.from_numpy(images)).detach()
    unseen = np.delete(logits.argmax(1).numpy() == labels, [*result.labels])
    assert result.history[-1]["accuracy"] == unseen.mean()
    assert deepal.query(model, images, 1).ids[0] == logits.diff().abs().argmin()


def test_weights_after_the_head_train_and_frozen_layers_do_not(blobs, tmp_path):
    class Tempered(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.head = nn.BatchNorm1d(6).requires_grad_(False), nn.Linear(6, 3)
            self.scale = nn.Parameter(torch.ones(()))

        def forward(self, x):
            return self.head(self.norm(x)) * self.scale

    model = run(blobs, tmp_path, Tempered()).model
    assert model.scale != 1
    assert not model.norm.running_mean.any()


def test_a_dataset_with_random_transforms_resumes(blobs, tmp_path):
    class Jittered(list):
        def __getitem__(self, id):
            x, y = super().__getitem__(id)
            return torch.from_numpy(x) + 0.01 * torch.randn(6), y

    data = Jittered(zip(*blobs[:2], strict=True))
    plain = torch.utils.data.TensorDataset(*map(torch.from_numpy, blobs[:2]))
    run(plain, tmp_path, budget=6, augmented=data)
    assert len(run(plain, tmp_path, budget=12, augmented=data).labels) == 12


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
def test_a_deterministic_resume_is_exact_in_any_precision(photos, tmp_path, device, precision):
    if device.type == "cpu" and precision == "16-mixed":
        pytest.skip("float16 is for GPUs")
    settings = {"deterministic": True, "train.precision": precision, "train.steps": 5}
    for name, budget in (("whole", 12), ("broken", 6), ("broken", 12)):
        run(photos, tmp_path / name, "cnn", settings, budget=budget, device=device)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_a_dataset_serves_as_the_data(blobs, tmp_path):
    x, y, x_test, y_test = map(torch.from_numpy, blobs)
    pool, test = (torch.utils.data.TensorDataset(*pair) for pair in ((x, y), (x_test, y_test)))
    run(pool, tmp_path / "dataset", "linear", CLOSED_FORM, test=test)
    run(blobs, tmp_path / "arrays", "linear", CLOSED_FORM)
    assert outcome(tmp_path / "dataset") == outcome(tmp_path / "arrays")


def test_only_the_simulated_labelers_own_answers_follow_the_data(blobs, tmp_path):
    x, y = blobs[:2]
    options = {"initial": 10, "batch": 10, "out": tmp_path, "accept_changes": True}
    first = deepal.run("linear", (x, y), budget=10, labeler=lambda x: x[:, :3].argmax(1), **options)
    deepal.run("linear", (x, y), budget=20, **options)
    now = deepal.run("linear", (x, y := (y + 1) % 3), budget=20, **options).labels
    assert now == {id: first.labels.get(id, str(y[id])) for id in now}
