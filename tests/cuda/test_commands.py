"""Every command, strategy and learner on a GPU, with tiny models."""

import csv
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal.config import presets
from deepal.data import load_folder
from deepal.learners.final import RECIPES, _joined
from deepal.models import from_hub
from deepal.page.answers import Change, Verdict
from deepal.page.session import Session
from deepal.store import RunFolder

pytestmark = pytest.mark.usefixtures("gpu")
QUICK = {"train.steps": 3}


def run(model, data, out, settings=None, command=deepal.run, **options):
    """Two rounds, which must end with all their labels and with finite weights."""
    options = {"initial": 12, "batch": 4, "budget": 16, "verbose": False} | options
    result = command(model, data, out=out, settings=settings, **options)
    assert len(result.labels) == options["budget"] and not result.waiting
    assert all(weight.isfinite().all() for weight in result.model.parameters())
    return result


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def tagged():
    rng = np.random.default_rng(0)
    y = (rng.random((100, 3)) < 0.4).astype(int)
    x = (rng.normal(size=(100, 8)) + 4 * y @ np.eye(3, 8)).astype("f")
    return x[:80], y[:80], x[80:], y[80:]


@pytest.mark.parametrize("strategy", presets.names("strategy"))
def test_each_strategy(strategy, blobs, tmp_path):
    settings = {"strategy.target": 1} if strategy == "search" else {}
    if strategy == "replay":
        settings = {"strategy.run": run("linear", blobs, tmp_path / "first").out}
    result = run("linear", blobs, tmp_path / "run", settings, strategy=strategy)
    assert result.history[-1]["accuracy"] > 0.7


@pytest.mark.parametrize("rule", presets.names("rule"))
def test_each_rule_of_a_stream(rule, blobs, tmp_path):
    run("mlp", blobs, tmp_path, QUICK, deepal.stream, rule=rule, rate=0.9, budget=14)


@pytest.mark.parametrize("method", presets.names("method"))
def test_each_method_of_synthesis(method, blobs, tmp_path):
    teacher = nn.Linear(6, 3)
    teacher.weight.data = torch.eye(3, 6)
    run("mlp", blobs, tmp_path, QUICK, deepal.synthesize, method=method, labeler=teacher)


@pytest.mark.parametrize(
    "settings",
    [
        {"semi_supervised": True, "train.warm_start": True},
        {"loop.validation": 4, "loop.audit": 4, "loop.check": 4, "stop.kappa": 0.99},
        {"strategy.committee": "ensemble", "strategy.members": 2, "loop.subset": 30},
        {"train.precision": "16-mixed", "train.optimizer": "torch.optim.SGD"},
        {"train.loss": {"_target_": "torch.nn.CrossEntropyLoss", "weight": [1.0, 2.0, 1.0]}},
        {"deterministic": True, "semi_supervised": True},
    ],
    ids=" ".join,
)
def test_gradient_steps_on_vectors(settings, blobs, tmp_path):
    run("mlp", blobs, tmp_path, QUICK | settings, strategy="kl_consensus", batch=12, budget=32)


@pytest.mark.parametrize(
    ("model", "settings"), [("cnn", {"semi_supervised": True, "model.width": 2}), ("resnet18", {})]
)
def test_convolutional_models(model, settings, photos, tmp_path):
    run(model, photos, tmp_path / "run", {"train.steps": 1} | settings, strategy="vote_entropy")


@pytest.mark.parametrize(("model", "settings"), [("linear", {}), ("mlp", QUICK)])
def test_several_classes_an_item(model, settings, tagged, tmp_path):
    settings = settings | {"data.multilabel": True}
    result = run(model, tagged, tmp_path, settings, classes=["a", "b", "c"], strategy="margin")
    assert result.history[-1]["mean_ap"] > 0


def test_a_lightning_module_trains_by_its_own_step(blobs, tmp_path):
    from lightning import LightningModule

    class Own(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 3)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch):
            assert batch[0].is_cuda
            self.log("loss", loss := nn.functional.cross_entropy(self(batch[0]), batch[1]))
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    assert run(module := Own(), blobs, tmp_path, QUICK).history[-1]["logged/loss"] > 0
    assert module.layer.weight.is_cpu


@pytest.mark.parametrize(
    "settings",
    [
        QUICK | {"model.frozen": False},
        QUICK | {"model.frozen": False, "model.tune": "lora", "data.augment": "turn"},
        QUICK | {"model.frozen": False, "model.tune": "last"},
        QUICK | {"semi_supervised": False},
        {"train.final": "full"},
        {"train.final": "lora"},
    ],
    ids=str,
)
def test_a_published_trunk_trains_and_fetches_no_kernels(
    settings, siglip, photos, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *x, **_: asked.append(x))
    settings = settings | {"model.pretrained": siglip[0]}
    run("siglip2", photos, tmp_path / "run", settings, batch=12, budget=24)
    assert not asked


def test_inner_layers_explain_a_mistake_and_come_back_once_tuned(siglip, photos, tmp_path):
    from deepal.deploy.trained import load_trained
    from deepal.models import Network
    from deepal.wiring.reopen import reopened

    settings = {"model.pretrained": siglip[0]}
    result = run("siglip2", photos, tmp_path / "run", settings)
    assert "red" in deepal.search(result, like=photos / "test/red/00.png", top=1)[0][1]
    (photos / "test/red/01.png").rename(photos / "test/blue/wrong.png")
    page = deepal.evaluate(result, photos / "test").out / "evaluation.html"
    assert page.read_text().count("image/jpeg") == 5
    (photos / "test/blue/wrong.png").rename(photos / "test/red/01.png")

    with reopened(result.out) as loop:
        whole = _joined(loop.final.published, loop.trainer.learner.model, RECIPES["full"])
        example = whole.prepare.decoded(load_folder(photos).test).sample(1)
        loop.trainer.save_tuned(Network(whole.cuda(), example.cuda()), {})
    trained = load_trained(result.out)
    items = trained.model.prepare.decoded(load_folder(photos).test).sample(4)
    found, expected = trained.model(items), result.model(items.cuda()).cpu()
    torch.testing.assert_close(found.softmax(1), expected.softmax(1), atol=0.02, rtol=0)


def test_torch_compiles_no_operator_of_its_own(gpu):
    """BAIT on many classes multiplies batches of columns by batches of rows."""
    native = getattr(torch.backends, "python_native", None)
    if native is None:
        pytest.skip("this release of torch compiles none")
    native.triton.enable()
    assert "torch/_native" in torch._C._dispatch_dump("aten::bmm")
    assert len(deepal.query(nn.Linear(4, 20).to(gpu), torch.randn(30, 4), 3, "bait").ids) == 3
    assert "torch/_native" not in torch._C._dispatch_dump("aten::bmm")


def test_a_checkpoint_cannot_name_a_kernel_to_fetch(vit, photos):
    file = vit / "config.json"
    named = {"attn_implementation": "kernels-community/flash-attn2"}
    file.write_text(json.dumps(json.loads(file.read_text()) | named))
    model = from_hub(load_folder(photos), None, 0.1, vit, "unused")
    assert model.trunk.model.config._attn_implementation == "sdpa"


def test_the_page_trains_on_its_answers(vit, photos, tmp_path):
    settings = {"data": "folder", "data.path": str(photos), "labeler": "files", "loop.initial": 8}
    settings |= {"model": "hf", "model.pretrained": str(vit)}
    with Session(tmp_path / "run", settings) as page, ThreadPoolExecutor(1) as worker:

        def settled():
            while page.state["working"] and not working.done():
                time.sleep(0.01)
            return page.state

        working = worker.submit(page.work)
        try:
            answers = [Change(x["id"], Verdict(x["key"].split("/")[1])) for x in settled()["items"]]
            assert not page.submit(lambda: page.answer(answers)).result()
            state = settled()
        finally:
            page.stop()
    assert state["round"] == 1 and "guess" in state["items"][0]


def test_the_commands_of_a_photo_project(cli, siglip, photos, tmp_path):
    def succeeds(*words):
        status, out, said = cli(*words)
        assert status == 0, said
        return out

    data = "data=folder", f"data.path={photos}", f"model.pretrained={siglip[0]}"
    succeeds("run", *data, "loop.initial=12", "loop.batch=4", "loop.budget=16", "out=run")
    assert "16" in succeeds("status", "run", "--doubts")
    succeeds("embed", *data, "out=features")
    assert np.load(tmp_path / "features/x_train.npy").shape == (40, 64)
    succeeds("search", "run", "a red thing", "--top", 3, "--out", "found.csv")
    assert len(rows(tmp_path / "found.csv")) == 3
    succeeds("search", "run", "--like", photos / "test/red/00.png", "--top", 3, "--out", "like.csv")
    assert all("red" in row["key"] for row in rows(tmp_path / "like.csv"))
    succeeds("predict", "run", photos / "test", "--out", "guesses.csv")
    assert [row["label"] for row in rows(tmp_path / "guesses.csv")] == ["blue"] * 5 + ["red"] * 5
    assert "100" in succeeds("evaluate", "run", photos / "test", "--out", "evaluation")
    succeeds("export", "run", "--out", "model")
    program = torch.export.load(tmp_path / "model/model.pt2").module().to("cuda")
    assert program(torch.zeros(2, 3, 32, 32, dtype=torch.uint8, device="cuda")).is_cuda
    succeeds("report", "run")
    shutil.copytree(tmp_path / "run", tmp_path / "other")
    succeeds("classes", "other", "--rename", "red", "crimson")
    assert "crimson" in RunFolder(tmp_path / "other").classes
    succeeds("finish", "run", "--error", 0.3, "--out", "labelled")
    assert len(rows(tmp_path / "labelled/labels.csv")) == 40


def test_a_command_that_waits_for_labels_uploads_no_pool(cli, photos, tmp_path):
    words = "data=folder", f"data.path={photos}", "model=cnn", "labeler=files", "cache=cache"
    for _ in range(2):
        cli("run", *words, "strategy=random", "out=run")
    assert len(rows(tmp_path / "run/rounds/000/query.csv")) == 20
    decoded = [int(part.name.split("-")[0]) for part in tmp_path.glob("cache/pixels/*/[0-9]*")]
    assert 1 <= sum(decoded) <= 2  # One of the pool, and one of the test set.
