"""Which card and back end each rank gets, and how a team ends. Most cards are pretended."""

import os
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

from deepal.config import presets
from deepal.config.run_config import RunConfig
from deepal.errors import UserError
from deepal.runtime import cards, processes
from deepal.runtime.cards import VisibleDevices
from deepal.runtime.launched import Rank, available_cores, cores
from deepal.runtime.team import GLOO, NCCL, Team
from deepal.store import RunFolder
from deepal.wiring import worker

BOTH = VisibleDevices("a", ("x", "y"))


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)


@pytest.mark.parametrize(
    ("sights", "indexes", "backend"),
    [
        ([BOTH, BOTH], [0, 1], NCCL),
        ([BOTH, VisibleDevices("b", ("u", "v"))] * 2, [0, 0, 1, 1], NCCL),
        ([VisibleDevices("a", ("x",), "0"), VisibleDevices("b", ("y",), "0")], [0, 0], NCCL),
        ([VisibleDevices("a", ("x",), "0"), VisibleDevices("a", ("y",), "1")], [0, 0], NCCL),
        ([VisibleDevices("a", ("x",), "0"), VisibleDevices("a", ("y",), "0")], [0, 0], GLOO),
    ],
    ids=["one machine", "dealt round two", "one a machine", "masked", "in cgroups"],
)
def test_each_rank_gets_a_card_of_its_own(sights, indexes, backend, caplog):
    assert (cards.assign(sights), cards.backend_for(sights)) == (indexes, backend)
    assert ("--gpus-per-node" in caplog.text) == (backend == GLOO)


@pytest.mark.parametrize(
    ("sights", "said"),
    [
        ([BOTH] * 3, "Process 2 .* runs 3 .* 2 of its GPUs"),
        ([VisibleDevices("a", ("x",), "0")] * 2, "Process 1 .* runs 2 .* 1 of its GPUs"),
        ([BOTH, VisibleDevices("b", ())], "Process 1 .* b runs 1 .* 0 of its GPUs"),
    ],
)
def test_more_ranks_than_cards_are_refused(sights, said):
    with pytest.raises(UserError, match=said):
        cards.assign(sights)


@pytest.mark.parametrize(
    ("count", "device", "launched", "cure"),
    [
        (3, "cuda:0", False, "Lower devices"),
        (2, "cuda:1", False, "CUDA_VISIBLE_DEVICES"),
        (1, "cuda:1", True, "CUDA_VISIBLE_DEVICES"),
        (1, "mps", True, "device=cpu"),
    ],
)
def test_a_device_that_ranks_cannot_share_is_refused(count, device, launched, cure, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(processes, "_joined", Mock(size=2) if launched else None)
    with pytest.raises(UserError, match=cure), processes.team_of(count, torch.device(device)):
        pass


def test_a_worker_takes_its_own_card_whatever_the_config_names(monkeypatch):
    job = (RunConfig.parse(presets.chosen("run", {}) | {"device": "cuda:0"}), [], None, None)
    team = Mock(rank=1)
    team.tell.side_effect = ["cuda", "cuda", job, "cpu", job, None]
    team.exchange.side_effect = [[BOTH] * 3, [BOTH] * 2]  # The first job is refused.
    monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
    monkeypatch.setattr(worker, "_work", work := Mock())
    monkeypatch.setattr(worker, "logging", Mock())
    monkeypatch.setattr(worker, "progress", Mock())
    worker.serve(team)
    assert [call.args[1].device for call in work.call_args_list] == ["cuda:1", "cpu"]
    assert [call.args for call in team.use.call_args_list] == [(NCCL,), (GLOO,)]
    chosen.assert_called_once_with(1)


@pytest.fixture
def port(monkeypatch):
    """A port on loopback, which is taken until the socket is closed."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        yield taken


def test_a_job_on_the_cpu_leaves_the_cards_alone(port, monkeypatch):
    port.close()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen := Mock())
    with processes.joined(Rank(0, 0, 1)), processes.team_of(1, torch.device("cpu")):
        assert dist.get_backend() == "gloo"
    assert not chosen.called and not dist.is_initialized()


@pytest.mark.parametrize("in_step", [True, False], ids=["destroyed", "aborted"])
def test_a_team_of_one_trains_and_leaves(port, cli, blobs_file, tmp_path, device, in_step, caplog):
    """All that a single card can show of NCCL."""
    port.close()
    words = ["data=arrays", f"data.path={blobs_file}", "strategy=margin", "loop.budget=40"]
    with processes.joined(Rank(0, 0, 1)) as team:
        assert cli("run", *words, "train.steps=50", f"device={device.type}", "out=run")[0] == 0
        assert dist.get_backend() == (NCCL if device.type == "cuda" else GLOO)
        team.in_step = in_step
    assert RunFolder(tmp_path / "run").history[-1]["accuracy"] > 0.7
    assert not dist.is_initialized() and "did not answer" not in caplog.text


def test_with_an_address_and_no_port_the_ranks_meet_at_the_jobs_port(port, monkeypatch):
    monkeypatch.delenv("MASTER_PORT")
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", str(job := os.getpid() % 10000))
    with processes.joined(Rank(0, 0, 1)) as team:
        assert (team.store.port, team.exchange("here")) == (15000 + job, ["here"])


def test_a_port_that_is_taken_names_its_cure(port):
    with pytest.raises(UserError, match="a free port"), processes.joined(Rank(0, 0, 2)):
        pass


def test_ranks_change_their_back_end_together(tmp_path):
    code = """
import sys, torch, torch.distributed as dist
from deepal.runtime.processes import connect
team = connect(sys.argv[1], int(sys.argv[2]), 2)
for backend in ("cpu:gloo", "gloo", "cpu:gloo"):
    team.use(backend)
    dist.all_reduce(total := torch.tensor(team.rank + 1))
    print(dist.get_backend(), total.item(), *team.exchange(team.rank))
if team.rank:
    team.tell()
team.leave()
print("lightning" in sys.modules)
"""
    command = [sys.executable, "-c", code, (tmp_path / "meeting").as_uri()]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"]
    try:
        for rank in ranks:
            said = rank.communicate(timeout=300)[0].splitlines()
            lines = [line for line in said if not line.startswith("[Gloo]")]
            assert lines == ["cpu:gloo 3 0 1", "gloo 3 0 1", "cpu:gloo 3 0 1", "False"]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.fixture
def started(monkeypatch):
    """The processes that `devices=N` starts."""
    found, start = [], subprocess.Popen

    def noted(*arguments, **options):
        found.append(start(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    return found


def test_workers_share_the_cores_and_leave_with_rank_0(started, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_S", 300)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", Mock())
    monkeypatch.delenv("OMP_NUM_THREADS")
    with processes.team_of(2, torch.device("cpu")):
        assert cores() == available_cores() == 4
    assert (started[-1].returncode, cores(), dist.is_initialized()) == (0, 8, False)


def test_an_interrupt_does_not_wait_for_the_workers(started):
    with pytest.raises(KeyboardInterrupt), processes.team_of(2, torch.device("cpu")):
        raise KeyboardInterrupt
    assert started[-1].returncode != 0 and not dist.is_initialized()


@pytest.fixture
def over_nccl(monkeypatch):
    """A worker's team, and a record of what it asks of torch.distributed."""
    calls = Mock()
    calls.group = SimpleNamespace(WORLD=calls.world)
    monkeypatch.setattr("deepal.runtime.team.dist", calls)
    team = Team(Mock(), 1, 2)
    team.use(NCCL)
    calls.reset_mock()
    return team, calls


@pytest.mark.parametrize("in_step", [True, False])
def test_a_rank_that_ends_alone_aborts_nccl_first(over_nccl, in_step):
    team, calls = over_nccl
    team.in_step = in_step
    team.leave()
    expected = ["destroy_process_group"] if in_step else ["world.abort", "destroy_process_group"]
    assert [name for name, *_ in calls.mock_calls] == expected


def test_a_group_that_does_not_end_is_left_behind(over_nccl, monkeypatch, caplog):
    (team, calls), released = over_nccl, threading.Event()
    monkeypatch.setattr("deepal.runtime.team.GRACE_S", 0)
    calls.destroy_process_group.side_effect = released.wait
    team.leave()
    released.set()
    assert "did not answer" in caplog.text
