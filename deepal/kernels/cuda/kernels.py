"""The Triton kernels. They index in int64, and add up in float32.

A tile is [SPANS, ITEMS, WIDTH], and holds class span·WIDTH + w of an item at [span, item, w].
Triton deals out threads along the last axis first, and keeps the first in each thread's registers.
So a small WIDTH gives an item to few threads, and its sums need few shuffles between them.

A score that is not wanted has None for its pointer, and is compiled out.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

INF = constexpr(float("inf"))
LOG2E = constexpr(1.4426950408889634)
LN2 = constexpr(0.6931471805599453)
FLOOR = constexpr(-200.0)  # 2^FLOOR is 0 in float32, and FLOOR·0 is not NaN as −inf·0 is

# One compilation serves every pool size and chunk, so each item is always added up in one order.
kernel = triton.jit(
    do_not_specialize=["items", "member_stride", "item_stride"],
    do_not_specialize_on_alignment=["logits"],
)


@triton.jit
def sum_classes(tile: tensor) -> tensor:
    return tl.sum(tl.sum(tile, 0, keep_dims=True), 2, keep_dims=True)


@triton.jit
def max_classes(tile: tensor) -> tensor:
    return tl.max(tl.max(tile, 0, keep_dims=True), 2, keep_dims=True)


@triton.jit
def min_classes(tile: tensor) -> tensor:
    return tl.min(tl.min(tile, 0, keep_dims=True), 2, keep_dims=True)


@triton.jit
def tile_classes(SPANS: constexpr, WIDTH: constexpr) -> tensor:
    return tl.arange(0, SPANS)[:, None, None] * WIDTH + tl.arange(0, WIDTH)[None, None, :]


@triton.jit
def load_tile(
    logits: tensor, row: tensor, c: tensor, class_stride: tensor, C: constexpr, PACK: constexpr
) -> tensor:
    """Classes `c` of the rows at offset `row`·PACK, with −inf past the last class."""
    pointers = logits + (row * PACK + c.to(tl.int64) * class_stride)
    if PACK > 1:  # one instruction loads PACK logits, once Triton knows that they are aligned
        alignment: constexpr = PACK * logits.dtype.element_ty.primitive_bitwidth // 8
        pointers = tl.multiple_of(pointers, [1, 1, alignment])
    z = tl.load(pointers, mask=c < C, other=-INF)
    if z.dtype != tl.float64:  # float64 keeps its digits until the top logit is subtracted
        z = z.to(tl.float32)
    return z


@triton.jit
def shift(z: tensor, top: tensor) -> tensor:
    """log₂ of the unnormalised probabilities. NaN for NaN, +inf or a row of −inf."""
    return tl.maximum((z - top).to(tl.float32) * LOG2E, FLOOR, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def entropy_of(p: tensor) -> tensor:
    return sum_classes(0.0 - p * tl.log(tl.where(p > 0, p, 1.0)))


@triton.jit
def two_largest(p: tensor, c: tensor) -> tuple[tensor, tensor]:
    first = max_classes(p)
    at = min_classes(tl.where(p == first, c, 2**31 - 1))
    return first, max_classes(tl.where(c == at, 0.0, p))


@triton.jit
def write(pointer: tensor, item: tensor, items: tensor, value: tensor, canary: tensor) -> None:
    """Store a score. `canary` is NaN if the item's logits are invalid, and finite otherwise."""
    if pointer is not None:
        value = tl.where(canary == canary, tl.maximum(value, 0.0), canary)
        tl.store(pointer + item, value, mask=item < items)


@kernel
def score_rows(
    logits: tensor,
    least_confidence: tensor,
    margin: tensor,
    entropy: tensor,
    vote_entropy: tensor,
    kl_consensus: tensor,
    items: tensor,
    member_stride: tensor,
    item_stride: tensor,
    class_stride: tensor,
    T: constexpr,
    C: constexpr,
    PACK: constexpr,
    SPANS: constexpr,
    ITEMS: constexpr,
    WIDTH: constexpr,
) -> None:
    """Score ITEMS items whose rows fit a tile. The committee's mean stays in registers."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[None, :, None]
    row = tl.minimum(item, items - 1) * item_stride  # cheaper than a mask on every load
    c = tile_classes(SPANS, WIDTH)
    summed = tl.zeros([SPANS, ITEMS, WIDTH], tl.float32)
    votes = tl.zeros([SPANS, ITEMS, WIDTH], tl.float32)
    member_entropy = tl.zeros([1, ITEMS, 1], tl.float32)
    canary = tl.zeros([1, ITEMS, 1], tl.float32)
    for member in range(T):
        z = load_tile(logits, row + member * member_stride.to(tl.int64), c, class_stride, C, PACK)
        top = max_classes(z)
        shifted = shift(z, top)
        e = tl.exp2(shifted)
        total = sum_classes(e)
        scale = 1 / total
        canary += total
        summed += e * scale
        if kl_consensus is not None:
            row_entropy = (tl.log2(total) - sum_classes(e * shifted) * scale) * LN2
            member_entropy += (row_entropy - member_entropy) / (member + 1)
        if vote_entropy is not None:
            votes += tl.where(c == min_classes(tl.where(z == top, c, C)), 1.0, 0.0)

    p = summed / T
    first, second = two_largest(p, c)
    mean_entropy = entropy_of(p)
    write(least_confidence, item, items, 1 - first, canary)
    write(margin, item, items, 1 - (first - second), canary)
    write(entropy, item, items, mean_entropy, canary)
    write(vote_entropy, item, items, entropy_of(votes / T), canary)
    write(kl_consensus, item, items, (mean_entropy - member_entropy) * (T > 1), canary)


@kernel
def summarise_split_rows(
    logits: tensor,
    tops: tensor,
    totals: tensor,
    entropies: tensor,
    choices: tensor,
    items: tensor,
    member_stride: tensor,
    item_stride: tensor,
    class_stride: tensor,
    T: constexpr,
    C: constexpr,
    PACK: constexpr,
    SPANS: constexpr,
    WIDTH: constexpr,
) -> None:
    """Reduce a row longer than a tile to four numbers, in [N, T] arrays, by an online softmax."""
    index = tl.program_id(0).to(tl.int64) + tl.zeros([1, 1, 1], tl.int64)
    row = index % T * member_stride + index // T * item_stride
    top = tl.full([1, 1, 1], -INF, tops.dtype.element_ty)
    total = tl.zeros([1, 1, 1], tl.float32)
    moment = tl.zeros([1, 1, 1], tl.float32)
    choice = tl.zeros([1, 1, 1], tl.int32)
    for start in range(0, C, SPANS * WIDTH):
        c = start + tile_classes(SPANS, WIDTH)
        z = load_tile(logits, row, c, class_stride, C, PACK)
        best = max_classes(z)
        choice = tl.where(best > top, min_classes(tl.where(z == best, c, C)), choice)
        new_top = tl.maximum(top, best)
        origin = tl.where(new_top == -INF, 0.0, new_top)  # a row may begin with a tile of −inf
        drop, shifted = shift(top, origin), shift(z, origin)
        e = tl.exp2(shifted)
        moment = (moment + total * drop) * tl.exp2(drop) + sum_classes(e * shifted)
        total = total * tl.exp2(drop) + sum_classes(e)
        top = new_top
    tl.store(tops + index, top)
    tl.store(totals + index, total)
    tl.store(entropies + index, (tl.log2(total) - moment / total) * LN2)
    tl.store(choices + index, choice)


@kernel
def score_split_rows(
    logits: tensor,
    tops: tensor,
    totals: tensor,
    entropies: tensor,
    choices: tensor,
    least_confidence: tensor,
    margin: tensor,
    entropy: tensor,
    vote_entropy: tensor,
    kl_consensus: tensor,
    items: tensor,
    member_stride: tensor,
    item_stride: tensor,
    class_stride: tensor,
    T: constexpr,
    C: constexpr,
    PACK: constexpr,
    SPANS: constexpr,
    WIDTH: constexpr,
) -> None:
    """Score one item from its rows' summaries, forming the mean a tile of classes at a time."""
    item = tl.program_id(0).to(tl.int64) + tl.zeros([1, 1, 1], tl.int64)
    first = tl.zeros([1, 1, 1], tl.float32)
    second, mean_entropy, votes_entropy, member_entropy = first, first, first, first
    for start in range(0, C, SPANS * WIDTH):
        c = start + tile_classes(SPANS, WIDTH)
        summed = tl.zeros([SPANS, 1, WIDTH], tl.float32)
        votes = tl.zeros([SPANS, 1, WIDTH], tl.float32)
        for member in range(T):
            index = item * T + member
            row = member * member_stride.to(tl.int64) + item * item_stride
            z = load_tile(logits, row, c, class_stride, C, PACK)
            summed += tl.exp2(shift(z, tl.load(tops + index))) * (1 / tl.load(totals + index))
            if vote_entropy is not None:
                votes += tl.where(c == tl.load(choices + index), 1.0, 0.0)
        p = summed / T
        best, runner_up = two_largest(p, c)
        second = tl.maximum(tl.maximum(second, runner_up), tl.minimum(first, best))
        first = tl.maximum(first, best)
        mean_entropy += entropy_of(p)
        votes_entropy += entropy_of(votes / T)

    for member in range(T):  # an invalid row's entropy is NaN, so this is the canary too
        member_entropy += (tl.load(entropies + item * T + member) - member_entropy) / (member + 1)
    write(least_confidence, item, items, 1 - first, member_entropy)
    write(margin, item, items, 1 - (first - second), member_entropy)
    write(entropy, item, items, mean_entropy, member_entropy)
    write(vote_entropy, item, items, votes_entropy, member_entropy)
    write(kl_consensus, item, items, (mean_entropy - member_entropy) * (T > 1), member_entropy)


@triton.jit
def binary_entropy(yes: tensor, no: tensor) -> tensor:
    return 0.0 - yes * tl.log(tl.where(yes > 0, yes, 1.0)) - no * tl.log(tl.where(no > 0, no, 1.0))


@kernel
def score_per_class(
    logits: tensor,
    least_confidence: tensor,
    margin: tensor,
    entropy: tensor,
    vote_entropy: tensor,
    kl_consensus: tensor,
    items: tensor,
    member_stride: tensor,
    item_stride: tensor,
    class_stride: tensor,
    T: constexpr,
    C: constexpr,
    ITEMS: constexpr,
    WIDTH: constexpr,
) -> None:
    """Score the sigmoids of ITEMS items, WIDTH classes at a time. The padding counts as −inf."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    row = tl.minimum(item, items - 1)[:, None] * item_stride
    zero = tl.zeros([ITEMS, WIDTH], tl.float32)
    log_confidence, closest, canary = zero, zero, zero
    entropy_sum, vote_sum, kl_sum = zero, zero, zero
    for start in range(0, C, WIDTH):
        c = start + tl.arange(0, WIDTH)[None, :]
        pointers = logits + row + c.to(tl.int64) * class_stride
        yes, no, votes, member_entropy = zero, zero, zero, zero
        for member in range(T):
            at = pointers + member * member_stride.to(tl.int64)
            z = tl.load(at, mask=c < C, other=float("-inf")).to(tl.float32)
            log_odds = tl.maximum(-tl.abs(z) * LOG2E, FLOOR, propagate_nan=tl.PropagateNan.ALL)
            odds = tl.exp2(log_odds)
            likely = 1 / (1 + odds)
            unlikely = odds * likely
            yes += tl.where(z > 0, likely, unlikely)
            no += tl.where(z > 0, unlikely, likely)
            votes += tl.where(z > 0, 1.0, 0.0)
            if kl_consensus is not None:
                member_entropy += (tl.log2(1 + odds) - log_odds * unlikely) * LN2
        p, q = yes / T, no / T
        canary += p
        log_confidence += tl.log2(tl.maximum(p, q))
        closest = tl.maximum(closest, tl.minimum(p, q))
        class_entropy = binary_entropy(p, q)
        entropy_sum += class_entropy
        vote_sum += binary_entropy(votes / T, (T - votes) / T)
        kl_sum += class_entropy - member_entropy / T

    item_canary = tl.sum(canary, 1)
    write(least_confidence, item, items, 1 - tl.exp2(tl.sum(log_confidence, 1)), item_canary)
    write(margin, item, items, 2 * tl.max(closest, 1), item_canary)
    write(entropy, item, items, tl.sum(entropy_sum, 1), item_canary)
    write(vote_entropy, item, items, tl.sum(vote_sum, 1), item_canary)
    write(kl_consensus, item, items, tl.sum(kl_sum, 1) * (T > 1), item_canary)
