"""The steps. Each returns a few words on what it saw, or raises Failed."""

import os
import re
import shutil
import socket
import stat
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

from installs.bench import PINS, ROOT, Bench, Shell, expect
from installs.user import (
    PHOTOS,
    finish_and_ship,
    imports_from,
    label_photos,
    learn_digits,
    main_job,
    new_user,
    optional_features,
    stream_synthesize_and_report,
)

PYPROJECT = ROOT / "pyproject.toml"
PROJECT = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
# Hydra's parser and odfpy come only as source. They are plain Python, and need no compiler.
WHEELS_ONLY = ("--only-binary=:all:", "--no-binary=antlr4-python3-runtime,odfpy")
PLATFORMS = ("aarch64-apple-darwin", "x86_64-pc-windows-msvc")
OLDEST_MACOS = "14.0"
PYTHONS = ("3.11", "3.12", "3.13")


def wheel(bench: Bench) -> str:
    """build the sdist and the wheel, install with no extras, and do the main job"""
    with zipfile.ZipFile(bench.wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    listed = Shell(ROOT)("git", "ls-files", "-co", "--exclude-standard", "deepal", "conf").split()
    wanted = {re.sub("^conf/", "deepal/conf/", name) for name in listed if (ROOT / name).exists()}
    expect(held >= wanted, f"The wheel lacks {sorted(wanted - held)}.")
    expect(held <= wanted, f"The wheel should not hold {sorted(held - wanted)}.")
    user = new_user(bench, "wheel")
    imports_from(user, bench.installed)
    main_job(user, bench.installed)
    venv = bench.layer("wheel")  # The extra must not stay in the shared environment.
    bench.pip_install(venv, "--ignore-installed", "--no-deps", bench.wheel)
    finish_and_ship(user, venv)
    return f"{bench.wheel.name}, {len(held)} files"


def git(bench: Bench) -> str:
    """install HEAD from a git URL, and go from photos to a labelled pool and an ONNX model"""
    commit = Shell(ROOT)("git", "rev-parse", "HEAD").strip()
    venv, user = bench.layer("git"), new_user(bench, "git")
    # Or pip would take the borrowed deepal, whose version is the same.
    bench.pip_install(venv, "--ignore-installed", "--no-deps", f"git+{ROOT.as_uri()}@{commit}")
    imports_from(user, venv)
    label_photos(user, venv)
    finish_and_ship(user, venv)
    return commit[:7]


def read_only(bench: Bench) -> str:
    """do the main job where neither the install nor the home folder can be written"""
    venv = bench.installed
    user = replace(new_user(bench, "read-only"), prefix=bound_by_permissions())
    home = Path(user.settings["HOME"])
    for compiled in list(venv.packages.glob("deepal/**/*.nb[ic]")):
        compiled.unlink()
    with unwritable(venv.root), unwritable(home):
        for folder in (home, venv.packages / "deepal" / "kernels" / "cpu" / "__pycache__"):
            user("touch", folder / "probe", status=1)
        # A cache can take hours to fill, so deepal asks where to keep it.
        said = user(venv.deepal, "run", *PHOTOS, "model=cnn", "out=refused", status=2)
        expect("DEEPAL_CACHE" in said, f"The refusal does not name its cure:\n{said}")
        learn_digits(user, venv)
        cured = replace(user, settings=user.settings | {"DEEPAL_CACHE": str(user.folder / "cache")})
        label_photos(cured, venv)
        stream_synthesize_and_report(user, venv)
    return "a folder of images needs DEEPAL_CACHE, and says so"


def extras(bench: Bench) -> str:
    """ask for each feature whose package is missing, then run the command that it names"""
    venv, user = bench.layer("extras"), new_user(bench, "extras")
    user.settings["LABEL_STUDIO_API_KEY"] = "unused"
    shutil.copytree(user.folder / "photos", user.folder / "phone")
    (user.folder / "phone" / "one.heic").write_bytes(b"never read")
    deepal = (venv.python, "-m", "deepal")
    user(*deepal, "run", *PHOTOS, "model=cnn", "out=waiting")
    cures: dict[str, set[str]] = {}
    with socket.socket() as nobody:  # A port that is ours, and on which nothing listens.
        nobody.bind(("127.0.0.1", 0))
        features = optional_features(f"http://127.0.0.1:{nobody.getsockname()[1]}")
        for words, module in features:
            said = user(*deepal, *words, status=2)
            cure = said.strip().rpartition("\n")[2].strip()
            expect("pip install" in cure, f"deepal {' '.join(words)} names no cure:\n{said}")
            expect(not re.search(r'install.* "?deepal', cure), f"{cure} asks PyPI for deepal.")
            cures.setdefault(cure, set()).add(module)
    for cure, modules in cures.items():
        bench.shell("sh", "-c", cure)
        user(venv.python, "-c", f"import {', '.join(modules)}")
    return f"{len(features)} refusals, cured by {len(cures)} commands"


def platforms(bench: Bench) -> str:
    """resolve every extra as wheels for macOS and Windows, on each Python"""
    shell = Shell(bench.work, bench.shell.settings | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS})
    resolve = (bench.uv, "pip", "compile", PYPROJECT, "--extra=all", *WHEELS_ONLY)
    for platform, python in product(PLATFORMS, PYTHONS):
        target = (f"--python-platform={platform}", f"--python-version={python}")
        shell(*resolve, *target)
        shell(*resolve, *target, *PINS)  # What scripts/run installs.
    return f"{' and '.join(PLATFORMS)}, Python {', '.join(PYTHONS)}"


def lowest(bench: Bench) -> str:
    """install the lowest versions that pyproject.toml declares, and run the tests"""
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    floors = [re.match(r"([\w-]+)>=([\d.]+)", line) for group in groups for line in group]
    pins = [f"{floor[1]}=={floor[2]}" for floor in floors if floor]
    venv = bench.venv("lowest", bench.lowest_python)
    install = (bench.uv, "pip", "install", "--compile-bytecode", "--python", venv.python)
    bench.shell(*install, *WHEELS_ONLY, *pins, "--requirement", PYPROJECT, "--extra=dev")
    bench.shell(*install, "--no-deps", "--editable", ROOT)
    bench.shell(*install, "--no-deps", "--requirement", ROOT / "scripts" / "peers.txt")
    Shell(ROOT)(venv.python, "-m", "pytest", *bench.pytest_arguments, quiet=False)
    return f"{bench.shell(venv.python, '--version').strip()}, {' '.join(pins)}"


STEPS: dict[str, Callable[[Bench], str]] = {
    step.__name__.replace("_", "-"): step
    for step in (wheel, git, read_only, extras, platforms, lowest)
}


def bound_by_permissions() -> tuple[str, ...]:
    """Root gives up its privileges, but stays root: another user may not reach root's Python."""
    return ("setpriv", "--inh-caps=-all", "--bounding-set=-all") if os.geteuid() == 0 else ()


@contextmanager
def unwritable(folder: Path) -> Iterator[None]:
    paths = [path for path in (folder, *folder.rglob("*")) if not path.is_symlink()]
    modes = {path: path.stat().st_mode for path in paths}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
