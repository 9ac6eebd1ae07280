"""Chooses a tile shape for the logits, and launches the kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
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
Outputs = dict[str, Tensor | None]  # Every score's tensor, or None where it is not wanted.


class Tile(NamedTuple):
    spans: int
    items: int
    width: int
    warps: int


class Launch(NamedTuple):
    kernel: Any
    programs: int
    warps: int
    arguments: dict[str, Any]


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}, without a host sync."""
    return fill(plan, logits, names)


def score_per_class(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """As `score`, for multilabel logits, each of which goes through a sigmoid."""
    return fill(plan_per_class, logits, names)


def fill(
    plan: Callable[..., list[Launch]], logits: Tensor, names: Sequence[str]
) -> dict[str, Tensor]:
    """Allocate the scores, and run the launches that `plan(logits, outputs)` gives."""
    scores = {name: logits.new_empty(logits.shape[1], dtype=torch.float32) for name in names}
    outputs = {name: scores.get(name) for name in SCORES}
    with torch.cuda.device_of(logits):
        for kernel, programs, warps, arguments in plan(logits, outputs):
            kernel[(programs,)](**arguments, num_warps=warps)
    return scores


def plan_per_class(logits: Tensor, outputs: Outputs) -> list[Launch]:
    _, items, classes = logits.shape
    warps, logits_per_thread = 4, 4
    width = min(triton.next_power_of_2(classes), 128)
    rows = warps * WARP * logits_per_thread // width
    arguments = _describe(logits, pack=1) | outputs | {"ITEMS": rows, "WIDTH": width}
    return [Launch(kernels.score_per_class, triton.cdiv(items, rows), warps, arguments)]


def plan(logits: Tensor, outputs: Outputs) -> list[Launch]:
    """The launches that fill `outputs`, in order: one if a row fits a tile, and else two."""
    members, items, classes = logits.shape
    pack = _pack(logits)
    shared = _describe(logits, pack) | {"PACK": pack}
    if tile := _whole_row_tile(classes, pack, logits.itemsize):
        shape = {"SPANS": tile.spans, "ITEMS": tile.items, "WIDTH": tile.width}
        programs = triton.cdiv(items, tile.items)
        return [Launch(kernels.score_rows, programs, tile.warps, shared | outputs | shape)]

    summary = partial(logits.new_empty, (items, members), dtype=torch.float32)
    shared |= {
        "tops": summary(dtype=torch.promote_types(logits.dtype, torch.float32)),
        "totals": summary(),
        "entropies": summary(),
        "choices": summary(dtype=torch.int32),
        "SPANS": 16 // pack,
        "WIDTH": MAX_WARPS * WARP * pack,
    }
    return [
        Launch(kernels.summarise_split_rows, items * members, MAX_WARPS, shared),
        Launch(kernels.score_split_rows, items, MAX_WARPS, shared | outputs),
    ]


def _describe(logits: Tensor, pack: int) -> dict[str, Any]:
    """The arguments that every kernel takes. Two of the strides count packs of logits."""
    members, items, classes = logits.shape
    return {
        "logits": logits,
        "items": items,
        "member_stride": logits.stride(0) // pack,
        "item_stride": logits.stride(1) // pack,
        "class_stride": logits.stride(2),
        "T": members,
        "C": classes,
    }


def _whole_row_tile(classes: int, pack: int, itemsize: int) -> Tile | None:
    """None if a row outgrows the registers of a block."""
    padded = triton.next_power_of_2(classes)
    if padded <= 16:  # a thread for each item: no shuffles, and a warp's rows stay in L1
        threads = 1
    else:
        # Each class costs a thread registers for its logit, its sum, its votes and its address.
        classes_per_thread = 32 if pack > 1 and itemsize < 8 else 16
        threads_per_sector = SECTOR_BYTES // (pack * itemsize)
        threads = max(padded // classes_per_thread, threads_per_sector)
    if threads > MAX_WARPS * WARP:
        return None
    warps = max(threads // WARP, 4)
    width = threads * pack
    return Tile(padded // width, warps * WARP // threads, width, warps)


def _pack(logits: Tensor) -> int:
    """How many neighbouring logits one aligned load can take, in every row."""
    if logits.stride(2) != 1:
        return 1
    start = logits.data_ptr() // logits.itemsize
    return math.gcd(LOAD_BYTES // logits.itemsize, start, logits.shape[2], *logits.stride()[:2])
