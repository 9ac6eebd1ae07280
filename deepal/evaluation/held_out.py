"""Uniform samples that are never trained on: the audit, and the set for early stopping."""

from collections.abc import Iterable

from deepal.errors import UserError
from deepal.pool import Remaining
from deepal.runtime.seeds import derive
from deepal.store import RunFolder
from deepal.store.labels import Line


def grown_audit(run: RunFolder, size: int, seed: int) -> list[int]:
    """Return the audit, topped up to `size`, and with its share of any added images."""
    rng, ids = derive(seed, len(run.audit), "audit"), list(run.audit)

    def draw(count: int, gone: Iterable[int]) -> list[int]:
        rest = Remaining(run.items, [*gone, *run.left_out])
        return rest[rng.choice(len(rest), min(max(count, 0), len(rest)), False)].tolist()

    if ids and run.items > run.audit_among:
        ids += draw(round(len(ids) * (run.items / run.audit_among - 1)), range(run.audit_among))
    return ids + draw(size - len(ids), ids)


def swayed(run: RunFolder, sees_guesses: bool) -> list[int]:
    """Return the audit items whose earlier label may be biased by a search or a shown guess."""

    def had_guess(line: Line) -> bool:
        from_file = str(line.get("source")).startswith(("folder", "data.labels", "sheet"))
        return sees_guesses and not from_file and bool(line["round"] or run.config.zero_shot)

    lines = (run.log.latest[id] for id in run.audit if id in run.log.labels)
    early = (line for line in lines if not line.get("purpose") and line["id"] not in run.left_out)
    return [line["id"] for line in early if line.get("searched") or had_guess(line)]


def grown_validation(run: RunFolder, size: int, seed: int) -> list[int]:
    """Return the validation set, topped up to `size` from the unlabelled items."""
    if (lacking := size - len(run.validation)) <= 0:
        return run.validation
    rest = Remaining(run.items, [id for id in run.taken if id < run.items])
    if len(rest) <= lacking and not run.labels_for("train"):
        raise UserError(f"loop.validation is {size}, which leaves no item to train on. Lower it.")
    rng = derive(seed, len(run.validation), "validation")
    return run.validation + rest[rng.choice(len(rest), min(lacking, len(rest)), False)].tolist()
