"""One quiet call of Lightning's Trainer, which leaves nothing behind."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from deepal.errors import UserError
from deepal.runtime import progress
from deepal.runtime.devices import is_out_of_memory
from deepal.runtime.team import Team


def run_trainer(
    module: LightningModule,
    batches: Iterable[Any],
    steps: int,
    device: torch.device,
    precision: Any,
    team: Team | None,
    foreign: bool,
) -> None:
    """A Trainer fits only once, so each call makes its own.

    foreign: the model is not one of ours, and so may hold weights that it never uses.
    """
    with _hushed(), _own_interrupt(), progress.bar("Training", steps) as advance:
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            precision=precision,
            max_steps=steps,
            callbacks=[_Advance(advance), _OwnTermination()],
            # With an environment of ours, it starts no processes and leaves Slurm's signals alone.
            plugins=[_Ranks(team) if team else _Alone()],
            strategy=DDPStrategy(find_unused_parameters=foreign) if team else "auto",
            num_nodes=team.size if team else 1,
            # Under Slurm it resumes from any hpc_ckpt file here. Nothing is written.
            default_root_dir=Path(__file__).parent,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module.train(), batches)
        except SystemExit as exit:
            if trainer.received_sigterm:
                raise SystemExit(128 + signal.SIGTERM) from None
            if isinstance(exit.__context__, KeyboardInterrupt):  # Lightning turns it into an exit.
                raise KeyboardInterrupt from None
            raise
        except (RuntimeError, MemoryError) as error:
            if cure := _cure(error, device):
                raise UserError(f"{cure}\nThe labels are saved.") from error
            raise
        finally:
            # Its teardown moves the module to the CPU.
            module.to(device).eval().zero_grad()
            module.trainer = None


def _cure(error: BaseException, device: torch.device) -> str | None:
    if is_out_of_memory(error):
        return (
            f"Training ran out of memory on {device}. Free some, or add accept_changes=true and "
            "lower train.batch or data.size, or set semi_supervised=false."
        )
    if "mix of the legacy and new APIs" in str(error):
        return (
            "Lightning cannot read torch's fp32_precision switches. "
            'Call torch.set_float32_matmul_precision("high") in their place.'
        )
    return None


class _Alone(LightningEnvironment):
    def teardown(self) -> None:
        """It would delete torchrun's WORLD_SIZE."""


class _Ranks(_Alone):
    """Shows Lightning a team that is already connected, as nodes of one device each."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self.team = team

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.team.rank


class _OwnTermination(Callback):
    """Lightning would end the fit on a SIGTERM that submitit ignores, and swallow a late one."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        _restore(signal.SIGTERM, self.handler)


class _Advance(Callback):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance = advance

    def on_train_batch_end(self, *_: Any) -> None:
        self.advance(1)


@contextmanager
def _hushed() -> Iterator[None]:
    """Lightning's banners and tips are about choices that our users do not make."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _own_interrupt() -> Iterator[None]:
    """After one Ctrl-C, Lightning would leave the process deaf to the next."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        _restore(signal.SIGINT, handler)


def _restore(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)
