"""What other installs and platforms meet. scripts/install-check makes the real installs."""

import os
import shlex
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from hydra.errors import MissingConfigException
from packaging.requirements import Requirement

from deepal import UserError
from deepal.cli.overrides import explain_hydra
from deepal.config.fields import Component
from deepal.reporting.loggers import Tracker
from deepal.runtime import extras

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
PIP = [sys.executable, "-m", "pip", "install"]


def command_in(message):
    return shlex.split(str(message).splitlines()[-1])


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"all", "dev"}))
def test_a_missing_extra_names_its_packages_and_this_python(extra):
    with pytest.raises(UserError, match="Flying needs the package no_wings") as raised:
        extras.require("no_wings", extra, "Flying")
    command = command_in(raised.value)
    assert command[:4] == PIP
    assert set(map(Requirement, command[4:])) == set(map(Requirement, EXTRAS[extra]))


def test_an_environment_without_pip_is_sent_to_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(sys, "executable", "/my venv/python")
    command = command_in(extras.missing("Flying", "wings", ["wings>=2"]))
    assert command == ["uv", "pip", "install", "--python", "/my venv/python", "wings>=2"]


def test_a_wheel_reads_its_extras_from_its_metadata(monkeypatch, tmp_path):
    declared = ["numpy>=2", "a>=1; extra == 'all'", "a>=1; extra == 'page'", 'b; extra == "page"']
    monkeypatch.setattr(extras, "CHECKOUT", tmp_path / "pyproject.toml")
    monkeypatch.setattr(metadata, "requires", lambda name: declared)
    assert extras.packages_of("page") == ["a>=1", "b"]


def test_a_missing_launcher_names_the_cluster_packages():
    error = MissingConfigException("", "hydra/launcher/submitit_slurm")
    packages = command_in(explain_hydra(error, "run", []))[4:]
    assert set(map(Requirement, packages)) == set(map(Requirement, EXTRAS["cluster"]))


def test_a_missing_logger_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setattr("lightning.pytorch.loggers.wandb._WANDB_AVAILABLE", False)
    with pytest.raises(UserError) as raised:
        Tracker(Component(_target_="lightning.pytorch.loggers.WandbLogger"), tmp_path)
    assert command_in(raised.value) == [*PIP, "wandb"]


@pytest.mark.slow
def test_a_name_beyond_the_output_encoding_is_escaped(tmp_path):
    settings = ['out="猫"', "train.steps=1", "loop.initial=5", "loop.budget=5"]
    done = subprocess.run(
        [sys.executable, "-m", "deepal", "run", "strategy=random", *settings],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert rb"Starting \u732b" in done.stdout
