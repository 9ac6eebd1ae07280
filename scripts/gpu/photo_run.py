"""`deepal run` and `deepal predict` on photos, with DINOv2 and otherwise at the defaults.

The predictions must be about as accurate as the run says, and as a logistic regression on the
same labels and on the float32 features of plain transformers.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression

from benchmarks.timing import describe_machine, seconds, write_json

BUDGET = 60
DRIFT = 0.03  # The run tests on features in mixed precision, and predict need not.
SHORTFALL = 0.1  # There are only about a hundred test photos.


def deepal(*words: object) -> float:
    command = [sys.executable, "-m", "deepal", *map(str, words)]
    return seconds(lambda: subprocess.run(command, check=True))


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@torch.no_grad()
def plain_accuracy(name: str, train: list[Path], test: list[Path], device: str) -> float:
    transformers.logging.disable_progress_bar()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).to(device)

    def features(files: list[Path]) -> np.ndarray:
        images = [Image.open(file).convert("RGB") for file in files]
        pixels = processor(images, return_tensors="pt").to(device)
        return model(**pixels).pooler_output.cpu().numpy()

    known, unknown = (
        (features(files), [file.parent.name for file in files]) for files in (train, test)
    )
    return float(LogisticRegression(max_iter=1000).fit(*known).score(*unknown))


def measure(photos: Path, model: str, device: str, scratch: Path) -> dict[str, float]:
    run, table, test = scratch / "run", scratch / "found.csv", sorted(photos.glob("test/*/*"))
    settings = {"data": "folder", "data.path": photos, "model": "dinov2", "model.name": model}
    settings |= {"device": device, "loop.budget": BUDGET, "out": run}
    found = {
        "run_s": deepal("run", *(f"{key}={value}" for key, value in settings.items())),
        "predict_s": deepal("predict", run, photos / "test", "--out", table, "--device", device),
    }
    right = sum(Path(row["key"]).parent.name == row["label"] for row in rows_of(table))
    lines = (run / "labels.jsonl").read_text(encoding="utf-8").splitlines()
    bought = [photos.joinpath("train", *Path(json.loads(line)["key"]).parts[-2:]) for line in lines]
    return found | {
        "predict": right / len(test),
        "run": float(rows_of(run / "metrics.csv")[-1]["accuracy"]),
        "plain": plain_accuracy(model, bought, test, device),
        "chance": max(Counter(file.parent for file in test).values()) / len(test),
    }


def fault(found: dict[str, float]) -> str | None:
    if abs(found["predict"] - found["run"]) > DRIFT:
        return "predict and the run's own test disagree, so one prepares the photos wrongly."
    if found["predict"] < found["plain"] - SHORTFALL:
        return "The model is worse than a probe on plain features. Try train.precision=32."
    if found["predict"] < found["chance"] + SHORTFALL:
        return "The model is no better than a guess. Use photos whose classes look different."
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("model", help="DINOv2's name on the hub, or its folder")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(options.photos, options.model, options.device, Path(scratch))
    print(
        "Accuracy: {predict:.1%} by predict, {run:.1%} by the run, {plain:.1%} by a plain probe, "
        "{chance:.1%} by chance. run took {run_s:.0f} s, predict {predict_s:.0f} s.".format(**found)
    )
    if options.json:
        write_json(options.json, {"machine": describe_machine(options.device)} | found)
    sys.exit(fault(found))


if __name__ == "__main__":
    main()
