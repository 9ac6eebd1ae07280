"""Forming a team: by starting `devices=N` processes, or by joining those of torchrun or srun."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from deepal.errors import UserError
from deepal.runtime.cards import take_device
from deepal.runtime.launched import PROCESSES, Rank, cores, meeting_point
from deepal.runtime.team import GRACE_S, Team

_joined: Team | None = None


@contextmanager
def team_of(count: int, device: torch.device) -> Iterator[Team | None]:
    """Rank 0's team for one run, or None for a single process."""
    if _joined is None and count == 1:
        yield None
        return
    if _joined is not None and count not in (1, _joined.size):
        raise UserError(
            f"devices is {count}, but the launcher started {_joined.size} processes. "
            "Leave devices out."
        )
    if device.type == "mps":
        raise UserError("Several processes cannot share device=mps. Use one, or device=cpu.")
    if device.index and device.type == "cuda":
        raise UserError(
            f"device is {device}, but several processes take a GPU each, counted from cuda:0. "
            "Use device=cuda, and choose the cards with CUDA_VISIBLE_DEVICES."
        )
    if _joined is None and device.type == "cuda" and count > (cards := torch.cuda.device_count()):
        raise UserError(
            f"devices={count} needs that many CUDA GPUs, and torch finds {cards}. "
            "Lower devices, or use device=cpu."
        )
    with ExitStack() as held:
        team = _joined or held.enter_context(_start_workers(count))
        if team.in_step:
            take_device(team, team.tell(device.type))
        yield team


@contextmanager
def joined(place: Rank) -> Iterator[Team]:
    """Be one of the processes that torchrun or srun started, for all the jobs of a command."""
    global _joined
    if _joined is not None:
        yield _joined
        return
    host, port = meeting_point()
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    try:
        team = _joined = connect("env://", place.rank, place.size)
    except dist.DistError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The {place.size} processes could not meet at {host}:{port} ({cause}).\n"
            "Set MASTER_ADDR to the machine of rank 0, and MASTER_PORT to a free port there."
        ) from error
    try:
        yield team
    finally:
        _joined = None
        team.leave()


def connect(meeting: str, rank: int, size: int) -> Team:
    store, _, _ = next(dist.rendezvous(meeting, rank, size))
    store.set_timeout(dist.default_pg_timeout)
    return Team(store, rank, size)


@contextmanager
def _start_workers(count: int) -> Iterator[Team]:
    ending = threading.Event()
    if sys.platform == "linux":  # All on one machine, so nothing need listen on the network.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with _cores_divided(count), tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        meeting = Path(scratch, "meeting").as_uri()
        worker_command = [sys.executable, "-P", "-m", "deepal.wiring.worker"]  # -P: only our path
        workers = [
            subprocess.Popen(
                [*worker_command, meeting, str(rank), str(count)],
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
            team = connect(meeting, 0, count)
            yield team
        finally:
            ending.set()
            _stop_workers(team, workers)


def _stop_workers(team: Team | None, workers: list[subprocess.Popen[bytes]]) -> None:
    """Workers that still listen leave the group with rank 0. The others are killed."""
    try:
        if team is not None and team.in_step:
            team.leave()
            with suppress(subprocess.TimeoutExpired):
                for worker in workers:
                    worker.wait(GRACE_S if team.in_step else 0)
            team = None
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    if team is not None:
        team.leave()


@contextmanager
def _cores_divided(count: int) -> Iterator[None]:
    """Leave this process, and each that it starts, one of `count` shares of the cores."""
    threads = torch.get_num_threads()
    share = max(1, min(threads, cores()) // count)
    variables = {"OMP_NUM_THREADS": str(share), PROCESSES: str(count)}
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    torch.set_num_threads(share)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _watch(rank: int, worker: subprocess.Popen[bytes], ending: threading.Event) -> None:
    """End the run if a worker dies. Gloo would raise, but NCCL and the rendezvous would wait."""
    status = worker.wait()
    if not ending.is_set():
        message = f"Process {rank} died with status {status}. The same command resumes the run."
        print(message, file=sys.stderr, flush=True)
        if not ending.wait(GRACE_S):
            os._exit(1)
