"""CUDA's rules about devices, enforced on tensors that really lie on the CPU.

A tensor is "on the GPU" if its storage carries a mark. `Rules` sees every torch call: it reports
`cuda:0` for marked tensors, marks their results, and raises where CUDA would. The C++ side never
sees a CUDA tensor, so backward passes, vmap, sparse tensors and autocast work as usual.
"""

import threading
import traceback
from contextlib import contextmanager

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)

# The host needs a value from the GPU: for the result, for its shape, or to check for an error.
READS_BACK = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"),
    *("__contains__", "equal", "allclose", "is_nonzero", "nonzero", "argwhere", "masked_select"),
    *("unique", "unique_consecutive", "bincount", "coalesce", "to_sparse_csr", "svd_lowrank"),
    *("linalg_cholesky", "linalg_eigh", "linalg_inv", "linalg_solve", "linalg_svd"),
    *("cholesky_inverse", "cholesky_solve"),
}
IGNORES_DEVICES = {
    *("__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device", "is_same_size"),
    *("result_type", "expand_as", "reshape_as", "view_as"),
}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "addmm", "addmm_"}
PRODUCTS |= {"linear", "einsum"}
# Most operations accept a CPU tensor of no dimensions as a number.
TAKES_NO_CPU_SCALAR = PRODUCTS | {"cat", "stack", "gather", "index_select", "index_add_", "isin"}

faults = []  # Every broken rule, even if the caller caught the error.


def fail(message, kind=RuntimeError):
    ours = [frame for frame in traceback.extract_stack() if "/deepal/" in frame.filename]
    faults.append(f"{ours[-1].filename}:{ours[-1].lineno}: {message}" if ours else message)
    raise kind(message)


class Stream:
    """Work is done at once. `busy` says whether a real stream could still hold some."""

    device = CUDA

    def __init__(self, device=None, priority=0):
        self.busy = False

    def synchronize(self):
        self.busy = False

    def wait_event(self, event):
        pass


class ThreadState(threading.local):
    stream = Stream()
    may_wait = True


state = ThreadState()


@contextmanager
def on_stream(stream):
    before, state.stream = state.stream, stream
    try:
        yield
    finally:
        state.stream = before


def wait(cause):
    if not state.may_wait:
        fail(f"called a synchronizing CUDA operation ({cause})")


def names_gpu(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        fail("CUDA error: invalid device ordinal")
    return device.type == "cuda"


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def memory_of(tensor):
    """What carries the mark. Views share it."""
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return tensor.untyped_storage() if is_dense else tensor


def on_gpu(tensor):
    return getattr(memory_of(tensor), "on_gpu", False)


def placed(result, gpu=True):
    if gpu:
        state.stream.busy = True
        for tensor in tensors_in(result):
            memory_of(tensor).on_gpu = True
    return result


class Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        is_traced = any(kind.__name__ in ("FakeTensor", "FunctionalTensor") for kind in types)
        if name in IGNORES_DEVICES or is_traced:
            return function(*args, **kwargs)
        return SPECIAL.get(name, compute)(function, *args, **kwargs)


def compute(function, /, *args, **kwargs):
    """An operation with no rule of its own. Its inputs and its result share one device."""
    name, given = getattr(function, "__name__", ""), tensors_in([args, [*kwargs.values()]])
    inputs, device = [tensor for tensor in given if on_gpu(tensor)], kwargs.get("device")
    gpu = bool(inputs) if device is None else names_gpu(device)
    if kwargs.pop("pin_memory", False) and gpu:
        fail("Only dense CPU tensors can be pinned")
    generator = kwargs.get("generator")
    if generator is not None and getattr(generator, "on_gpu", False) != gpu:
        fail(f"Expected a generator of the tensor's device type ({name})")
    if inputs:
        check_inputs(name, given)
    if gpu and device is not None:
        kwargs["device"] = CPU
    return placed(function(*args, **kwargs), gpu)


def check_inputs(name, given):
    in_place = name.startswith("__i") or (name.endswith("_") and not name.startswith("_"))
    for tensor in given:
        is_number = not (tensor.ndim or name in TAKES_NO_CPU_SCALAR)
        if not on_gpu(tensor) and (not is_number or (in_place and tensor is given[0])):
            fail(f"Expected all tensors to be on the same device ({name})")
    if name in ("numpy", "__array__", "__dlpack__"):
        fail("can't convert cuda:0 device type tensor to numpy", TypeError)
    if name in PRODUCTS and not given[-1].is_floating_point():
        fail(f'"{name}" is not implemented for integers on CUDA', NotImplementedError)
    if name in READS_BACK or (name == "repeat_interleave" and len(given) > 1):
        wait(name)


def attribute(getter, tensor):
    name, answers = getattr(getter.__self__, "__name__", ""), {"is_cuda": True, "is_cpu": False}
    if name in ("device", *answers) and on_gpu(tensor):
        return answers.get(name, CUDA)
    return placed(getter(tensor), name == "grad" and on_gpu(tensor))


def move(_, tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type == "meta":
        return tensor.to(device, dtype)
    if other := tensors_in(args):
        gpu = on_gpu(other[0])
    else:
        gpu = on_gpu(tensor) if device is None else names_gpu(device)
    crosses = gpu != on_gpu(tensor)
    if crosses and not non_blocking:
        wait("a copy between devices")
    options = {"copy": copy or crosses, "memory_format": layout or torch.preserve_format}
    return placed(tensor.to(dtype or tensor.dtype, **options), gpu)


def copy_into(function, target, source, non_blocking=False):
    if on_gpu(target) != on_gpu(source) and not non_blocking:
        wait("a copy between devices")
    return placed(function(target, source), on_gpu(target))


def construct(function, data, *args, device=None, **kwargs):
    """`torch.tensor` and its kin."""
    was_on_gpu = isinstance(data, torch.Tensor) and on_gpu(data)
    gpu = was_on_gpu if device is None else names_gpu(device)
    if any(map(on_gpu, tensors_in(data))) and not was_on_gpu:
        wait("a list of tensors")
    made = function(data, *args, device=CPU if gpu else device, **kwargs)
    if gpu == was_on_gpu:
        return placed(made, gpu)
    wait("a copy between devices")
    return placed(made.clone(), gpu)


def construct_like(_, like, data, dtype=None, device=None):
    device = device or (CUDA if on_gpu(like) else like.device)
    return construct(torch.tensor, data, dtype=dtype or like.dtype, device=device)


def index(function, tensor, key, *value):
    """Both `tensor[key]` and `tensor[key] = value`."""
    parts, gpu = key if isinstance(key, tuple) else (key,), on_gpu(tensor)
    arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
    puts_number = bool(value) and not isinstance(value[0], torch.Tensor)
    if any(on_gpu(part) and not part.ndim for part in tensors_in(parts)):
        wait("a tensor as a single index")
    for part in arrays:
        if not (isinstance(part, torch.Tensor) and on_gpu(part)):
            if gpu:
                wait("an index on the host")
        elif not gpu:
            fail("indices should be either on cpu or on the same device as the indexed tensor")
        elif (part.dtype == torch.bool) != puts_number:  # Filling by a mask needs no count.
            wait("a mask, or a number to upload")
    if value and not puts_number and on_gpu(value[0]) != gpu:
        if arrays and value[0].ndim:
            fail("Expected all tensors to be on the same device (index_put)")
        wait("a copy between devices")
    return placed(function(tensor, key, *value), gpu)


def pin(_, tensor):
    if on_gpu(tensor):
        fail("Only dense CPU tensors can be pinned")
    return tensor.clone()


def decode_jpegs(_, files, mode, device):
    """libjpeg stands in for nvJPEG, which writes without waiting for the caller's stream."""
    if state.stream.busy:
        fail("nvJPEG may overwrite memory that queued work still reads")
    return placed([torch.ops.image.decode_jpeg(file, mode, False) for file in files])


SPECIAL = {
    "__get__": attribute,
    "__getitem__": index,
    "__setitem__": index,
    "to": move,
    "type_as": move,
    "cpu": lambda function, tensor: move(function, tensor, CPU),
    "cuda": lambda function, tensor, *_, **__: move(function, tensor, CUDA),
    "copy_": copy_into,
    "tensor": construct,
    "as_tensor": construct,
    "asarray": construct,
    "new_tensor": construct_like,
    "pin_memory": pin,
    "get_device": lambda function, tensor: 0 if on_gpu(tensor) else -1,
    "decode_jpegs_cuda": decode_jpegs,
}
