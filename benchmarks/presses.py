"""How many keys and clicks the grid takes for 100 images whose guesses are 85% right.

A model learns from random labels until it is about 85% right. The batch is 85 of its right guesses
and 15 of its wrong ones, at random. A script at 1280×800 looks at the tiles in view, and points at
each wrong one. It presses the class's key, or clicks the class on the tile, or else types its name
until the list shows it, and clicks there. Enter then confirms the tiles in view. Each key and each
click is an action, and so is opening the grid. Pointing is counted apart.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from playwright.sync_api import Locator, Page

import deepal
from benchmarks.page import browser_page, labelling
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.source import spread
from deepal.records import Query
from deepal.runtime.keys import Keys
from deepal.store import RunFolder
from deepal.wiring.reopen import reopened

RIGHT, WRONG = 85, 15
STEP = 40  # labels between two looks at the model's accuracy
LOOK_MS = 700
LOADED = "() => [...document.querySelectorAll('.tile img')].every(x => x.complete)"
ROWS_READ = 5  # of the class list, while typing


def label_grid(page: Page, truth: dict[str, str], images: int) -> Counter[str]:
    """Label that many images in the grid. Returns the count of each kind of action."""
    actions: Counter[str] = Counter(keys=1)
    page.wait_for_selector("figure[data-seen]")
    page.click("#view-grid")
    while images:
        page.wait_for_selector(".tile[data-seen]")
        page.wait_for_function(LOADED)
        page.wait_for_timeout(LOOK_MS)
        seen = page.locator(".tile[data-seen]").evaluate_all(
            "tiles => tiles.map(x => [x.dataset.id, x.title, x.querySelector('b').textContent])"
        )
        for id, key, guess in seen:
            if guess != truth[key]:
                actions += _correct(page, page.locator(f'.tile[data-id="{id}"]'), truth[key])
                page.wait_for_timeout(LOOK_MS)
        images -= page.locator(".tile[data-seen]").count()
        page.keyboard.press("Enter")
        actions.update(["keys", "screens"])
    page.get_by_text("The budget is spent.").wait_for()
    return actions


def _correct(page: Page, tile: Locator, name: str) -> Counter[str]:
    tile.locator("img").hover()
    row = page.locator(f'#classes [title="{name}"]')
    if (key := row.locator("kbd")).count():
        page.keyboard.press(key.inner_text())
        return Counter(pointings=1, keys=1)
    if (offered := tile.locator(".other").get_by_text(name, exact=True)).count():
        offered.click()
        return Counter(pointings=1, clicks=1)
    for typed, letter in enumerate(name.lower(), start=1):
        page.keyboard.type(letter)
        if name in page.locator("#classes .class span").all_text_contents()[:ROWS_READ]:
            row.click()
            return Counter(pointings=2, keys=typed, clicks=1, searches=1)
    raise RuntimeError(f"The search did not find {name}.")


def write_embedded(photos: Path, features: Path, array: str, folder: Path) -> dict[str, str]:
    """Lay ready features out as `deepal embed` does. Returns each key's class."""
    ready = np.load(features)
    keys, classes = ready["keys_train"].tolist(), ready["classes"].tolist()
    images = ImageSource(Reader.of_files(root := str(photos.resolve()), Keys.of(keys)), (8, 8))
    where = {"root": root, "sample": [*images.contents(spread(len(keys), 8))]}
    note = {"deepal": deepal.__version__, "complete": True, "classes": classes}
    folder.mkdir()
    np.save(folder / "x_train.npy", ready[array])
    np.save(folder / "y_train.npy", ready["y_train"])
    (folder / "keys_train.json").write_text(json.dumps(keys))
    (folder / "encoder.json").write_text(json.dumps(note | {"images": {"x_train": where}}))
    return {key: classes[y] for key, y in zip(keys, ready["y_train"], strict=True)}


def ask_batch(data: Path, run: Path, truth: dict[str, str], seed: int) -> int:
    """Train a run, and open the batch in it. Returns how many labels it has."""
    for labels in range(STEP, len(truth) // 2, STEP):
        options = {"strategy": "random", "initial": STEP, "batch": STEP, "budget": labels}
        deepal.run("linear", data, **options, seed=seed, out=run, verbose=False)
        with reopened(run) as loop:
            loop.trainer.catch_up()
            store = loop.store
            ids = np.random.default_rng(seed).permutation(
                np.delete(range(len(truth)), [*store.closed])
            )
            guesses = loop.trainer.opinions(ids)
            is_right = np.array([guesses[id].label == truth[store.source.key(id)] for id in ids])
            if is_right.mean() >= RIGHT / (RIGHT + WRONG):
                batch = np.sort([*ids[is_right][:RIGHT], *ids[~is_right][:WRONG]])
                store.save_query(Query(batch, np.zeros(len(batch)), round=store.round), 0.0)
                return labels
    raise RuntimeError("The model does not reach 85% on these features.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="the folder that the keys start from")
    parser.add_argument("features", type=Path, help="an .npz with keys_train, y_train and classes")
    parser.add_argument("--array", default="siglip2_train", help="its features")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPAL_CACHE"], data = f"{scratch}/cache", Path(scratch, "data")
        truth = write_embedded(options.photos, options.features, options.array, data)
        for seed in range(options.seeds):
            labels = ask_batch(data, run := Path(scratch, f"run{seed}"), truth, seed)
            budget = f"loop.budget={labels + RIGHT + WRONG}"
            with browser_page() as page, labelling(run, budget, "--port", "0") as address:
                page.set_viewport_size({"width": 1280, "height": 800})
                page.goto(address)
                done = label_grid(page, truth, RIGHT + WRONG)
            lines = RunFolder(run).log.latest.values()
            wrong = sum(line["label"] != truth[line["key"]] for line in lines)
            print(
                f"Seed {seed}, from {labels} labels: {done['keys'] + done['clicks']} actions, "
                f"{wrong} wrong labels. {dict(done)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
