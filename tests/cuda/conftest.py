import warnings
from contextlib import contextmanager

import pytest
import torch


@pytest.fixture
def gpu(monkeypatch):
    """A real or a pretend one, which `device=auto` then takes. Kernels may not fall back."""
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    monkeypatch.setattr("deepal.runtime.devices._best_device", lambda: "cuda")
    warnings.filterwarnings("error", "deepal scores on")
    return torch.device("cuda:0")


@pytest.fixture
def no_waits(gpu):
    """Inside `with no_waits():`, whatever makes the host wait for the GPU raises."""

    @contextmanager
    def forbidden():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return forbidden
