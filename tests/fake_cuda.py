"""CUDA without a GPU: tensors that have a device and a shape, and no values.

Inside `fake_cuda()`, mixing devices raises, and so does whatever makes the host wait for the GPU.
It cannot run generators, sparse tensors, backward passes, autocast or Triton's kernels.
"""

from contextlib import contextmanager
from unittest.mock import MagicMock, patch

import torch
from torch import nn
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.utils._python_dispatch import TorchDispatchMode

from deepal.kernels import dispatch

CUDA = torch.device("cuda:0")
aten = torch.ops.aten


class HostSync(AssertionError):
    """No RuntimeError, which the code under test may catch."""


class _NoSyncs(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _copy_waits(func, args, kwargs):
            raise HostSync(f"{func} copies between the host and the GPU, and waits for it")
        try:
            return func(*args, **kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise HostSync(f"{func} reads a value back") from error


def _copy_waits(func, args, kwargs):
    if func is aten._to_copy.default:
        source, target = args[0].device, kwargs.get("device") or args[0].device
        queued = kwargs.get("non_blocking")
    elif func is aten.copy_.default:
        source, target, queued = args[1].device, args[0].device, any(args[2:])
    elif func in (aten.index.Tensor, aten.index_put_.default):
        return args[0].is_cuda and any(index is not None and index.is_cpu for index in args[1])
    else:
        return False
    return {source.type, target.type} == {"cpu", "cuda"} and not queued


@contextmanager
def fake_cuda():
    """Scores come from the reference. Streams, events and pinning do nothing."""
    streams = {name: MagicMock() for name in ("Event", "stream", "current_stream")}
    with (
        patch.object(dispatch, "_fallen_back", {"cuda"}),
        patch.multiple(torch.cuda, Stream=lambda device: MagicMock(device=device), **streams),
        patch.object(torch.Tensor, "pin_memory", lambda self: self),
        patch.object(torch.Tensor, "record_stream", lambda self, stream: None),
        FakeTensorMode(allow_non_fake_inputs=True),
        _NoSyncs(),
    ):
        yield


def on_gpu(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device=CUDA)


def move(module):
    """`module.to(CUDA)`, which fake tensors cannot do. Call it inside `fake_cuda()`."""
    for layer in module.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            moved = weight.detach().to(CUDA, non_blocking=True)
            setattr(layer, name, nn.Parameter(moved, requires_grad=False))
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, buffer.to(CUDA, non_blocking=True))
    return module
