"""The README's commands for a folder of photos, word for word, on a machine that has run nothing.

The home folder and every cache are empty, so SigLIP 2 is downloaded and the kernels are compiled.
A script gives the true answers through the page's routes. Each wait is printed, and the exit
status is 1 if a command fails, or if the labels or the exported model are wrong.
"""

import argparse
import csv
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
from PIL import Image, ImageDraw

README = Path(__file__).parents[1] / "README.md"
CLASSES = "cat", "dog", "bird"
CACHES = "XDG_", "DEEPAL_", "NUMBA_", "TORCH_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"
MOST_ERROR = 0.05


def commands() -> list[str]:
    block = README.read_text("utf-8").partition("## From a folder of photos")[2].split("```")[1]
    return [line for line in block.splitlines() if line.startswith("deepal ")]


def copy_sample(split: Path, count: int, folder: Path) -> dict[str, str]:
    """Copy seeded random images under names that do not tell their class. Returns name → class."""
    files = sorted(split.glob("*/*.jp*g"))
    if not (count := min(count, len(files))):
        sys.exit(f"{split} must hold JPEGs, in a folder for each class.")
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for number, row in enumerate(np.random.default_rng(0).choice(len(files), count, False)):
        copy = folder / f"{number:04d}.jpg"
        shutil.copy2(files[row], copy)
        truth[copy.name] = files[row].parent.name
    return truth


def draw_photos(folder: Path, count: int) -> dict[str, str]:
    """SigLIP 2 can read, so each picture shows its class's name. Returns file name → class."""
    folder.mkdir()
    rng, truth = np.random.default_rng(0), {}
    for number in range(count):
        ground = Image.fromarray(rng.integers(140, 256, (4, 4, 3), np.uint8)).resize((320, 240))
        truth[name := f"{number:04d}.jpg"] = word = CLASSES[number % len(CLASSES)]
        place, size = rng.integers(10, 110, 2).tolist(), int(rng.integers(60, 100))
        ImageDraw.Draw(ground).text(place, word, "black", font_size=size)
        ground.save(folder / name)
    return truth


@contextmanager
def timed(title: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{time.perf_counter() - started:6.1f} s  {title}", flush=True)


def label(command: str, truth: dict[str, str]) -> None:
    """Answer until the page says that it is done, then press Ctrl-C."""
    words = shlex.split(command, comments=True)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            with timed("deepal label, until its page opens"):
                found = (re.search(r"(http://\S+)/\?token=(\S+)", line) for line in server.stdout)
                if not (address := next(filter(None, found), None)):
                    sys.exit(f"`{command}` ended without a page.")
                options = {"params": {"token": address[2]}, "timeout": 900, "trust_env": False}
                page = httpx.Client(base_url=address[1], **options)
                state = settled(page)
            waits, answers = [], 0
            while items := state["items"]:
                changes = [
                    {"id": x["id"], "to": {"label": truth[x["key"]]}, "was": {}} for x in items
                ]
                started, answers = time.perf_counter(), answers + len(changes)
                page.post("/api/answers", json={"changes": changes}).raise_for_status()
                state = settled(page)
                waits.append(time.perf_counter() - started)
            if waits:
                print(f"{np.median(waits):6.1f} s  after a batch, and {max(waits):.1f} s at most")
            print(f"          {answers} answers. {state['stopped']}", flush=True)
        finally:
            server.send_signal(signal.SIGINT)


def settled(page: httpx.Client) -> dict:
    while (state := page.get("/api/state").raise_for_status().json())["working"]:
        time.sleep(0.05)
    if state.get("error"):
        sys.exit(f"The page says: {state['error']}")
    return state


def check(truth: dict[str, str]) -> None:
    with Path("labelled/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        given = {row["key"]: row["label"] for row in csv.DictReader(file)}
    error = np.mean([given.get(key) != name for key, name in truth.items()])
    files = [f"photos/{key}" for key in list(truth)[:20]]
    with timed("python model/predict.py, on 20 photos"):
        said = subprocess.check_output(["python", "model/predict.py", *files], text=True)
    guesses = [line.split("\t")[:2] for line in said.splitlines()]
    right = sum(truth[Path(file).name] == guess for file, guess in guesses)
    print(f"{error:.1%} of {len(truth):,} labels are wrong. The ONNX model gets {right} of 20.")
    if error > MOST_ERROR or right < 15:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "JPEGs in a folder for each class, whose names replace the README's; default: drawn"
    parser.add_argument("photos", nargs="?", type=lambda x: Path(x).resolve(), help=about)
    parser.add_argument("--images", type=int, default=240, help="at most")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in [name for name in os.environ if name.startswith(CACHES)]:
            del os.environ[name]
        Path("home").mkdir()
        os.environ |= {"HOME": f"{scratch}/home", "NUMBA_CACHE_DIR": f"{scratch}/home/numba"}
        os.environ |= {"BROWSER": "true", "TQDM_MININTERVAL": "10"}
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if options.photos:
            truth = copy_sample(options.photos, options.images, Path("photos"))
        else:
            truth = draw_photos(Path("photos"), options.images)
        classes = ",".join(sorted({*truth.values()}) if options.photos else CLASSES)
        for command in (x.replace(",".join(CLASSES), classes) for x in commands()):
            if command.startswith("deepal label"):
                label(command, truth)
                continue
            with timed(" ".join(command.split()[:2])):
                subprocess.run(command, shell=True, check=True)
        check(truth)


if __name__ == "__main__":
    main()
