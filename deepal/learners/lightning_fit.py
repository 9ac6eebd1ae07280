"""One call of Lightning's Trainer that prints nothing, and leaves no handlers behind."""

import logging
import math
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from deepal.errors import UserError
from deepal.learners.early_stopping import EarlyStopping
from deepal.learners.own_module import lightning_of
from deepal.runtime import progress
from deepal.runtime.devices import is_out_of_memory
from deepal.runtime.team import Team

_LOGGERS = "lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"


@dataclass
class FitPlan:
    """loaders: for training, and any for validation. steps: how many batches train.

    limits: the Trainer's arguments for length. arguments: the user's further ones.
    has_logger: Lightning's usual one then writes to `log_folder`, or with none to a scratch folder.
    """

    module: Any
    loaders: tuple[Any, ...]
    steps: int
    limits: dict[str, int]
    arguments: dict[str, Any] = field(default_factory=dict)
    has_logger: bool = False
    log_folder: Path | None = None


def run_trainer(
    plan: FitPlan,
    device: torch.device,
    precision: str,
    team: Team | None,
    foreign: bool,
    watch: EarlyStopping | None,
) -> dict[str, float]:
    """A Trainer fits only once, so each call makes its own. Returns what the module logged.

    foreign: the model is not one of ours, and so may hold weights that it never uses.
    """
    module = plan.module
    lightning: Any = lightning_of(module)
    handler, done = signal.getsignal(signal.SIGTERM), 0

    def after_step(trainer: Any, *_: Any) -> None:
        nonlocal done
        done += 1
        advance(1)
        trainer.should_stop |= done >= plan.steps  # Lightning counts each optimiser's steps.
        if watch and (stop := watch.should_stop(done)) is not None:
            trainer.should_stop |= trainer.strategy.reduce_boolean_decision(stop, all=False)

    hooks = lightning.callbacks.LambdaCallback(
        # Lightning would end the fit on a SIGTERM that submitit ignores, and swallow a late one.
        on_train_start=lambda *_: _restore(signal.SIGTERM, handler),
        on_train_batch_end=after_step,
    )
    misconfigured = import_module(
        f"{lightning.__name__}.utilities.exceptions"
    ).MisconfigurationException
    with (
        _contained(),
        progress.bar("Training", plan.steps) as advance,
        TemporaryDirectory() as scratch,  # Under Slurm it resumes from any hpc_ckpt file there.
    ):
        ddp = team and lightning.strategies.DDPStrategy(find_unused_parameters=foreign)
        callbacks = [*plan.arguments.get("callbacks", ()), hooks]
        saves = any(isinstance(x, lightning.callbacks.Checkpoint) for x in callbacks)
        usual = {
            "default_root_dir": plan.log_folder or scratch,
            "num_sanity_val_steps": 0,
            "logger": plan.has_logger,
            "log_every_n_steps": min(max(plan.steps // 20, 1), 50),
            "enable_autolog_hparams": False,  # They may hold secrets.
            "enable_checkpointing": saves,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        trainer = lightning.Trainer(
            **usual | plan.arguments | plan.limits | {"callbacks": callbacks},
            precision=precision,
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            plugins=[_environment(lightning, team)],
            strategy=ddp or "auto",
            num_nodes=team.size if team else 1,
        )
        try:
            trainer.fit(module, *plan.loaders)
            logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
            return {name: value for name, value in logged.items() if math.isfinite(value)}
        except SystemExit as exit:
            if trainer.received_sigterm:
                raise SystemExit(128 + signal.SIGTERM) from None
            if isinstance(exit.__context__, KeyboardInterrupt):  # Lightning turns it into an exit.
                raise KeyboardInterrupt from None
            raise
        except misconfigured as error:
            raise UserError(
                f"Lightning cannot train {type(module).__name__}: {error}\nMend the module. Its "
                "validation_step runs only with loop.validation. The labels are saved."
            ) from error
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise UserError(
                    f"Training ran out of memory on {device}. Free some, or add "
                    "accept_changes=true and lower train.batch or data.size, or set "
                    "semi_supervised=false.\nThe labels are saved."
                ) from error
            if "mix of the legacy and new APIs" in str(error):
                raise UserError(
                    "Lightning cannot read torch's fp32_precision switches. "
                    'Call torch.set_float32_matmul_precision("high") in their place.\n'
                    "The labels are saved."
                ) from error
            raise
        finally:
            # Its teardown moves the module to the CPU.
            module.to(device).eval().zero_grad()
            module.trainer = None


def _environment(lightning: Any, team: Team | None) -> Any:
    """A cluster environment in which Lightning starts no processes and ignores Slurm."""
    plain: Any = import_module(f"{lightning.__name__}.plugins.environments").LightningEnvironment

    class Connected(plain):
        """A team is already connected. Lightning sees each rank as a node with one device."""

        creates_processes_externally = team is not None

        def local_rank(self) -> int:
            return 0

        def node_rank(self) -> int:
            return team.rank if team else 0

        def teardown(self) -> None:
            """It would delete torchrun's WORLD_SIZE."""

    return Connected()


@contextmanager
def _contained() -> Iterator[None]:
    """Silence Lightning's banners and tips, which are about choices that our users do not make."""
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.filterwarnings("ignore", module=r"(pytorch_)?lightning[._]")
        for logger in map(logging.getLogger, _LOGGERS):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        # After one Ctrl-C, Lightning would leave the process deaf to the next.
        restore.callback(_restore, signal.SIGINT, signal.getsignal(signal.SIGINT))
        yield


def _restore(number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)
