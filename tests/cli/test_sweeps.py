import csv
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import torch

from deepal.cli.job import _least_busy_gpu
from deepal.config import presets
from deepal.config.run_config import RunConfig
from deepal.store import RunFolder

ROOT = Path(__file__).resolve().parents[2]
SMALL = ("train.steps=10", "loop.budget=40")


def test_a_repeat_skips_finished_jobs_and_mends_failed_ones(cli, blobs_file, tmp_path):
    words = (
        "run",
        "data=arrays",
        "data.path=late.npz",
        "-m",
        "strategy=margin",
        "seed=0,1",
        *SMALL,
    )
    assert cli(*words)[0] == 2
    logs = sorted(tmp_path.glob("runs/*/job.log"))
    assert ["late.npz does not exist" in log.read_text() for log in logs] == [True, True]
    blobs_file.rename(tmp_path / "late.npz")
    assert cli(*words)[0] == 0
    folders = sorted(log.parent for log in tmp_path.glob("runs/*/job.log"))
    assert [folder.name for folder in folders] == [
        f"arrays-linear-margin-{s}-train.steps-10" for s in "01"
    ]
    assert "The budget is spent" in (folders[0] / "job.log").read_text()
    before = [(folder / "metrics.csv").read_bytes() for folder in folders]
    assert cli(*words)[0] == 0
    assert [(folder / "metrics.csv").read_bytes() for folder in folders] == before


@pytest.mark.parametrize("name", ["uncertainty", "committees", "coverage"])
def test_an_experiment_is_a_ready_sweep(cli, tmp_path, name):
    assert cli("run", f"experiment={name}", "seed=0", "train.steps=2", "loop.budget=20")[0] == 0
    assert len(list(tmp_path.glob(f"runs/{name}/*/metrics.csv"))) == 5


def test_a_sweep_from_a_file_gives_each_job_a_folder_even_one_that_cannot_resolve(cli, tmp_path):
    (tmp_path / "own/experiment").mkdir(parents=True)
    sweep = "hydra: {mode: MULTIRUN, sweeper: {params: {loop.budget: '20,40'}}}"
    (tmp_path / "own/experiment/budgets.yaml").write_text(f"# @package _global_\n{sweep}")
    words = (
        "--config-dir",
        "own",
        "experiment=budgets",
        "strategy=random",
        "train.steps=${nope},2",
    )
    assert cli("run", *words)[0] == 2
    assert len(list(tmp_path.glob("runs/*/metrics.csv"))) == 2
    assert sum("nope" in log.read_text() for log in tmp_path.glob("runs/*/job.log")) == 2


@pytest.mark.slow
def test_jobs_run_side_by_side_under_joblib(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    words = ["-m", "hydra/launcher=local", "strategy=random", "loop.batch=0,20", "seed=0,1", *SMALL]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "deepal", "run", *words]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.count("loop.batch is 0") == 2
    assert len(list(tmp_path.glob("runs/*/metrics.csv"))) == 2


def test_jobs_that_run_at_once_spread_over_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    job = partial(_least_busy_gpu, RunConfig.parse(presets.chosen("run", {})), tmp_path)
    with job() as first, ExitStack() as running:
        with job() as second:
            third = running.enter_context(job())
        fourth = running.enter_context(job())
    devices = [config.device for config in (first, second, third, fourth)]
    assert devices == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]


def logged_steps(name, out):
    if name == "csv":
        with (out / "csv/version_0/metrics.csv").open() as file:
            return [int(row["step"]) for row in csv.DictReader(file)]
    if name == "tensorboard":
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(str(out / "tensorboard/version_0")).Reload()
        return [event.step for event in events.Scalars("accuracy")]
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{out.parent}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("deepal").experiment_id])
    return [metric.step for metric in client.get_metric_history(run.info.run_id, "accuracy")]


@pytest.mark.parametrize("name", ["csv", "tensorboard", "mlflow"])
def test_a_logger_has_one_run_across_resumes_with_labels_as_steps(cli, tmp_path, name):
    pytest.importorskip(name)
    for budget in (40, 60):
        words = (f"logger={name}", "strategy=random", "train.steps=5", f"loop.budget={budget}")
        assert cli("run", *words, "out=run")[0] == 0
    assert logged_steps(name, tmp_path / "run") == [20, 40, 60]


def test_wandb_gets_one_run_for_each_job(cli, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    words = (
        "-m",
        "logger=wandb",
        "logger.offline=true",
        "strategy=random",
        "seed=0,1",
        "train.steps=5",
    )
    for budget in (20, 40):
        assert cli("run", *words, f"loop.budget={budget}")[0] == 0
    ids = [{file.name for file in job.rglob("*.wandb")} for job in tmp_path.glob("runs/digits*")]
    assert [len(found) for found in ids] == [1, 1]
    assert ids[0] != ids[1]


@pytest.mark.slow
def test_the_documented_strategy_runs_from_outside_the_checkout(tmp_path):
    page = (ROOT / "docs/python.md").read_text()
    for name, text in re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", page, re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert len((tmp_path / "mine/longest.py").read_text().splitlines()) < 20
    words = re.search(r"deepal (run --config-dir .*)", page)[1].split()
    script = f"import deepal.cli, deepal.testing; assert deepal.cli.main({words}) == 0\n"
    script += "import longest; deepal.testing.check_strategy(longest.Longest())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert len(RunFolder(tmp_path / "runs/digits-mlp-longest-0").log.labels) == 40


PLUG_INS = """
import torch, deepal

class Line(deepal.Source):
    def __len__(self): return 100
    def fetch(self, ids): return torch.from_numpy(ids)[:, None] / 50 - 1

class Oracle(deepal.Labeler):
    def __init__(self, api_token): self.asked = []
    def submit(self, query): self.asked = query.ids
    def poll(self): return [deepal.Answer(id, "high" if id >= 50 else "low") for id in self.asked]

def model(num_classes): return torch.nn.Linear(1, num_classes)
"""


SITES = """
import numpy as np
from deepal.data import from_arrays

def load_any(**options): return load(**options)

def load(group="", alpha=1.0):
    y = np.arange(100 + len(group) + int(10 * alpha)) % 2
    return from_arrays({"x_train": np.random.default_rng(0).normal(size=(len(y), 3)), "y_train": y})
"""


def test_a_data_plugin_gets_the_settings_that_it_names_and_deepal_the_rest(cli, tmp_path):
    (tmp_path / "own/data").mkdir(parents=True)
    (tmp_path / "own/sites.py").write_text(SITES)
    (tmp_path / "own/data/own.yaml").write_text("_target_: sites.load\ngroup: north\nalpha: 0.3")
    words = "run", "--config-dir", "own", "data=own", *SMALL
    assert cli(*words, "out=run")[0] == cli(*words, "out=run", "loop.budget=45")[0] == 0
    assert RunFolder(tmp_path / "run").items == 108
    assert cli(*words, "data.imbalance=2", "out=thin")[0] == 0
    assert RunFolder(tmp_path / "thin").items == 54 + 27
    assert cli(*words, "data._target_=sites.load_any", "out=any")[0] == 0
    assert RunFolder(tmp_path / "any").items == 108


def test_a_source_a_model_and_a_labeler_plug_in(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ORACLE", "hunter2")
    configs = {
        "data": "Line\nclasses: [low, high]",
        "model": "model",
        "labeler": "Oracle\napi_token: ${oc.env:ORACLE}",
    }
    for group, text in configs.items():
        (tmp_path / "own" / group).mkdir(parents=True)
        (tmp_path / "own" / group / "own.yaml").write_text(f"_target_: own_parts.{text}")
    (tmp_path / "own/own_parts.py").write_text(PLUG_INS)
    words = (
        "data=own",
        "--config-dir",
        "own",
        "model=own",
        "labeler=own",
        "strategy=margin",
        *SMALL,
    )
    assert cli("run", *words, "out=run")[0] == 0
    labels = RunFolder(tmp_path / "run").log.labels
    assert len(labels) == 40
    assert all((name == "high") == (id >= 50) for id, name in labels.items())
    assert "hunter2" not in (tmp_path / "run/config.yaml").read_text()
