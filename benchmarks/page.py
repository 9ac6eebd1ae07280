"""From a flat folder of CIFAR-10 JPEGs to a classifier, through the labelling page in Chromium.

A script gives the true class of each image that the page shows. A wait runs from the last key of
a batch until the next batch's first image has loaded.
"""

import argparse
import csv
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.timing import describe_machine

BUDGET = 100
DEEPAL = (sys.executable, "-m", "deepal")
# The id of the image on show, once it has loaded and is not the one that was last answered.
NEXT_IMAGE = """last => {
    const image = document.querySelector("figure img");
    const id = image?.closest("figure").dataset.id;
    return image?.naturalWidth > 0 && id !== last && id;
}"""


def copy_sample(split: Path, count: int, folder: Path) -> dict[str, str]:
    """Copy seeded random images under names that do not tell their class. Returns name → class."""
    files = sorted(split.glob("*/*.jp*g"))
    if len(files) < count:
        sys.exit(f"{split} must hold at least {count} JPEGs, in a folder for each class.")
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for number, row in enumerate(np.random.default_rng(0).choice(len(files), count, False)):
        copy = folder / f"{number:04d}.jpg"
        if not copy.exists():
            shutil.copy2(files[row], copy)
        truth[copy.name] = files[row].parent.name
    return truth


@contextmanager
def labelling(run: Path, *words: str) -> Iterator[str]:
    """Run `deepal label`, and yield its address. It ends as in a crash."""
    command = [*DEEPAL, "label", str(run), "--no-browser", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            found = next(filter(None, (re.search(r"http://\S+", s) for s in server.stdout)), None)
            if found is None:
                raise RuntimeError("deepal label ended without printing its address.")
            yield found[0]
        finally:
            server.kill()


@contextmanager
def browser_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        yield browser.new_context(viewport={"width": 1280, "height": 760}).new_page()
        browser.close()


def answer_all(page: Page, truth: dict[str, str]) -> None:
    last, batch, pressed = None, None, 0.0
    for _ in range(BUDGET):
        last = page.wait_for_function(NEXT_IMAGE, arg=last, polling=10).json_value()
        waited = time.perf_counter() - pressed
        before, batch = batch, page.inner_text("#hint").partition(" ·")[0]
        if before not in (None, batch):
            print(f"Wait before {batch.lower()}: {waited:.2f} s", flush=True)
        name = truth[page.inner_text("figcaption")]
        key = page.inner_text(f'.class[title="{name}"] kbd')
        pressed = time.perf_counter()
        page.keyboard.press(key)
    page.get_by_text("The budget is spent.").wait_for()


def measure(cifar: Path, scratch: Path, quick: bool) -> None:
    images, tests = (200, 200) if quick else (2000, 1000)
    pool, test, run = (scratch / f"{name}-{images}" for name in ("pool", "test", "run"))
    truth = copy_sample(cifar / "train", images, pool)
    test_truth = copy_sample(cifar / "test", tests, test)
    shutil.rmtree(run, ignore_errors=True)

    classes = ",".join(sorted(set(truth.values())))
    settings = ["data=folder", f"data.path='{pool}'", f"data.classes=[{classes}]", f"out='{run}'"]
    settings += [f"loop.budget={BUDGET}", *(["model=linear"] if quick else [])]
    started = time.perf_counter()
    subprocess.run([*DEEPAL, "run", *settings], check=True, stdout=subprocess.DEVNULL)
    print(f"First query from {images} images: {time.perf_counter() - started:.0f} s", flush=True)

    with labelling(run, "--port", "0") as address, browser_page() as page:
        page.set_default_timeout(300_000)
        page.goto(address)
        answer_all(page, truth)

    predictions = scratch / "predictions.csv"
    command = [*DEEPAL, "predict", str(run), str(test), "--out", str(predictions)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with predictions.open(encoding="utf-8", newline="") as file:
        right = sum(test_truth[row["key"]] == row["label"] for row in csv.DictReader(file))
    print(f"Accuracy on {tests} test images, from {BUDGET} answers: {right / tests:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", type=Path, required=True, help="train/<class>/, test/<class>/")
    parser.add_argument("--quick", action="store_true", help="200 images, and model=linear")
    parser.add_argument("--scratch", type=Path, help="keep the copies here, to reuse features")
    arguments = parser.parse_args()
    print(describe_machine("cpu"), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments.cifar, (arguments.scratch or Path(temporary)).absolute(), arguments.quick)


if __name__ == "__main__":
    main()
