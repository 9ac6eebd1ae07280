"""Hydra: from overrides to one job, or to a sweep of them."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from deepal.cli import messages
from deepal.cli.hiding import hidden
from deepal.cli.job import JobFailed, lead_or_serve, run_alone, run_in_sweep, run_task, sweep_root
from deepal.cli.overrides import NAME_KEYS, as_typed, explain_hydra, job_suffix, masked, swept_keys
from deepal.config import presets
from deepal.config.run_config import Choices, RunConfig, with_arguments_apart
from deepal.errors import UserError
from deepal.runtime.launched import as_task
from deepal.store.folder import trust_config

# A sweep keeps Hydra's own files beside its run folders.
OmegaConf.register_new_resolver("sweep_root", lambda out: str(sweep_root(out)), replace=True)


def launch(
    command: str,
    arguments: Sequence[str],
    work: Callable[[RunConfig], None] = run_alone,
    tasks: int = 0,
    trust: bool = False,
) -> int:
    """Compose the config with Hydra, and run one job or a sweep. Return the exit status.

    work: what to do with the config, outside a sweep. tasks: how many jobs share that work.
    trust: whether the plug-ins of a teacher's run may be called.
    """
    arguments = [*map(hidden, arguments)]
    task = _HydraTask(command, arguments, _config_dirs(arguments), work, tasks, trust)
    entry = hydra.main(str(presets.conf_dir()), presets.config_name(command), version_base="1.3")
    try:
        with _command_line(arguments):
            task.extend_import_path()
            lead_or_serve(entry(task.run))
    except JobFailed as failure:
        print(
            "Some jobs failed: job.log in their folders says why. "
            "The same command tries them again.",
            file=sys.stderr,
        )
        return failure.args[0]
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain_hydra(error, command, arguments)) from error
    except ValueError as error:  # Hydra has no class of its own for flags that clash.
        if not re.match("Only one of --|The --resolve flag", str(error)):
            raise
        raise UserError(f"{error}.\nTo see the settings, give --cfg without -m.") from error
    if task.user_error:
        raise task.user_error
    return 0


@dataclass
class _HydraTask:
    """What Hydra calls for each job. A launcher may pickle it, and call it in another process."""

    command: str
    words: Sequence[str]
    plugin_folders: list[str]
    work: Callable[[RunConfig], None]
    tasks: int
    trust: bool
    user_error: Exception | None = None

    def run(self, composed: DictConfig) -> None:
        self.extend_import_path()
        messages.show_notices()
        runtime = HydraConfig.get()
        if runtime.mode is not RunMode.MULTIRUN:
            try:
                self.work(self._config(composed))
            except (UserError, OSError) as error:
                self.user_error = error  # Hydra would prefix it with the whole command line.
            return
        parallel = "joblib" in runtime.launcher._target_
        if self.tasks:
            self._run_share(composed, parallel)
            return
        overrides = runtime.overrides.task
        swept = [f"{key}={values}" for key, values in (runtime.sweeper.get("params") or {}).items()]
        suffix = job_suffix([*map(masked, overrides)], [*swept, *self.words])
        title = " ".join(map(masked, overrides))
        choices = Choices.checked(_choices(self.command))
        # Enough is known to name the job's folder, even if its settings are wrong.
        seed, name, out = (
            OmegaConf.select(composed, key, throw_on_resolution_failure=False)
            for key in ("seed", "data.name", "out")
        )

        def make_config() -> RunConfig:
            try:
                return self._config(composed)
            except OmegaConfBaseException as error:
                raise UserError(explain_hydra(error, self.command, [])) from error

        folder = sweep_root(out) / (choices.run_name(seed, name) + suffix)
        lead_or_serve(lambda: run_in_sweep(make_config, folder, title, suffix, parallel))

    def _run_share(self, composed: DictConfig, parallel: bool) -> None:
        if len(swept_keys(self.words)) > 1:
            raise UserError("With --tasks, each setting takes one value. Give only one.")
        with open_dict(composed):
            place = composed.pop("task")
        config = self._config(composed)
        with as_task(place, self.tasks):
            lead_or_serve(lambda: run_task(self.work, config, parallel))

    def _config(self, composed: DictConfig) -> RunConfig:
        return trust_config(_resolved(composed, self.command, self.words), self.trust)

    def extend_import_path(self) -> None:
        sys.path.extend(folder for folder in self.plugin_folders if folder not in sys.path)


def _config_dirs(arguments: Sequence[str]) -> list[str]:
    """Return where plug-ins may lie, if --config-dir is given: there, and the current folder."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("-c", "--cfg")  # Or it would be taken for the start of -cd.
    if (given := parser.parse_known_args(arguments)[0].config_dir) is None:
        return []
    if not (given := Path(given)).is_dir():
        raise UserError(f"{given} is not a folder. Give --config-dir the folder of your configs.")
    return [str(Path.cwd()), str(given.absolute())]


def _resolved(composed: DictConfig, command: str, words: Sequence[str]) -> RunConfig:
    settings = cast(dict, OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    if "strategy" in settings and (group := presets.POLICIES[command]) != "strategy":
        raise UserError(
            f"deepal {command} takes a {group} in place of a strategy. "
            f"Set {group} to one of: {', '.join(presets.names(group))}."
        )
    for group, _, name in (key.partition(".") for key in NAME_KEYS):
        if name in (section := settings.get(group) or {}):
            section[name] = as_typed(f"{group}.{name}", section[name], words)
    settings["out"] = as_typed("out", settings.get("out"), words)
    if isinstance(data := settings.get("data"), dict):
        is_argument = partial(presets.takes, "data", data.get("_target_"))
        settings["data"] = with_arguments_apart(data, is_argument)
    return RunConfig.parse(settings | {"choices": _choices(command)})


def _choices(command: str) -> dict[str, str]:
    chosen = HydraConfig.get().runtime.choices
    groups = presets.groups_of(command)
    for group in groups:
        if not chosen.get(group):
            names = ", ".join(presets.names(group))
            raise UserError(f"No {group} is chosen. Choose from: {names}.")
    return {group: chosen[group] for group in groups}


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Put the arguments in sys.argv, where Hydra reads them, and have it raise its errors."""
    # Hydra takes overrides only as one unbroken run, so they go first and the flags after them.
    overrides: list[str] = []
    flags: list[str] = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_flag = word.startswith("-") or before in ("--config-dir", "-cd")
        (flags if is_flag or not set("=~") & set(word) else overrides).append(word)
    # No .hydra folder: its copy of the config would hold any secret of the user's config files.
    overrides.append("hydra.output_subdir=null")
    argv, sys.argv = sys.argv, ["deepal", *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = argv
