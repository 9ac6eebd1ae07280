"""Distances, neighbours and clusters of feature vectors, in blocks of bounded size."""

from collections.abc import Callable, Iterator

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.runtime.seeds import draw_seed, seeded

BLOCK = 1 << 22  # Distances held at once.
CELL = 2000  # Rows that are compared with each other, where there are too many to compare all.


def on_sphere(x: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    """Centred on the mean of `x`, and of unit length, so that distances lie in [0, 2]."""
    centre = x.mean(0)
    return tuple(functional.normalize(part - centre, dim=1) for part in (x, *others))


class WhitenedPCA:
    """Unit vectors on the principal axes, partly whitened, so that no few axes dominate.

    points: the result for `features` [n, D]. A call maps other items onto the same axes.
    count: how many axes. flattening: the power that each singular value is raised to.
    """

    def __init__(self, features: Tensor, count: int, flattening: float) -> None:
        (unit,) = on_sphere(features)
        with seeded(0, unit.device):
            left, singular, axes = torch.svd_lowrank(unit, min(count, *unit.shape))
        self.points = functional.normalize(left * singular**flattening, dim=1)
        self.centre = features.mean(0)
        used = singular > 1e-5 * singular[0]  # The rest are rounding errors.
        self.axes = axes * torch.where(used, singular ** (flattening - 1), 0)

    def __call__(self, features: Tensor) -> Tensor:
        return functional.normalize((features - self.centre) @ self.axes, dim=1)


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[n, D] and [m, D] to [n, m]."""
    distances = torch.addmm(b.square().sum(1), a, b.T, alpha=-2)
    return distances.add_(a.square().sum(1, keepdim=True)).clamp_(min=0)


def nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `a`: the squared distance to the nearest row of `b`, and which that is."""
    found, rows = a.new_full((len(a),), torch.inf), a.new_zeros(len(a), dtype=torch.int64)
    for part in spans(len(a) if len(b) else 0, len(b)):
        found[part], rows[part] = squared_distances(a[part], b).min(1)
    return found, rows


def nearest_each(a: Tensor, b: Tensor) -> Tensor:
    """For each row of `a` in turn, the nearest row of `b` that no earlier one has taken."""
    distances, rows = squared_distances(a, b), []
    for to_row in distances:
        rows.append(to_row.argmin(0, keepdim=True))
        distances.index_fill_(1, rows[-1], torch.inf)
    return torch.cat(rows)


def neighbours(x: Tensor, count: int, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """For each row of `x`, the `count` nearest rows of `among`, or else the nearest other rows.

    Returns their squared distances and their row numbers, both [n, count].
    """
    others, count = (x, min(count, len(x) - 1)) if among is None else (among, count)
    # Filled in place: small results kept between large blocks would fragment the heap.
    found, rows = x.new_empty(len(x), count), x.new_empty(len(x), count, dtype=torch.int64)
    for part in spans(len(x), len(others)):
        distances = squared_distances(x[part], others)
        if among is None:
            distances.diagonal(part.start).fill_(torch.inf)
        found[part], rows[part] = distances.topk(count, largest=False)
    return found, rows


def cells(x: Tensor, count: int) -> list[Tensor]:
    """Split the rows of `x` into `count` groups of about one size, which keep the order of `x`.

    Each cut is across a principal axis, so rows that are near each other mostly share a group.
    """

    def cut(rows: Tensor, count: int) -> list[Tensor]:
        if count == 1:
            return [rows]
        centred = x[rows]
        centred -= centred.mean(0)
        axis = centred[centred.square().sum(1).argmax(0, keepdim=True)][0]
        for _ in range(5):  # The power method. A rough axis cuts as well as the true one.
            axis = functional.normalize(centred @ axis @ centred, dim=0)
        order = rows[(centred @ axis).argsort(stable=True)]
        half, middle = count // 2, len(rows) * (count // 2) // count
        return cut(order[:middle].sort()[0], half) + cut(order[middle:].sort()[0], count - half)

    return cut(torch.arange(len(x), device=x.device), count)


def spans(count: int, cost: int) -> Iterator[slice]:
    """Slices that cover `count` rows in blocks, where the work on a row takes `cost` numbers."""
    step = max(1, BLOCK // max(1, cost))
    return (slice(start, start + step) for start in range(0, count, step))


def blocks(x: Tensor, cost: int) -> list[Tensor]:
    return [x[part] for part in spans(len(x), cost)] or [x]


def seed_centres(
    norms: Tensor, dots: Callable[[Tensor], Tensor], first: Tensor, k: int, rng: Generator
) -> tuple[Tensor, Tensor]:
    """k-means++ (Arthur and Vassilvitskii, 2007): draw each row in proportion to its squared
    distance from those drawn before. Returns the rows, and those distances.

    The vectors need not exist. norms: [n], their squared lengths. dots(row [1]): [n], the dot
    products of all with that one. first: [1].
    """
    generator = torch.Generator(norms.device).manual_seed(draw_seed(rng))
    distance, free = torch.full_like(norms, torch.inf), torch.ones_like(norms, dtype=torch.bool)
    rows, distances = [first], [norms[first]]
    while len(rows) < k:
        row = rows[-1]
        free[row] = False
        distance = torch.minimum(distance, (norms + norms[row] - 2 * dots(row)).clamp_(min=0))
        race = distance / torch.empty_like(distance).exponential_(generator=generator).add_(1e-30)
        rows.append(torch.where(free, race, -1).argmax(0, keepdim=True))
        distances.append(distance[rows[-1]])
    return torch.cat(rows), torch.cat(distances)


def k_means(x: Tensor, k: int, rng: Generator, iterations: int = 20) -> tuple[Tensor, Tensor]:
    """Centres [k, D], and each row's cluster [n]. A cluster may end up empty."""
    first = torch.tensor([rng.integers(len(x))], device=x.device)
    columns = x.T.contiguous()  # A CPU multiplies a vector by this three times as fast.
    rows, _ = seed_centres(x.square().sum(1), lambda row: x[row][0] @ columns, first, k, rng)
    centres, cluster = x[rows], nearest(x, x[rows])[1]
    for _ in range(iterations):
        sizes = torch.bincount(cluster, minlength=k)[:, None]
        means = torch.zeros_like(centres).index_add_(0, cluster, x) / sizes
        centres = torch.where(sizes > 0, means, centres)
        before, cluster = cluster, nearest(x, centres)[1]
        if torch.equal(before, cluster):
            break
    return centres, cluster


def entropy(p: Tensor) -> Tensor:
    """Over the last dimension. Several times faster than `torch.special.entr` on a CPU."""
    return -p.clamp(min=1e-30).log_().mul_(p).sum(-1)
