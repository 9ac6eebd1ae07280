"""Several processes, over Gloo on the CPU and over NCCL where there are GPUs."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from deepal.store import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def words(tmp_path):
    """A command on a pool of 997 images and a test set of 101."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1098)
    x = (rng.random((1098, 8, 8)) + 0.15 * y[:, None, None]).astype(np.float32)
    np.savez(tmp_path / "odd.npz", x_train=x[:997], y_train=y[:997], x_test=x[997:], y_test=y[997:])
    return ["data=arrays", f"data.path={tmp_path / 'odd.npz'}", "model=cnn", "train.steps=25"]


def picks(run, round):
    with (run / f"rounds/{round:03d}/query.csv").open() as file:
        return [row["id"] for row in csv.DictReader(file)]


@pytest.mark.slow
def test_from_one_checkpoint_any_number_of_processes_picks_and_measures_alike(
    cli, words, tmp_path, device
):
    if device.type == "cuda" and torch.cuda.device_count() < 3:
        pytest.skip("needs three CUDA GPUs")
    words += ["strategy=kl_consensus", f"device={device.type}", "train.precision=32"]
    cli("run", *words, "out=start", "loop.budget=20")
    found = []
    for count in (1, 2, 3):
        run = Path(shutil.copytree(tmp_path / "start", tmp_path / str(count)))
        checked = Path(shutil.copytree(tmp_path / "start", tmp_path / f"checked{count}"))
        more = (f"devices={count}", "loop.budget=40")
        assert cli("run", *words, *more, f"out={run}")[0] == 0
        assert RunFolder(run).history[-1]["accuracy"] > 0.7
        # A round of checks trains nothing, so its accuracy is that of the one checkpoint.
        cli("run", *words, *more, f"out={checked}", "loop.check=20", "accept_changes=true")
        row = RunFolder(checked).history[-1]
        found.append((picks(checked, 1), row["accuracy"], round(row["checked_accuracy"], 4)))
        assert picks(run, 1) == picks(tmp_path / "1", 1)
        cli("predict", run, tmp_path / "odd.npz", "--out", "found.csv")
        guesses = np.loadtxt(tmp_path / "found.csv", delimiter=",", skiprows=1, usecols=1)
        truth = np.load(tmp_path / "odd.npz")["y_test"]
        assert RunFolder(run).history[-1]["accuracy"] == np.mean(guesses == truth)
    assert found[0] == found[1] == found[2]


@pytest.mark.slow
def test_under_torchrun_a_sweep_shares_one_team_and_survives_a_bad_job(words, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    sweep = ["-m", *words, "strategy=vote_entropy", "strategy.committee=ensemble", "device=cpu"]
    sweep += ["model.dropout=2,0.1", "loop.budget=40", f"out={tmp_path / 'sweep'}"]
    done = subprocess.run(
        [*torchrun, "-m", "--", "deepal", "run", *sweep],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "model.dropout is 2" in done.stderr
    (log,) = tmp_path.glob("sweep/*/labels.jsonl")
    assert len(log.read_text().splitlines()) == 40
    assert done.stdout.count("Starting") == 1


def test_a_dead_rank_ends_the_job_with_an_error(words, tmp_path):
    command = [sys.executable, "-m", "deepal", "run", *words, "strategy=margin", "device=cpu"]
    command += ["devices=2", "loop.budget=900", f"out={tmp_path / 'run'}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as leader:
        while leader.poll() is None and not (tmp_path / "run/metrics.csv").exists():
            time.sleep(0.1)
        children = Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text().split()
        os.kill(int(children[0]), signal.SIGKILL)
        _, error = leader.communicate(timeout=120)
    assert leader.returncode != 0
    assert "same command" in error
    assert "Traceback" not in error
