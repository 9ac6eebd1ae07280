"""Scores logits that lie in memory, through a softmax or through a sigmoid for each class."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from deepal.kernels.cpu.jit import helper, kernel
from deepal.kernels.cpu.launch import Job, View, run_jobs, view
from deepal.kernels.cpu.maths import FLOOR, exp, kahan_add, log
from deepal.kernels.cpu.simd import (
    FLOAT32,
    LANES,
    VECTOR_BYTES,
    Value,
    advance,
    fma,
    maximum,
    minimum,
    numbers_at,
    splat,
    to_float32,
    vectors_at,
    where,
)
from deepal.kernels.cpu.tally import (
    add_member,
    clear,
    load_narrow,
    load_wide,
    new_tally,
    tally_bytes,
    write,
    write_scores,
)

WIDE = 192  # From this many classes on, 16 rows outgrow the L1 cache, so a tile holds one row.
CLASS_BLOCK = 64  # classes at a time, so that their sums stay in L1


def score(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """logits: [T, N, C], with any strides. Returns {name: float32 [N]}."""
    members, items, classes = logits.shape
    wide = classes >= WIDE
    scratch_bytes = tally_bytes(classes // LANES + 1 if wide else classes)
    work = partial(score_items, view(logits), wide)
    return run_jobs(work, names, items, scratch_bytes, members * classes, step=1 if wide else LANES)


@kernel
def score_items(logits: View, wide: bool, job: Job) -> None:
    members, _, classes = logits.shape
    member_stride, item_stride, class_stride = logits.strides
    numbers = numbers_at(logits.address, logits.dtype)
    tally = new_tally(job.scratch, logits.dtype, members, classes, wide, job.out)
    step = 1 if wide else LANES
    for item in range(job.start, job.stop, step):
        count = min(step, job.stop - item)
        clear(tally)
        for member in range(members):
            rows = advance(numbers, member * member_stride + item * item_stride)
            if wide:
                load_wide(tally.tile, rows, classes, class_stride)
            else:
                load_narrow(tally.tile, rows, count, item_stride, classes, class_stride)
            # The CPU's own prefetcher loses track of a stream for each member.
            add_member(tally, advance(rows, step * item_stride))
        write_scores(tally, item, count)


def score_per_class(logits: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """As `score`, for multilabel logits, each of which goes through a sigmoid."""
    members, items, classes = logits.shape
    scratch_bytes = 5 * CLASS_BLOCK * VECTOR_BYTES  # Three sums, and a tile that may be float64.
    work = partial(score_sigmoid_items, view(logits))
    return run_jobs(work, names, items, scratch_bytes, members * classes, step=LANES)


@helper
def binary_entropy(yes: Value, no: Value) -> Value:
    return 0 - fma(yes, log(yes), no * log(no))


@helper
def add_sigmoids(
    tile: Value, width: int, yes: Value, no: Value, votes: Value, with_kl: bool
) -> Value:
    """Add a member to the three sums. Returns its entropy if `with_kl`, and else zero."""
    entropy = splat(0.0)
    for k in range(width):
        z = to_float32(tile[k])
        log_odds = maximum(FLOOR, minimum(0 - z, z))
        odds = exp(log_odds)
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        yes[k] += where(z > 0, likely, unlikely)
        no[k] += where(z > 0, unlikely, likely)
        votes[k] += where(z > 0, 1.0, 0.0)
        if with_kl:
            entropy += log(1 + odds) - log_odds * unlikely
    return entropy


@kernel
def score_sigmoid_items(logits: View, job: Job) -> None:
    """A lane holds one item. Its classes are independent, so they are taken in blocks."""
    members, _, classes = logits.shape
    member_stride, item_stride, class_stride = logits.strides
    start, stop, scratch, out = job
    size, zero = CLASS_BLOCK * VECTOR_BYTES, splat(0.0)
    yes, no = vectors_at(scratch, FLOAT32), vectors_at(scratch + size, FLOAT32)
    votes = vectors_at(scratch + 2 * size, FLOAT32)
    tile = vectors_at(scratch + 3 * size, logits.dtype)
    with_kl = out.kl_consensus != 0 and members > 1
    for item in range(start, stop, LANES):
        count, confidence, closest, canary = min(LANES, stop - item), splat(1.0), zero, zero
        entropy_sum = entropy_error = vote_sum = vote_error = kl_sum = kl_error = zero
        for first in range(0, classes, CLASS_BLOCK):
            width = min(CLASS_BLOCK, classes - first)
            member_entropy = entropy = vote_entropy = zero
            for k in range(width):
                yes[k] = no[k] = votes[k] = zero
            for member in range(members):
                offset = member * member_stride + item * item_stride + first * class_stride
                rows = advance(numbers_at(logits.address, logits.dtype), offset)
                load_narrow(tile, rows, count, item_stride, width, class_stride)
                member_entropy += add_sigmoids(tile, width, yes, no, votes, with_kl)
            for k in range(width):
                p, q = yes[k] / members, no[k] / members
                canary += p
                confidence = maximum(confidence * maximum(p, q), 1e-20)  # Denormals are slow.
                closest = maximum(closest, minimum(p, q))
                if out.entropy | out.kl_consensus:
                    entropy += binary_entropy(p, q)
                if out.vote_entropy:
                    against = members - votes[k]
                    vote_entropy += binary_entropy(votes[k] / members, against / members)
            entropy_sum, entropy_error = kahan_add(entropy_sum, entropy_error, entropy)
            vote_sum, vote_error = kahan_add(vote_sum, vote_error, vote_entropy)
            if with_kl:
                kl_sum, kl_error = kahan_add(kl_sum, kl_error, entropy - member_entropy / members)
        nan_or_zero = canary - canary
        write(out.least_confidence, item, count, maximum(1 - confidence, 0) + nan_or_zero)
        write(out.margin, item, count, 2 * closest + nan_or_zero)
        write(out.entropy, item, count, maximum(entropy_sum, 0) + nan_or_zero)
        write(out.vote_entropy, item, count, maximum(vote_sum, 0) + nan_or_zero)
        write(out.kl_consensus, item, count, maximum(kl_sum, 0) + nan_or_zero)
