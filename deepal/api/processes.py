"""Forming a team: by starting `devices=N` processes, or by joining those of torchrun or srun."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import SLURMEnvironment

from deepal.errors import UserError
from deepal.launched import Place, cores
from deepal.team import Team

GRACE_S = 20

_joined: Team | None = None


@contextmanager
def team_of(count: int, device: torch.device) -> Iterator[Team | None]:
    """Rank 0's team for one run, or None for a single process."""
    if _joined is not None:
        if count not in (1, _joined.size):
            raise UserError(
                f"devices is {count}, but the launcher started {_joined.size} processes. "
                "Leave devices out."
            )
        yield _joined
    elif count == 1:
        yield None
    else:
        if device.type == "mps" or (
            device.type == "cuda" and (device.index or count > torch.cuda.device_count())
        ):
            raise UserError(
                f"devices={count} needs that many CUDA GPUs, counted from cuda:0. "
                "Lower devices, or choose the cards with CUDA_VISIBLE_DEVICES."
            )
        with _started(count, device.type == "cuda") as team:
            yield team


@contextmanager
def joined(place: Place) -> Iterator[Team]:
    """Be one of the processes that torchrun or srun started, for all the jobs of a command."""
    global _joined
    if _joined is not None:
        yield _joined
        return
    if "MASTER_ADDR" not in os.environ:
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get(
            "SLURM_NODELIST", "127.0.0.1"
        )
        os.environ["MASTER_ADDR"] = SLURMEnvironment.resolve_root_node_address(nodes)
        # Every task of the job must arrive at the same port, and other jobs at another.
        os.environ.setdefault(
            "MASTER_PORT", str(15000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 10000)
        )
    team = connect("env://", place, torch.cuda.is_available())
    _joined = team
    try:
        yield team
    finally:
        _joined = None
        team.dismiss()
        dist.destroy_process_group()


def connect(meeting: str, place: Place, cuda: bool) -> Team:
    if cuda:  # Slurm may show each task only its own card.
        torch.cuda.set_device(place.local_rank % torch.cuda.device_count())
    backend = "cpu:gloo,cuda:nccl" if cuda else "gloo"
    dist.init_process_group(backend, meeting, world_size=place.size, rank=place.rank)
    return Team()


@contextmanager
def _started(count: int, cuda: bool) -> Iterator[Team]:
    ending = threading.Event()
    if sys.platform == "linux":  # All on one machine, so nothing need listen on the network.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with _cores_divided(count), tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        meeting = Path(scratch, "meeting").as_uri()
        command = [sys.executable, "-m", "deepal.api.worker", meeting, str(count), str(int(cuda))]
        workers = [
            subprocess.Popen(
                [*command, str(rank)],
                stdin=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            )
            for rank in range(1, count)
        ]
        for rank, worker in enumerate(workers, start=1):
            threading.Thread(target=_watch, args=(rank, worker, ending), daemon=True).start()
        team = None
        try:
            team = connect(meeting, Place(0, 0, count), cuda)
            yield team
        finally:
            ending.set()
            for worker in workers:  # First, or NCCL could wait for one that is stuck.
                worker.kill()
                worker.communicate()
            if team is not None:
                dist.destroy_process_group()


@contextmanager
def _cores_divided(count: int) -> Iterator[None]:
    """Leave this process, and each that it starts, one of `count` shares of the cores."""
    threads, asked = torch.get_num_threads(), os.environ.get("OMP_NUM_THREADS")
    share = max(1, min(threads, cores()) // count)
    os.environ["OMP_NUM_THREADS"] = str(share)
    torch.set_num_threads(share)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        del os.environ["OMP_NUM_THREADS"]
        if asked is not None:
            os.environ["OMP_NUM_THREADS"] = asked


def _watch(rank: int, worker: subprocess.Popen[bytes], ending: threading.Event) -> None:
    """Gloo raises when a peer dies, but NCCL and the first meeting would wait for it."""
    status = worker.wait()
    if not ending.is_set():
        said = f"Process {rank} died with status {status}. The same command resumes the run."
        print(said, file=sys.stderr, flush=True)
        if not ending.wait(GRACE_S):
            os._exit(1)
