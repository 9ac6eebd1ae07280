"""The small job that is put through every fault, and what must hold of its run folder."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor

from benchmarks.stress.process import Command
from deepal.data.source import digest
from deepal.store import RunFolder

CLASSES = ("blue", "green", "red")
BUDGET = 24
SIZES = ("loop.initial=6", "loop.batch=6", f"loop.budget={BUDGET}", "train.steps=8")


def make_photos(root: Path, count: int) -> Path:
    """Noisy 16×16 images with a tint, in train/<class>/ and test/<class>/."""
    rng = np.random.default_rng(0)
    for split, total in (("train", count), ("test", 15)):
        for number in range(total):
            folder = root / split / CLASSES[number % 3]
            folder.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(200, size=(16, 16, 3)) + 40 * np.eye(3)[2 - number % 3]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:04d}.png")
    return root


def by_tint(items: Tensor) -> list[str]:
    """A labelling function that notes each item, with the line of the log that it is due in."""
    out = Path(os.environ["STRESS_RUN"])
    logged, bills = saved_lines(out).count(b"\n"), out.with_suffix(".bills")
    earlier = (
        dict(line.split() for line in bills.read_text().splitlines()) if bills.exists() else {}
    )
    names = [digest(item.numpy().tobytes()) for item in items]
    assert all(int(earlier.get(name, logged)) >= logged for name in names), "Bought twice."
    with bills.open("a") as file:
        file.write("".join(f"{name} {line}\n" for line, name in enumerate(names, start=logged)))
    return [CLASSES[2 - channel] for channel in items.float().mean((2, 3)).argmax(1).tolist()]


class Bench:
    """A scratch folder with the photos, and a trained run to serve as a teacher or a trunk."""

    def __init__(self, root: Path) -> None:
        self.root, self.photos, self.count = root, make_photos(root / "photos", 150), 0
        self.teacher = self.new_folder()
        Command(self.words("run", self.teacher, "strategy=random")).expect(0)

    def new_folder(self) -> Path:
        self.count += 1
        return self.root / f"run-{self.count:04d}"

    def words(self, command: str, out: Path, *more: str) -> list[str]:
        """Later settings replace earlier ones."""
        usual = ["data=folder", f"data.path={self.photos}", "model=cnn", "model.width=4", *SIZES]
        usual += [f"out={out}", f"cache={self.root / 'cache'}"]
        usual += ["stream.shuffle=true", "stream.rate=0.3"] if command == "stream" else []
        return [command, *{word.partition("=")[0]: word for word in [*usual, *more]}.values()]

    @property
    def frozen(self) -> tuple[str, ...]:
        return "model.frozen=true", f"model.pretrained={self.teacher / 'model.safetensors'}"


def saved_lines(out: Path) -> bytes:
    """The whole lines of the log. They may only ever be added to."""
    raw = (out / "labels.jsonl").read_bytes() if (out / "labels.jsonl").exists() else b""
    return raw[: raw.rfind(b"\n") + 1]


def outcome(out: Path) -> dict[str, Any]:
    """All that a finished run shares with its twin. Checks that nothing was bought twice."""
    run = RunFolder(out)
    lines = [json.loads(line) for line in saved_lines(out).splitlines()]
    queries = [list(run.asked(round)) for round in range(run.round)]
    for ids in ([line["id"] for line in lines], [id for query in queries for id in query]):
        assert Counter(ids).most_common(1)[0][1] == 1, f"{out}: an item was bought twice."
    assert len(lines) == BUDGET, f"{out} holds {len(lines)} labels."
    assert not [*out.rglob(".*partial*")], f"{out} holds scratch files."
    return {
        "labels": sorted((line["id"], line["key"], line["label"], line["round"]) for line in lines),
        "queries": queries,
        "metrics": [{k: v for k, v in row.items() if not k.endswith("_s")} for row in run.history],
        "weights": {k: v.tobytes() for k, v in load_file(out / "model.safetensors").items()},
    }


def require_twins(out: Path, twin: Path) -> None:
    found, expected = outcome(out), outcome(twin)
    differing = [part for part in expected if found[part] != expected[part]]
    assert not differing, f"{out} differs from {twin} in its {', '.join(differing)}."


def cached_rows(cache: Path) -> int:
    """A part's name starts with its count of rows."""
    return sum(int(part.name.split("-")[0]) for part in cache.glob("features-*/*/[0-9]*"))
