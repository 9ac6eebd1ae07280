"""Whether torchrun or srun started this process as one of several. It needs no torch to tell."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    local_rank: int
    size: int


def launched_place() -> Place | None:
    # A batch script has Slurm's other variables too, but only srun sets the step's.
    for names in (
        ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
    ):
        if all(name in os.environ for name in names):
            place = Place(*(int(os.environ[name]) for name in names))
            return place if place.size > 1 else None
    return None
