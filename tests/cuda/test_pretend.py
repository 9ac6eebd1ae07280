"""Without a GPU, the tests in this folder run on the pretend one, all in one further process."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.cuda import rules

FOLDER = Path(__file__).parent
FAULTS = {
    "synchronizing": [
        lambda x: x.sum().item(),
        lambda x: bool(x.isnan().any()),
        lambda x: x[x > 0],
        lambda x: x[torch.arange(2)],
        lambda x: x.cpu(),
        lambda x: x.copy_(torch.ones(3)),
        lambda x: torch.ones(3).to(x.device),
        lambda x: torch.tensor([1.0], device=x.device),
    ],
    "same device": [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
    ],
    "numpy": [lambda x: x[:1].exp().numpy()],
    "[gG]enerator": [lambda x: torch.rand(3, device=x.device, generator=torch.Generator())],
}


@pytest.mark.skipif(torch.cuda.is_available(), reason="they run on this GPU")
def test_this_folder_passes_on_the_pretend_gpu(tmp_path):
    pytest.importorskip("triton", reason="Triton is not installed")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.cuda.pretend", FOLDER]
    command += ["-p", "no:cacheprovider", "--basetemp", tmp_path]
    done = subprocess.run(command, cwd=FOLDER.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "needs a CUDA GPU" not in done.stdout


@pytest.mark.parametrize(
    ("said", "fault"), [(said, fault) for said, faults in FAULTS.items() for fault in faults]
)
def test_a_broken_rule_raises(said, fault, gpu, no_waits):
    values = torch.ones(3, device=gpu)
    with no_waits(), pytest.raises((RuntimeError, TypeError), match=said):
        fault(values)
    rules.faults.clear()
