"""This process's rank under torchrun or srun, and its share of the cores. It needs no torch."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from deepal.errors import UserError

PROCESSES = "DEEPAL_PROCESSES"  # How many `devices=N` has started, which share the cores.

_task: ContextVar[tuple[int, int] | None] = ContextVar("task", default=None)


class Rank(NamedTuple):
    rank: int
    local_rank: int
    size: int


def launched_rank() -> Rank | None:
    # A batch script has Slurm's other variables too, but only srun sets the step's.
    for names in (
        ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
    ):
        if all(name in os.environ for name in names):
            place = _parse_rank({name: os.environ[name].strip() for name in names})
            return place if place.size > 1 else None
    return None


def array_task() -> tuple[int, int] | None:
    """This task's place in its Slurm array, and the array's size."""
    if given := _task.get():
        return given
    id, count = _env_int("SLURM_ARRAY_TASK_ID"), _env_int("SLURM_ARRAY_TASK_COUNT") or 1
    if id is None or count < 2:
        return None
    first, step = _env_int("SLURM_ARRAY_TASK_MIN") or 0, _env_int("SLURM_ARRAY_TASK_STEP") or 1
    return (id - first) // step % count, count


@contextmanager
def as_task(place: int, count: int) -> Iterator[None]:
    """Be a task of an array, whichever launcher started this process."""
    token = _task.set((place, count))
    try:
        yield
    finally:
        _task.reset(token)


def own_share() -> tuple[int, int]:
    """This process's place among those that were started to share some work, and their count."""
    (rank, _, size), (task, tasks) = launched_rank() or (0, 0, 1), array_task() or (0, 1)
    return task * size + rank, tasks * size


def meeting_point() -> tuple[str, int]:
    """The host and the port at which rank 0 awaits the others."""
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
    first = re.sub(r"\[(\d+).*?\]", r"\1", nodes).partition(",")[0]  # gpu[03-05,9] starts at gpu03.
    # Every task of a step must arrive at the same port, and those of other steps at another.
    job, step = _env_int("SLURM_JOB_ID") or 0, _env_int("SLURM_STEP_ID") or 0
    port = os.environ.get("MASTER_PORT", "").strip() or str(15000 + (job + 997 * step) % 10000)
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UserError(f"MASTER_PORT is {port}. Set it to a free port up to 65535, or unset it.")
    return os.environ.get("MASTER_ADDR") or first, int(port)


def available_cores() -> int:
    """This process's share of the CPU cores. It reads and decodes images on all of them."""
    share = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if tasks := os.environ.get("SLURM_GTIDS"):  # Those on this machine.
        # A bound task has its share as its affinity. An unbound one sees the others' cores too.
        per_task = (_env_int("SLURM_CPUS_ON_NODE") or share) // len(tasks.split(","))
        share = min(share, _env_int("SLURM_CPUS_PER_TASK") or per_task)
    return max(1, share // (_env_int("LOCAL_WORLD_SIZE") or 1) // (_env_int(PROCESSES) or 1))


def cores() -> int:
    """How many of the available cores a model may compute on. OMP_NUM_THREADS limits them."""
    asked = _env_int("OMP_NUM_THREADS")
    if asked == 1 and (_env_int("LOCAL_WORLD_SIZE") or 1) > 1:  # torchrun's own default
        asked = None
    return min(available_cores(), asked or sys.maxsize)


def _env_int(variable: str) -> int | None:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes a list.
    return int(first) if first.isdecimal() else None


def _parse_rank(variables: dict[str, str]) -> Rank:
    if all(map(str.isdecimal, variables.values())):
        place = Rank(*map(int, variables.values()))
        if place.rank < place.size:
            return place
    shown = ", ".join(f"{name}={value}" for name, value in variables.items())
    raise UserError(
        f"The environment has {shown}, which is no place among a launcher's processes.\n"
        "Unset these variables, or let torchrun or srun set them."
    )
