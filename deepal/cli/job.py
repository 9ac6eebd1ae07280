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
    """A job of a sweep failed, and has said why. Its argument is the exit status."""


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
    if finished := (note := FinishedNote(config)).read():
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


def run_task(work: Callable[[RunConfig], None], asked: RunConfig, side_by_side: bool) -> None:
    root = sweep_root(asked.out)
    with _least_busy_gpu(asked, root) if side_by_side else nullcontext(asked) as config:
        work(config)


def run_in_sweep(
    configured: Callable[[], RunConfig],
    unsettled: Path,
    title: str,
    suffix: str,
    side_by_side: bool,
) -> None:
    """All that the job says also goes to its job.log. A failure is told at once.

    unsettled: its folder until the data is read, before which `model=auto` has no other name.
    suffix: what follows the usual name of its folder.
    """
    from deepal.wiring.builder import RunBuilder
    from deepal.wiring.runner import run_loop

    root, folder = unsettled.parent, unsettled
    secrets: list[str] = []
    try:
        asked = configured()
        secrets = secrets_in(asked.plain())
        with _least_busy_gpu(asked, root) if side_by_side else nullcontext(asked) as config:
            builder = RunBuilder(config)
            folder = builder.folder_in(root, suffix)
            if folder != unsettled:
                with suppress(OSError):  # What an earlier failure left.
                    (unsettled / "job.log").unlink()
                    unsettled.rmdir()
            with _logged(folder, secrets):
                run_loop(builder, folder)
    except Exception as error:
        said, status = traceback.format_exc(), 1
        if isinstance(error, UserError | OSError):
            said, status = messages.explain(error), 2
        said = _blanked(said, secrets)
        print(f"Job {title} failed:\n{said}", file=sys.stderr, flush=True)
        with suppress(OSError), _log_file(folder) as log:
            print(f"Failed: {said}", file=log)
        raise JobFailed(status) from None


@contextmanager
def _least_busy_gpu(config: RunConfig, root: Path) -> Iterator[RunConfig]:
    """Jobs that run at once hold the lowest free slots, and slots are dealt round the GPUs."""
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


@contextmanager
def _logged(folder: Path, secrets: list[str]) -> Iterator[None]:
    with (
        _log_file(folder) as log,
        redirect_stdout(_Both(secrets, sys.stdout, log)),
        redirect_stderr(_Both(secrets, sys.stderr, log)),
    ):
        yield


def _blanked(text: str, secrets: list[str]) -> str:
    """A plug-in or a library may print one. The very short would match ordinary words."""
    for secret in sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True):
        text = text.replace(secret, "<secret>")
    return text


class _Both(io.TextIOBase):
    """Being no terminal, it also keeps progress bars out of the log."""

    def __init__(self, secrets: list[str], *streams: TextIO) -> None:
        self.secrets, self.streams = secrets, streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            if not stream.closed:  # A library may have kept hold of this after the job.
                stream.write(_blanked(text, self.secrets))
                stream.flush()
        return len(text)
