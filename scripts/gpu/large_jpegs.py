"""Embedding 1080p JPEGs on a GPU: deepal with each decoder, against plain transformers.

Plain transformers runs in bfloat16 behind a DataLoader, whose workers have already started, with
the fastest of several settings. deepal's time includes hashing the files and writing its cache.
"""

import argparse
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.embed import Plain, with_weights
from benchmarks.timing import describe_machine, seconds, write_json
from deepal.data import Data, nvjpeg
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.features import Encoder, Features
from deepal.models import from_hub
from deepal.runtime.launched import available_cores

DISTINCT, BATCHES, LEAST_COSINE, TARGET = 32, (32, 128), 0.98, 2
Result = tuple[float, Tensor]  # seconds, features


def mosaics(photos: Path, count: int, out: Path) -> list[Path]:
    """Each holds 24 photos, and so as much detail as a real picture of its size."""
    small, rng, files = sorted(photos.glob("*/*/*.jpg")), random.Random(0), []
    for number in range(min(count, DISTINCT)):
        whole = Image.new("RGB", (1920, 1080))
        for corner in product(range(0, 1920, 320), range(0, 1080, 270)):
            whole.paste(Image.open(rng.choice(small)).resize((320, 270)), corner)
        files.append(out / f"{number}.jpg")
        whole.save(files[-1], quality=90)
    return [files[number % len(files)] for number in range(count)]


@torch.inference_mode()
def by_transformers(plain: Plain, files: list[Path], batch: int, workers: int) -> Result:
    order, features = list(range(min(len(files), batch * workers))), []
    options = {"num_workers": workers, "pin_memory": True, "persistent_workers": True}
    loader = DataLoader(files, batch, sampler=order, collate_fn=plain.pixels, **options)

    def embed() -> None:
        inputs = (pixels.to("cuda", non_blocking=True).to(plain.dtype) for pixels in loader)
        features[:] = [plain.model(pixel_values=pixels).pooler_output for pixels in inputs]

    embed()
    order[:] = range(len(files))
    return seconds(embed, "cuda"), torch.cat(features).float().cpu()


def by_deepal(encoder: Encoder, source: ImageSource, on_gpu: bool) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        features = Features(source, encoder, Path(cache))
        if not on_gpu:
            features._embedder.gpu_decoder = None
        elif features._embedder.gpu_decoder is None:
            sys.exit("The GPU's decoder failed its trial.")
        features.afresh(np.arange(min(len(source), 256)))  # To warm up.
        taken = seconds(features.fill_all, "cuda")
        if on_gpu and features._embedder.gpu_decoder.has_failed:
            sys.exit("The GPU's decoder failed on a batch.")
        return taken, features.sample(len(features)).float()


def race(name: str, files: list[Path]) -> dict[str, Result]:
    """Plain transformers comes first."""
    plain, cores, device = Plain(name, "cuda"), available_cores(), torch.device("cuda", 0)
    settings = product(BATCHES, sorted({cores, max(1, cores - 2)}))
    tried = {setting: by_transformers(plain, files, *setting) for setting in settings}
    best = min(tried, key=lambda setting: tried[setting][0])
    results = {"transformers, batches of {}, {} workers".format(*best): tried[best]}

    listed = ImageSource(
        Reader.of_files(files[0].parent, [file.name for file in files]), (224, 224)
    )
    model = from_hub(Data(listed, ["a", "b"]), None, 0.0, True, name)
    source = model.prepare.decoded(listed)
    encoder = Encoder(model, source, device, "auto")
    results[f"deepal, {encoder.backend.name}, Pillow"] = by_deepal(encoder, source, False)
    if nvjpeg.suits(source, device):
        results[f"deepal, {encoder.backend.name}, nvJPEG"] = by_deepal(encoder, source, True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        files = mosaics(options.photos, options.images, Path(scratch))
        results = race(with_weights(options.model, Path(scratch)), files)
    plain_seconds, plain_features = next(iter(results.values()))
    rows = [
        {
            "by": name,
            "images_per_s": len(files) / taken,
            "ratio": plain_seconds / taken,
            "least_cosine": torch.cosine_similarity(features, plain_features).min().item(),
        }
        for name, (taken, features) in results.items()
    ]
    line = "{by}: {images_per_s:.1f} images a second, {ratio:.2f}×, cosine {least_cosine:.4f}"
    print(*(line.format(**row) for row in rows), f"The target is {TARGET}×.", sep="\n")
    if options.json:
        write_json(options.json, {"machine": describe_machine("cuda"), "results": rows})
    if not all(row["least_cosine"] >= LEAST_COSINE for row in rows):
        sys.exit("deepal's features stray from those of plain transformers.")


if __name__ == "__main__":
    main()
