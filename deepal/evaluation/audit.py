"""The audit: a uniform sample of the whole pool, which measures the model and never trains it."""

from collections.abc import Iterable

from deepal.pool import Remaining
from deepal.runtime.seeds import derive
from deepal.store import RunFolder


def grown_audit(run: RunFolder, size: int, seed: int) -> list[int]:
    """The run's audit, with what it lacks of `size`, and with a share of any added images."""
    rng, ids = derive(seed, len(run.audit), "audit"), list(run.audit)

    def draw(count: int, gone: Iterable[int]) -> list[int]:
        rest = Remaining(run.items, [*gone, *run.left_out])
        return rest[rng.choice(len(rest), min(max(count, 0), len(rest)), False)].tolist()

    if ids and run.items > run.audit_of:
        ids += draw(round(len(ids) * (run.items / run.audit_of - 1)), range(run.audit_of))
    return ids + draw(size - len(ids), ids)
