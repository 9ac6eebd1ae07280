"""Whether a model is unsure of images that are unlike its pool, and what that costs on its own.

scripts/bench strange EMBEDDED [--validation]

EMBEDDED holds what `deepal embed` wrote for each set, with SigLIP 2. A model of each set sees the
test images of the others, and black, white and noise frames. --validation measures on a third of
the pool's groups in place of the test set. Choose constants with that.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import deepal
from benchmarks.specialist import validation_split
from deepal.data import Data, Source, load_arrays
from deepal.deploy.trained import load_trained
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import predict
from deepal.inference.task import overall, task_for
from deepal.models import Network

SETS = ["redcells", "tiles", "satellite", "groceries", "coffee"]
LOW = 0.5


def embedded_frames(folder: Path) -> Source:
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    (folder / "frames").mkdir()
    for name, pixels in (("black", noise * 0), ("white", noise * 0 + 255), ("noise", noise)):
        Image.fromarray(pixels).save(folder / "frames" / f"{name}.png")
    features = deepal.embed("siglip2", folder / "frames", out=folder / "features")
    return load_arrays(features, ["a", "b"]).train


def answers(network: Network, source: Source) -> tuple[np.ndarray, np.ndarray]:
    return predict(network, source.with_inner_layers(), np.arange(len(source)), Chunker(network))


def measure(data: Data, others: list[Source], labels: int, seed: int) -> list[float]:
    """The share of each of `others` under LOW, then the accuracy and ECE, and both as they would
    be if no image counted as strange.
    """
    with TemporaryDirectory() as out:
        settings = {"data.multilabel": data.truth.ndim == 2}
        deepal.run(
            "linear", data, budget=labels, seed=seed, out=out, verbose=False, settings=settings
        )
        trained = load_trained(Path(out))
    network = trained.network(trained.model, trained.example)
    found = [float(np.mean(overall(answers(network, x)[1]) < LOW)) for x in others]
    for familiarity in (network.confidence.familiarity, None):
        network.confidence.familiarity = familiarity
        figures = task_for(network.multilabel).metrics(
            *answers(network, data.test), data.test_truth
        )
        found += [figures["accuracy"], figures["ece"]]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embedded", type=Path)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    sets = {name: load_arrays(options.embedded / name) for name in SETS}
    with TemporaryDirectory() as folder:
        frames = embedded_frames(Path(folder))
        print("| model of | the worst other set | frames | accuracy | ECE | without | without |")
        for name, whole in sets.items():
            rest = (data for other, data in sets.items() if other != name)
            others = [*(x.train if options.validation else x.test for x in rest), frames]
            found = []
            for seed in range(options.seeds):
                data = validation_split(whole, seed) if options.validation else whole
                found.append(measure(data, others, options.labels, seed))
            *foreign, blank, accuracy, ece, plain, plain_ece = np.mean(found, 0)
            print(
                f"| {name} | {min(foreign):.1%} | {blank:.0%} | {accuracy:.1%} | {ece:.4f} "
                f"| {plain:.1%} | {plain_ece:.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
