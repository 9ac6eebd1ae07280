"""Where a run computes, in which precision, and how much memory it has there."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from deepal.errors import UserError

log = logging.getLogger(__name__)

PRECISIONS = {"32": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}

# Only torch's GPU allocator has a class for it. The others raise a plain RuntimeError.
_NO_MEMORY = re.compile(
    r"(can't allocate|not enough) memory|bad_alloc"  # the CPU's
    r"|out of memory|CUDA_ERROR_OUT_OF_MEMORY"  # the driver, also through Triton and NCCL
    r"|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED"  # cuBLAS, cuDNN, cuSOLVER and their kin
)


def choose_device(name: str | torch.device) -> torch.device:
    name = str(name)
    if name == "auto":
        name = _best_device()
    if not re.fullmatch(r"cpu|mps(:0)?|cuda(:\d+)?", name):
        raise UserError(f'device cannot be "{name}". Choose from: auto, cpu, cuda, cuda:N, mps.')
    device = torch.device(name)
    if device.type == "cpu":
        return device
    backend = torch.get_device_module(device)
    found = backend.device_count() if backend.is_available() else 0
    if (device.index or 0) >= found:
        raise UserError(
            f"device is {name}, but torch finds {found or 'no'} such GPU on this machine.\n"
            "Use device=cpu, or check the driver and that this build of torch supports the GPU."
        )
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if device.type == "cuda" and (why := _too_old(device.index)):
        raise UserError(f"{why} Install a build for it, or use device=cpu.")
    use_prebuilt_operators(device)
    return device


def use_prebuilt_operators(device: torch.device) -> None:
    """Keep torch from compiling operators of its own with Triton, which needs a C compiler.

    Recent releases do that for some shapes of `bmm`. The choice holds for the whole process.
    """
    native = getattr(torch.backends, "python_native", None)
    if device.type == "cuda" and native and native.triton.enabled:
        native.triton.disable()


def _best_device() -> str:
    if not torch.cuda.is_available():
        return "cpu"
    if why := _too_old(torch.cuda.current_device()):
        log.warning("%s The CPU takes its place.", why)
    return "cpu" if why else "cuda"


def _too_old(index: int) -> str | None:
    """Why torch cannot run on this card, if so. It calls one available without any code for it."""
    built = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(built, default=0):
        return None
    return f"This build of torch cannot run on the {torch.cuda.get_device_name(index)}."


def choose_precision(name: str, device: torch.device) -> str:
    """Resolve `auto`: mixed precision on CUDA, in bfloat16 where the card has it."""
    if name != "auto":
        return name
    if device.type != "cuda":
        return "32"
    return "bf16-mixed" if torch.cuda.get_device_capability(device) >= (8, 0) else "16-mixed"


def free_bytes(device: torch.device) -> int:
    """Memory that a CUDA device could hand out now, counting what torch holds in reserve."""
    reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + reserve


def is_out_of_memory(error: BaseException) -> bool:
    match = _NO_MEMORY.search(str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or match is not None


@contextmanager
def determinism(wanted: bool) -> Iterator[None]:
    """Use only kernels that repeat bit for bit, if `wanted`."""
    if not wanted:
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    except RuntimeError as error:
        operation, found, _ = str(error).partition(" does not have a deterministic implementation")
        if not found:
            raise
        raise UserError(
            f"The model uses {operation}, which torch cannot repeat exactly on this device.\n"
            "The labels are saved. Go on with deterministic=false accept_changes=true."
        ) from error
    finally:
        torch.use_deterministic_algorithms(before)


@contextmanager
def threads_for(step_bytes: int) -> Iterator[None]:
    """Use one CPU thread if a step is so small that waking the others would cost more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if step_bytes < 1 << 20 else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
