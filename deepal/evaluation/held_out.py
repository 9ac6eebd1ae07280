"""Samples that are never trained on: the audit, the set for early stopping, and checks.

Each is uniform. With groups, each has whole groups to itself, and is spread evenly over those.
"""

from collections.abc import Iterable
from math import ceil

import numpy as np
from numpy.random import Generator

from deepal.errors import UserError
from deepal.pool import Remaining
from deepal.records import Ids
from deepal.runtime.seeds import derive
from deepal.store import RunFolder
from deepal.store.labels import Line
from deepal.store.writer import Store

# More groups give a narrower interval, and leave less of the pool to train on.
ITEMS_A_GROUP, SHARE_OF_GROUPS = 3, 1 / 3  # That share is for all the samples together.


def grown_audit(run: Store, size: int, seed: int) -> list[int]:
    """Return the audit, topped up to `size`, and with its share of any added images."""
    rng, ids = derive(seed, len(run.audit), "audit"), list(run.audit)
    if run.pool_groups is not None:
        ids += _of_added_groups(run, run.pool_groups, rng) if run.audit_lacks else []
        return ids + _by_group(run, "audit", ids, size - len(ids), rng)

    def draw(count: int, gone: Iterable[int]) -> list[int]:
        rest = Remaining(run.items, [*gone, *run.left_out])
        return rest[rng.choice(len(rest), min(max(count, 0), len(rest)), False)].tolist()

    if run.audit_lacks:
        ids += draw(run.audit_lacks, range(run.audit_among))
    return ids + draw(size - len(ids), ids)


def swayed(run: RunFolder, sees_guesses: bool) -> list[int]:
    """Return the audit items whose earlier label may be biased by a search or a shown guess."""

    def had_guess(line: Line) -> bool:
        from_file = str(line.get("source")).startswith(("folder", "data.labels", "sheet"))
        return sees_guesses and not from_file and bool(line["round"] or run.config.zero_shot)

    lines = (run.log.latest[id] for id in run.audit if id in run.log.labels)
    early = (line for line in lines if not line.get("purpose") and line["id"] not in run.left_out)
    return [line["id"] for line in early if line.get("searched") or had_guess(line)]


def grown_validation(run: Store, size: int, seed: int) -> list[int]:
    """Return the validation set, topped up to `size` from the unlabelled items."""
    if (lacking := size - len(run.validation)) <= 0:
        return run.validation
    rng = derive(seed, len(run.validation), "validation")
    if run.pool_groups is not None:
        return run.validation + _by_group(run, "validation", run.validation, lacking, rng)
    rest = Remaining(run.items, [id for id in run.taken if id < run.items])
    if len(rest) <= lacking and not run.labels_for("train"):
        raise UserError(f"loop.validation is {size}, which leaves no item to train on. Lower it.")
    return run.validation + rest[rng.choice(len(rest), min(lacking, len(rest)), False)].tolist()


def grown_checks(run: Store, size: int, seed: int) -> list[int]:
    """With groups, the checks are drawn before training, which would otherwise reach them all."""
    if run.pool_groups is None:
        return run.checks
    lacking, rng = size - len({*run.checks} - run.closed), derive(seed, len(run.checks), "check")
    return run.checks + _by_group(run, "check", run.checks, lacking, rng)


def _by_group(run: Store, sample: str, have: list[int], count: int, rng: Generator) -> list[int]:
    """Up to `count` more ids, from the groups of `have` and as many new ones as are needed.

    sample: its setting under `loop`. Half of the pool's groups and items stay for training.
    """
    if count <= 0 or (groups := run.pool_groups) is None:
        return []
    is_free, own = np.ones(len(groups), bool), np.unique(groups[have])
    gone = (*have, *run.left_out, *(() if sample == "audit" else run.closed))
    is_free[[id for id in gone if id < len(groups)]] = False
    names, sizes = np.unique(groups, return_counts=True)
    free = np.bincount(np.searchsorted(names, groups[is_free]), minlength=len(names))
    is_held = np.isin(names, groups[[*run.held_out, *have]])
    spare_groups, spare_items = len(names) // 2 - is_held.sum(), len(groups) // 2
    spare_items -= sizes[is_held].sum()

    loop, size = run.config.loop, len(have) + count
    share = SHARE_OF_GROUPS * size / max(loop.audit + loop.validation + loop.check, size)
    wanted = min(ceil(size / ITEMS_A_GROUP), ceil(share * len(names)))
    chosen, room = own.tolist(), free[np.isin(names, own)].sum()
    for at in rng.permutation(np.flatnonzero(~is_held & (free > 0))):
        if len(chosen) - len(own) >= spare_groups or (len(chosen) >= wanted and room >= count):
            break
        if sizes[at] <= spare_items:
            chosen.append(names[at])
            room, spare_items = room + free[at], spare_items - sizes[at]
    if not chosen:
        raise UserError(
            f"loop.{sample} needs groups of its own, and the pool's {len(names)} groups leave none "
            f"to spare. Set loop.{sample}=0, or add images of other groups."
        )
    return _in_turns(groups, np.flatnonzero(is_free & np.isin(groups, chosen)), count, rng)


def _of_added_groups(run: Store, groups: Ids, rng: Generator) -> list[int]:
    """The audit's share of the added images: of its own groups, and of as many of the new ones.

    At least half of the new groups' images stay for training.
    """
    earlier, own = np.unique(groups[: run.audit_among]), np.unique(groups[run.audit])
    added = groups[run.audit_among :]
    new, sizes = np.unique(added[~np.isin(added, earlier)], return_counts=True)
    drawn = rng.permutation(len(new))[: round(len(own) * len(new) / len(earlier))]
    drawn = drawn[2 * sizes[drawn].cumsum() <= sizes.sum()]
    ids = run.audit_among + np.flatnonzero(np.isin(added, np.r_[own, new[drawn]]))
    return _in_turns(groups, np.setdiff1d(ids, [*run.left_out]).astype(int), run.audit_lacks, rng)


def _in_turns(groups: Ids, ids: Ids, count: int, rng: Generator) -> list[int]:
    """Up to `count` of `ids`: a random one of each group, then a second of each, and so on."""
    ids = rng.permutation(ids)
    order = np.argsort(groups[ids], kind="stable")
    turn, ordered = np.empty(len(ids), np.int64), groups[ids[order]]
    turn[order] = np.arange(len(ids)) - np.searchsorted(ordered, ordered)
    return ids[np.argsort(turn, kind="stable")[:count]].tolist()
