import os
import sys

import pytest

from deepal.launched import cores

TORCHRUN = {"LOCAL_WORLD_SIZE": "4", "OMP_NUM_THREADS": "1"}
SRUN = {"SLURM_GTIDS": "4,5,6,7", "SLURM_CPUS_ON_NODE": "16"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity")
@pytest.mark.parametrize(
    ("affinity", "variables", "expected"),
    [
        (16, {}, 16),
        (16, {"OMP_NUM_THREADS": "1"}, 1),
        (16, {"OMP_NUM_THREADS": "3,2"}, 3),
        (16, {"OMP_NUM_THREADS": "99"}, 16),
        (16, {"OMP_NUM_THREADS": "0"}, 16),
        (16, {"OMP_NUM_THREADS": "many"}, 16),
        (16, TORCHRUN, 4),
        (2, TORCHRUN, 1),
        (16, TORCHRUN | {"OMP_NUM_THREADS": "2"}, 2),
        (16, TORCHRUN | {"LOCAL_WORLD_SIZE": "1"}, 1),  # torchrun sets none for one process
        (4, SRUN, 4),  # bound to its own cores
        (16, SRUN, 4),  # held to the step's cores
        (64, SRUN, 4),  # held to nothing
        (64, SRUN | {"SLURM_CPUS_PER_TASK": "2"}, 2),
        (64, SRUN | {"OMP_NUM_THREADS": "1"}, 1),
        (64, SRUN | {"SLURM_GTIDS": "0"} | TORCHRUN, 4),  # srun starts torchrun
    ],
)
def test_a_rank_has_its_share_of_the_cores(affinity, variables, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
    monkeypatch.setattr(os, "environ", dict(variables))
    assert cores() == expected
