"""The ways to run a frozen trunk over many items, and which of them suits a machine."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from deepal.data import Source
from deepal.features import onednn, openvino
from deepal.inference.chunks import Chunker
from deepal.records import Ids
from deepal.runtime.devices import PRECISIONS, choose_precision
from deepal.runtime.launched import cores

Forward = Callable[[Tensor], Tensor]

# A smaller trunk is too quick to repay any preparation.
LEAST_WEIGHTS = 5_000_000
# Beyond this, streams queue for the interpreter's lock. Each gets several cores instead.
MOST_STREAMS = 16
# The largest activation of a typical trunk, for each value of its input.
BYTES_PER_VALUE = 32


@dataclass
class Batches:
    """Embeds as many items at a time as suit the device's memory."""

    name: str
    forward: Forward
    device: torch.device
    item_bytes: int

    def __post_init__(self) -> None:
        self.chunker = Chunker(self)

    def __call__(self, source: Source, ids: Ids) -> Tensor:
        chunks = self.chunker.map(self.forward, source, ids, self.item_bytes)
        return torch.cat([features.float() for _, features in chunks]).cpu()


@dataclass
class Streams:
    """Embeds one image at a time on each core, while the next ones are decoded.

    No core waits for another, activations stay in its cache, and an image's features do not
    depend on the images beside it.
    """

    name: str
    forward: Forward

    def __post_init__(self) -> None:
        self.streams = min(cores(), MOST_STREAMS)

    def __call__(self, source: Source, ids: Ids) -> Tensor:
        parts = (ids[start : start + self.streams] for start in range(0, len(ids), self.streams))
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(self.streams, initializer=self._share_cores)
        try:
            images = (image for _, part in source.stream(parts) for image in part.split(1))
            return torch.cat(list(pool.map(self._embed, images)))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)

    def _share_cores(self) -> None:
        torch.get_num_threads()  # A thread's first call sets its count, and would undo ours.
        torch.set_num_threads(max(1, cores() // self.streams))

    def _embed(self, image: Tensor) -> Tensor:
        with torch.no_grad():
            return self.forward(image.cpu()).float()


Backend = Batches | Streams


def faster_precisions(layers: nn.Sequential, device: torch.device) -> list[str]:
    """The precisions that would beat float32 on this machine, fastest first."""
    if device.type == "cuda":
        return list(dict.fromkeys([choose_precision("auto", device), "16-mixed"]))
    if not _is_large_on_cpu(layers, device):
        return []
    return ["int8"] * onednn.suits(layers) + ["bf16-mixed"] * onednn.has_bfloat16()


def plain(layers: nn.Sequential, example: Tensor, device: torch.device) -> Backend:
    """The reference back end: float32, as the model was published."""
    if _is_large_on_cpu(layers, device):
        return Streams("torch float32", layers)
    return Batches("torch float32", layers, device, _item_bytes(layers, example))


def fastest(
    layers: nn.Sequential, example: Tensor, device: torch.device, precision: str
) -> Backend | None:
    """The fastest back end for `precision`, or None if that is the `plain` one.

    layers: the preprocessing and the trunk. precision: the coarsest arithmetic allowed.
    """
    if device.type != "cpu" and precision != "32":
        use_default = precision == "int8" or (precision == "bf16-mixed" and device.type == "cuda")
        if dtype := PRECISIONS[choose_precision("auto" if use_default else precision, device)]:
            forward = partial(_with_autocast, layers, dtype)
            return Batches(f"torch {_name(dtype)}", forward, device, _item_bytes(layers, example))
    if not _is_large_on_cpu(layers, device):
        return None
    in_bfloat16 = precision in ("int8", "bf16-mixed") and onednn.has_bfloat16()
    dtype = torch.bfloat16 if in_bfloat16 else torch.float32
    if onednn.suits(layers):
        if precision != "int8":
            return Streams(f"oneDNN {_name(dtype)}", onednn.repacked(layers, dtype))
        from deepal.features.quantized import quantized  # Numba is slow to load.

        return Streams("oneDNN int8", quantized(layers, dtype))
    if openvino.is_installed() and (compiled := openvino.compiled(layers, example, dtype)):
        return Streams(f"OpenVINO {_name(dtype)}", compiled)
    return (
        Streams("torch bfloat16", partial(_with_autocast, layers, dtype)) if in_bfloat16 else None
    )


def _is_large_on_cpu(layers: nn.Sequential, device: torch.device) -> bool:
    return device.type == "cpu" and sum(w.numel() for w in layers.parameters()) >= LEAST_WEIGHTS


def _with_autocast(layers: nn.Sequential, dtype: torch.dtype, items: Tensor) -> Tensor:
    prepare, trunk = layers
    images = prepare(items)
    with torch.autocast(items.device.type, dtype):
        return trunk(images)


def _item_bytes(layers: nn.Sequential, example: Tensor) -> int:
    side = layers[0].side
    scaled = 3 * side * side if isinstance(side, int) else 0
    return BYTES_PER_VALUE * max(example.numel(), scaled)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
