import os
import sys

import pytest

from deepal.errors import UserError
from deepal.runtime.launched import available_cores, cores, meeting_point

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


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity")
@pytest.mark.parametrize(("variables", "expected"), [({}, 16), (TORCHRUN, 4), (SRUN, 4)])
def test_openmp_does_not_limit_the_cores_that_decode(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(os, "environ", variables | {"OMP_NUM_THREADS": "1"})
    assert available_cores() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ("127.0.0.1", 15000)),
        ({"MASTER_ADDR": "head", "SLURM_JOB_ID": "120007"}, ("head", 15007)),
        ({"MASTER_ADDR": "head", "MASTER_PORT": "29500"}, ("head", 29500)),
        ({"MASTER_ADDR": "", "MASTER_PORT": "", "SLURM_NODELIST": "a,b"}, ("a", 15000)),
        ({"SLURM_STEP_NODELIST": "gpu[03-05,9],x[1-2]", "SLURM_NODELIST": "a"}, ("gpu03", 15000)),
        ({"SLURM_STEP_NODELIST": "r[1,3]n[07-09]"}, ("r1n07", 15000)),
    ],
)
def test_where_the_ranks_meet(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    assert meeting_point() == expected


def test_the_steps_of_one_job_meet_at_different_ports(monkeypatch):
    found = set()
    for step in range(20):
        monkeypatch.setattr(os, "environ", {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": str(step)})
        found.add(meeting_point())
    assert len(found) == 20


@pytest.mark.parametrize("port", ["http", "0", "-1", "65536"])
def test_a_bad_port_is_refused(port, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", port)
    with pytest.raises(UserError, match=f"MASTER_PORT is {port}"):
        meeting_point()
