"""One run from a resolved config: alone, or as a job of a sweep."""

import io
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from filelock import FileLock, Timeout

from deepal.cli import messages
from deepal.config.run_config import RunConfig
from deepal.config.secrets import secrets_in
from deepal.errors import UserError
from deepal.reporting.rounds import RoundTable, ending, opening
from deepal.runtime import paths
from deepal.runtime.launched import launched_rank
from deepal.store.finished import FinishedNote


class JobFailed(Exception):
    """A job of a sweep failed, and has printed why. The argument is the exit status."""


def sweep_root(out: object) -> Path:
    return paths.local("runs" if out is None else str(out))


def lead_or_serve(lead: Callable[[], object]) -> None:
    """Call `lead`, unless torchrun or srun made this process a worker for the one that does."""
    if (place := launched_rank()) is None:
        lead()
        return

    from deepal.runtime.processes import joined
    from deepal.wiring.worker import serve

    with joined(place) as team:
        lead() if team.rank == 0 else serve(team)


def run_alone(config: RunConfig) -> None:
    note = FinishedNote(config)
    if finished := note.read():
        run, device = finished
        print(opening(run, device))
        RoundTable().show(run.measured)
        print(*ending(run), sep="\n")
        return
    from deepal.wiring.builder import RunBuilder
    from deepal.wiring.runner import run_loop

    builder = RunBuilder(config)
    root = sweep_root(config.out)
    run_loop(builder, builder.folder_in(root) if config.out is None else root, note=note)


def run_task(work: Callable[[RunConfig], None], requested: RunConfig, parallel: bool) -> None:
    root = sweep_root(requested.out)
    with _least_busy_gpu(requested, root) if parallel else nullcontext(requested) as config:
        work(config)


def run_in_sweep(
    make_config: Callable[[], RunConfig], provisional: Path, title: str, suffix: str, parallel: bool
) -> None:
    """Run one job of a sweep. Its output is copied to job.log, and a failure is printed at once.

    provisional: the job's folder until the data is read and `model=auto` is resolved.
    suffix: what follows the usual name of its folder.
    """
    from deepal.wiring.builder import RunBuilder
    from deepal.wiring.runner import run_loop

    root, folder = provisional.parent, provisional
    secrets: list[str] = []
    try:
        requested = make_config()
        secrets = secrets_in(requested.plain())
        with _least_busy_gpu(requested, root) if parallel else nullcontext(requested) as config:
            builder = RunBuilder(config)
            folder = builder.folder_in(root, suffix)
            if folder != provisional:
                with suppress(OSError):  # Remove what an earlier failure left there.
                    (provisional / "job.log").unlink()
                    provisional.rmdir()
            with (
                _log_file(folder) as log,
                redirect_stdout(_Tee(secrets, sys.stdout, log)),
                redirect_stderr(_Tee(secrets, sys.stderr, log)),
            ):
                run_loop(builder, folder)
    except Exception as error:
        message, status = traceback.format_exc(), 1
        if isinstance(error, UserError | OSError):
            message, status = messages.explain(error), 2
        message = _redacted(message, secrets)
        print(f"Job {title} failed:\n{message}", file=sys.stderr, flush=True)
        with suppress(OSError), _log_file(folder) as log:
            print(f"Failed: {message}", file=log)
        raise JobFailed(status) from None


@contextmanager
def _least_busy_gpu(config: RunConfig, root: Path) -> Iterator[RunConfig]:
    """Spread parallel jobs over the GPUs: each locks the lowest free slot, and uses its GPU."""
    import torch

    gpus = torch.cuda.device_count()
    if gpus < 2 or config.device not in ("auto", "cuda") or config.devices != 1:
        yield config
        return
    for slot in count():
        with suppress(Timeout):
            held = FileLock(root / ".slots" / str(slot)).acquire(timeout=0)
            break
    with held:
        yield config.changed({"device": f"cuda:{slot % gpus}"})


def _log_file(folder: Path) -> TextIO:
    folder.mkdir(parents=True, exist_ok=True)
    return (folder / "job.log").open("a", buffering=1, encoding="utf-8", errors="backslashreplace")


def _redacted(text: str, secrets: list[str]) -> str:
    """Remove secrets that a plug-in or library prints. Very short ones would match any word."""
    for secret in sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True):
        text = text.replace(secret, "<secret>")
    return text


class _Tee(io.TextIOBase):
    """Writes to several streams. It is not a terminal, so progress bars stay out of the log."""

    def __init__(self, secrets: list[str], *streams: TextIO) -> None:
        self.secrets, self.streams = secrets, streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            if not stream.closed:  # A library may have kept hold of this after the job.
                stream.write(_redacted(text, self.secrets))
                stream.flush()
        return len(text)
