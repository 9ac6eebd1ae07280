"""Fine-tuning on random labels with flips and turns: the test accuracy of one round, and its time.

scripts/bench fine-tuning PHOTOS [--validation]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import deepal
from benchmarks.specialist import validation_split
from deepal.data import load_folder

TUNED = {"model.frozen": False, "data.augment": "turn", "data.size": 112}
ARMS: dict[str, tuple[str, dict[str, Any]]] = {
    "full": ("dinov2", TUNED),
    "last": ("dinov2", TUNED | {"model.tune": "last"}),
    "lora": ("dinov2", TUNED | {"model.tune": "lora"}),
    "resnet18": ("timm", TUNED | {"data.size": 96, "train.lr": 1e-3, "train.epochs": 20}),
    "frozen": ("dinov2", {"data.size": 112}),
    "final": ("dinov2", {"data.size": 112, "train.final": "full"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("--arms", nargs="+", default=[*ARMS], choices=ARMS)
    parser.add_argument("--labels", type=int, default=400)
    parser.add_argument("--validation", action="store_true", help="as for specialist")
    options = parser.parse_args()
    data = load_folder(options.photos)
    data = validation_split(data, options.photos, 0) if options.validation else data
    sizes = {"initial": options.labels, "budget": options.labels}
    for arm in options.arms:
        model, settings = ARMS[arm]
        started = process_time()
        with TemporaryDirectory() as out:
            given = {"strategy": "random", "settings": settings, "out": out, "verbose": False}
            (row,) = deepal.run(model, data, **given, **sizes).history
        minutes = (process_time() - started) / 60
        kept = {None: "", 0: ", not kept", 1: ", kept"}[row.get("final_kept")]
        print(f"{arm}: {row['accuracy']:.1%} after {minutes:.1f} CPU-minutes{kept}", flush=True)


if __name__ == "__main__":
    main()
