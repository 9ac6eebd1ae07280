"""A pretend GPU, which computes on the CPU under CUDA's rules. It lasts for the whole process.

    pytest -p tests.cuda.pretend -k cuda FILE...          tests that need a GPU
    python -m tests.cuda.pretend deepal run device=cuda   any module

It shows mixed devices and needless waits for the GPU. It cannot show races, memory limits, speed,
or what cuDNN, cuSOLVER and nvJPEG compute. Triton's kernels run in its interpreter.
"""

import os
import runpy
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from tests.cuda import rules

MEMORY = 80 << 30
CARD = SimpleNamespace(name="pretend GPU", major=9, minor=0, total_memory=MEMORY, uuid="0")
ANSWERS = {
    "is_available": True,
    "is_initialized": False,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "device_count": 1,
    "current_device": 0,
    "device_of": nullcontext(),
    "get_arch_list": ["sm_90"],
    "get_device_capability": (CARD.major, CARD.minor),
    "get_device_name": CARD.name,
    "get_device_properties": CARD,
    "mem_get_info": (MEMORY, MEMORY),
    **dict.fromkeys(["memory_allocated", "memory_reserved", "max_memory_allocated"], 0),
    **dict.fromkeys(["init", "_lazy_init", "set_device", "synchronize", "manual_seed_all"]),
    **dict.fromkeys(["empty_cache", "reset_peak_memory_stats"]),
}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls, "cpu")
        generator.on_gpu = rules.names_gpu(device)
        return generator

    def __init__(self, device="cpu"):
        pass


def install():
    os.environ.update(TRITON_INTERPRET="1", HF_HUB_OFFLINE="1")
    # These look for real hardware as they are imported.
    import lightning.pytorch  # noqa: F401
    import torch._dynamo  # noqa: F401

    _replace_driver()
    _replace_autocast()
    _check_kernel_arguments()
    _enforce_rules_on_all_threads()


def _replace_driver():
    for name, answer in ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    cuda, state = torch.cuda, rules.state
    cuda.Stream, cuda.Event, cuda.stream = rules.Stream, Mock, rules.on_stream
    cuda.current_stream = lambda device=None: state.stream
    cuda.set_sync_debug_mode = lambda mode: setattr(state, "may_wait", mode != "error")
    # Both devices draw from the CPU's random stream.
    cuda.get_rng_state = lambda device=None: torch.get_rng_state()
    cuda.set_rng_state = lambda saved, device=None: torch.set_rng_state(saved)
    torch.Generator, torch.Tensor.record_stream = Generator, lambda tensor, stream: None
    torch.accelerator.current_accelerator = lambda check_available=False: None
    torch._C._cuda_clearCublasWorkspaces = lambda: None


def _replace_autocast():
    real = torch.autocast.__init__

    def on_cpu(self, device_type, *args, **kwargs):
        real(self, device_type.replace("cuda", "cpu"), *args, **kwargs)

    torch.autocast.__init__ = on_cpu


def _check_kernel_arguments():
    from triton.runtime.interpreter import GridExecutor

    real = GridExecutor.__call__

    def launch(self, *args, **kwargs):
        with torch._C.DisableTorchFunction():
            if not all(map(rules.on_gpu, rules.tensors_in([args, [*kwargs.values()]]))):
                rules.fail("Pointer argument cannot be accessed from Triton", ValueError)
            return real(self, *args, **kwargs)

    GridExecutor.__call__ = launch


def _enforce_rules_on_all_threads():
    real = threading.Thread._bootstrap_inner

    def start(thread):
        with rules.Rules():
            real(thread)

    threading.Thread._bootstrap_inner = start
    rules.Rules().__enter__()


def pytest_load_initial_conftests():
    install()


@pytest.fixture(autouse=True)
def no_hidden_faults():
    """A fallback may have caught the error, and made the test pass."""
    rules.faults.clear()
    yield
    assert not rules.faults


if __name__ == "__main__":
    install()
    del sys.argv[0]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        if rules.faults:
            sys.exit("\n".join(["CUDA's rules were broken:", *rules.faults]))
