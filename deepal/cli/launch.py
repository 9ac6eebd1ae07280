"""Hydra: from overrides to one job, or to a sweep of them."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from deepal import presets
from deepal.cli import messages
from deepal.cli.complaints import explain_hydra
from deepal.cli.sweep import job_suffix
from deepal.errors import UserError

GROUPS = ("data", "model", "strategy", "labeler")

# Takes the resolved config, and a function from the run's name to its folder.
Job = Callable[[dict[str, Any], Callable[[str], Path]], None]


class JobFailed(Exception):
    """A job of a sweep failed, and has said why. Its argument is the exit status."""


# A sweep keeps Hydra's own files beside its run folders.
OmegaConf.register_new_resolver("sweep_root", lambda out: str(_path(out or "runs")), replace=True)


def launch(job: Job, arguments: Sequence[str], config_name: str = "config") -> int:
    task = _Task(job, arguments)
    main = hydra.main(str(presets.conf_dir()), config_name, version_base="1.3")(task.run)
    try:
        with _command_line(arguments):
            main()
    except JobFailed as failure:
        print(
            "Some jobs failed, as said above. The same command tries them again.", file=sys.stderr
        )
        return failure.args[0]
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain_hydra(error, arguments)) from error
    return 0


@dataclass
class _Task:
    job: Job
    command: Sequence[str]

    def run(self, composed: DictConfig) -> None:
        runtime = HydraConfig.get()
        if runtime.mode is not RunMode.MULTIRUN:
            config = _resolved(composed)
            out = config["out"]
            self.job(config, lambda name: Path("runs", name) if out is None else _path(out))
            return
        try:
            config = _resolved(composed)
            root = _path(config["out"] or "runs")
            suffix = job_suffix(runtime.overrides.task, self.command)
            self.job(config, lambda name: root / (name + suffix))
        except Exception as error:
            expected = isinstance(error, UserError | OSError)
            said = messages.explain(error) if expected else traceback.format_exc()  # type: ignore[arg-type]
            print(f"Job {' '.join(runtime.overrides.task)} failed:\n{said}", file=sys.stderr)
            raise JobFailed(2 if expected else 1) from None


def _resolved(composed: DictConfig) -> dict[str, Any]:
    config = cast(
        dict[str, Any], OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    )
    choices = HydraConfig.get().runtime.choices
    for group in GROUPS:
        if not isinstance(config.get(group), dict):
            raise UserError(
                f"No {group} is chosen. Choose from: {', '.join(presets.names(group))}."
            )
    return config | {"choices": {group: choices[group] for group in GROUPS}}


def _path(value: object) -> Path:
    return Path(str(value)).expanduser()


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and lets errors through only when the environment asks it to."""
    flags_first = sorted(arguments, key=lambda word: word not in ("-m", "--multirun"))
    argv, sys.argv = sys.argv, ["deepal", *flags_first]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = argv
