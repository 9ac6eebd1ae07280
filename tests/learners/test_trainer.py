"""A fit leaves the process, and the folder that it runs in, as it found them."""

import os
import signal

import torch
from lightning.pytorch import LightningModule

from deepal.learners.lightning_fit import FitPlan, run_trainer


class Counting(LightningModule):
    def __init__(self, each_step):
        super().__init__()
        self.weight, self.each_step, self.steps = torch.nn.Parameter(torch.ones(())), each_step, 0

    def training_step(self, batch):
        self.each_step()
        self.steps += 1
        return self.weight * batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def steps_of_three(each_step=lambda: None):
    module = Counting(each_step)
    plan = FitPlan(module, (iter(torch.ones(3)),), 3, {"max_steps": 3})
    run_trainer(plan, torch.device("cpu"), "32", None, False, None)
    return module.steps


def test_a_launchers_variables_stay(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "1")
    steps_of_three()
    assert os.environ["WORLD_SIZE"] == "1"


def test_under_slurm_another_programs_checkpoint_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("not ours")
    assert steps_of_three() == 3


def test_a_process_that_outlives_sigterm_goes_on_training():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        assert steps_of_three(lambda: signal.raise_signal(signal.SIGTERM)) == 3
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM] * 3
