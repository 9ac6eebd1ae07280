"""Chooses a tile shape for the logits, and launches the kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from deepal.kernels.cuda import kernels
from deepal.kernels.reference import SCORES

WARP = 32
MAX_WARPS = 8  # with more, a thread may not have all 255 registers
LOAD_BYTES = 16  # the widest load
SECTOR_BYTES = 32  # the least that memory delivers


class Launch(NamedTuple):
    kernel: Any
    programs: int
    warps: int
    arguments: dict[str, Any]


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}, without a host sync."""
    scores = {name: logits.new_empty(logits.shape[1], dtype=torch.float32) for name in names}
    with torch.cuda.device_of(logits):
        for kernel, programs, warps, arguments in plan(logits, scores):
            kernel[(programs,)](**arguments, num_warps=warps)
    return scores


def plan(logits: Tensor, scores: dict[str, Tensor]) -> list[Launch]:
    """The launches that fill `scores`, in order."""
    members, items, classes = logits.shape
    pack = _pack(logits)
    outputs = {name: scores.get(name) for name in SCORES}
    shared = {
        "logits": logits,
        "items": items,
        "member_stride": logits.stride(0) // pack,
        "item_stride": logits.stride(1) // pack,
        "class_stride": logits.stride(2),
        "T": members,
        "C": classes,
        "PACK": pack,
    }
    # A thread holds a logit, a sum and a vote count for each of its classes.
    held = 16 if logits.dtype == torch.float64 else 32
    padded = triton.next_power_of_2(classes)

    if padded <= held * WARP * MAX_WARPS:
        # A thread reads a row of up to 16 alone. Longer rows get enough threads to use each
        # sector at once, for they would not stay in L1 until the next load.
        threads = 1
        if padded > 16:
            threads = min(
                max(padded // held, SECTOR_BYTES // (pack * logits.itemsize)), padded // pack
            )
        warps = max(threads // WARP, 4 if threads <= WARP else 1)
        width, tile_items = threads * pack, warps * WARP // threads
        tile = {"SPANS": padded // width, "ITEMS": tile_items, "WIDTH": width}
        programs = triton.cdiv(items, tile_items)
        return [Launch(kernels.score_rows, programs, warps, shared | outputs | tile)]

    exact = torch.promote_types(logits.dtype, torch.float32)
    fields = {
        "tops": exact,
        "totals": torch.float32,
        "entropies": torch.float32,
        "choices": torch.int32,
    }
    shared |= {
        name: logits.new_empty(items, members, dtype=dtype) for name, dtype in fields.items()
    }
    shared |= {"SPANS": 16 // pack, "WIDTH": MAX_WARPS * WARP * pack}
    return [
        Launch(kernels.summarise_split_rows, items * members, MAX_WARPS, shared),
        Launch(kernels.score_split_rows, items, MAX_WARPS, shared | outputs),
    ]


def _pack(logits: Tensor) -> int:
    """How many neighbouring logits one aligned load can take, in every row."""
    if logits.stride(2) != 1:
        return 1
    start = logits.data_ptr() // logits.itemsize
    return math.gcd(LOAD_BYTES // logits.itemsize, start, logits.shape[2], *logits.stride()[:2])
