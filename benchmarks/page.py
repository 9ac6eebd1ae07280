"""From a flat folder of JPEGs to a classifier, through the labelling page in Chromium.

A script gives the true class of each image that the page shows. A wait runs from the last answer of
a batch until the next batch's first image has loaded.
"""

import argparse
import csv
import os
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

from benchmarks.first_run import copy_sample
from benchmarks.timing import describe_machine

DEEPAL = (sys.executable, "-m", "deepal")
# The id of the image on show, once it is in view and is not the one that was last answered.
NEXT_IMAGE = """last => {
    const id = document.querySelector("figure[data-seen]")?.dataset.id;
    return id !== last && id;
}"""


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


def answer_all(page: Page, truth: dict[str, str], answers: int, pause: float) -> list[float]:
    """Returns the wait before each batch but the first."""
    last, batch, pressed, waits = None, None, 0.0, []
    for _ in range(answers):
        last = page.wait_for_function(NEXT_IMAGE, arg=last, polling=10).json_value()
        waited = time.perf_counter() - pressed
        before, batch = batch, page.inner_text("#hint").partition(" ·")[0]
        if before not in (None, batch):
            waits.append(waited)
            embedded = page.text_content("#embedded")
            print(f"Wait before {batch.lower()}: {waited:.1f} s. {embedded}", flush=True)
        time.sleep(pause)
        button = page.locator(f'#classes [title="{truth[page.inner_text("figcaption")]}"]')
        button.dispatch_event("click")
        pressed = time.perf_counter()
    page.get_by_text("The budget is spent.").wait_for()
    return waits


def measure(photos: Path, scratch: Path, options: argparse.Namespace) -> None:
    pool, test, run = (scratch / name for name in ("pool", "test", "run"))
    truth = copy_sample(photos / "train", options.images, pool)
    test_truth = copy_sample(photos / "test", options.images, test)
    classes = ",".join(f'"{name}"' for name in sorted(set(truth.values())))
    settings = ["data=folder", f"data.path={pool}", f"data.classes=[{classes}]", *options.settings]
    settings += [f"loop.budget={options.answers}", "--port", "0"]

    with browser_page() as page:
        started = time.perf_counter()
        with labelling(run, *settings) as address:
            page.set_default_timeout(300_000)
            page.goto(address)
            page.wait_for_function(NEXT_IMAGE, arg=None, polling=10)
            print(f"First image of {len(truth)}: {time.perf_counter() - started:.0f} s", flush=True)
            waits = answer_all(page, truth, options.answers, options.pause)
    print(f"Waits: median {np.median(waits):.1f} s, longest {max(waits):.1f} s")

    predictions, started = scratch / "predictions.csv", time.perf_counter()
    command = [*DEEPAL, "predict", str(run), str(test), "--out", str(predictions)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"Predicting {len(test_truth)} test images: {time.perf_counter() - started:.0f} s")
    with predictions.open(encoding="utf-8", newline="") as file:
        right = [test_truth[row["key"]] == row["label"] for row in csv.DictReader(file)]
    print(f"Accuracy from {options.answers} answers: {np.mean(right):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="JPEGs in train/<class>/ and test/<class>/")
    parser.add_argument("settings", nargs="*", help="such as model=siglip2")
    parser.add_argument("--images", type=int, default=3000, help="at most, from each split")
    parser.add_argument("--answers", type=int, default=400)
    parser.add_argument("--pause", type=float, default=1.0, help="seconds that an answer takes")
    parser.add_argument("--quick", action="store_true", help="60 answers, and model=linear")
    options = parser.parse_args()
    if options.quick:
        vars(options).update(images=200, answers=60, pause=0.35, settings=["model=linear"])
    print(describe_machine("cpu"), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPAL_CACHE"] = f"{scratch}/cache"
        measure(options.photos, Path(scratch), options)


if __name__ == "__main__":
    main()
