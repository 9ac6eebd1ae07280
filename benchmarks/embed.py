"""From JPEG files to stored features: deepal beside plain transformers, and OpenVINO alone.

scripts/bench embed PHOTOS              images a second, with all contestants taking turns
scripts/bench embed PHOTOS --fidelity   all of train/ and test/: cosines, and a probe's accuracy
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader

from benchmarks.timing import describe_machine, seconds, write_json
from deepal.config import presets
from deepal.data import ArraySource, Data
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.scanners.folder import scan_folder
from deepal.data.source import spread
from deepal.features import Encoder, Features, onednn
from deepal.features.backends import Streams
from deepal.features.quantized import Int8Block, quantized
from deepal.kernels.cpu.int8 import Scaled
from deepal.models import from_hub
from deepal.runtime.keys import Keys
from deepal.runtime.launched import cores

Embed = Callable[[list[Path]], np.ndarray]
MODELS = [presets.preset("model", name)["name"] for name in ("siglip2", "dinov2")]
PRODUCTS = "the int8 products alone"
BATCHES = {"cpu": (1, 8, 32), "cuda": (64, 256)}


class Plain:
    """What a user of transformers writes: float32 on a CPU, bfloat16 and a DataLoader on a GPU."""

    def __init__(self, name: str, device: str) -> None:
        self.device, self.dtype = device, torch.bfloat16 if device == "cuda" else torch.float32
        self.processor = transformers.AutoImageProcessor.from_pretrained(name)
        whole = transformers.AutoModel.from_pretrained(name, dtype=self.dtype)
        self.model = getattr(whole, "vision_model", whole).to(device).eval()

    def pixels(self, files: list[Path]) -> torch.Tensor:
        images = [Image.open(file).convert("RGB") for file in files]
        return self.processor(images=images, return_tensors="pt")["pixel_values"]

    @torch.inference_mode()
    def __call__(self, files: list[Path], batch: int) -> np.ndarray:
        on_gpu = self.device == "cuda"
        options = {"num_workers": cores() if on_gpu else 0, "pin_memory": on_gpu}
        loader = DataLoader(files, batch, collate_fn=self.pixels, **options)
        inputs = (pixels.to(self.device, self.dtype, non_blocking=True) for pixels in loader)
        features = torch.cat([self.model(pixel_values=x).pooler_output for x in inputs])
        return _stored(features.float().cpu().numpy())


def openvino_alone(plain: Plain, example: Path) -> Embed:
    """The model's processor, and OpenVINO's own settings for throughput."""
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = plain.model

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.model(pixel_values=pixels).pooler_output

    pixels = plain.pixels([example])
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        graph = openvino.convert_model(Pooled(), example_input=pixels, input=list(pixels.shape))
    model = openvino.Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})

    def embed(files: list[Path]) -> np.ndarray:
        rows, queue = {}, openvino.AsyncInferQueue(model)
        queue.set_callback(lambda done, id: rows.update({id: done.get_output_tensor().data.copy()}))
        for id, file in enumerate(files):
            queue.start_async([plain.pixels([file]).numpy()], id)
        queue.wait_all()
        return _stored(np.concatenate([rows[id] for id in range(len(files))]))

    return embed


def products_alone(model: torch.nn.Module, tokens: int) -> Callable[[list[Path]], None]:
    """Only the int8 products of a transformer's blocks, on bytes at hand: an image on each core."""
    dtype = torch.bfloat16 if onednn.has_bfloat16() else torch.float32
    products = []
    for block in (x for x in quantized(model, dtype).modules() if isinstance(x, Int8Block)):
        widths = [len(x.bias) for x in (block.down, block.down, block.down, block.up)]
        products += zip((block.qkv, block.out, block.up, block.down), widths, strict=True)
    inputs = {n: Scaled(torch.randint(96, 160, (tokens, n)).byte(), None) for _, n in products}

    def image(_: torch.Tensor) -> torch.Tensor:
        for product, width in products:
            product(inputs[width], dtype)
        return torch.zeros(1)

    streams, nothing = Streams("products", image), ArraySource(torch.zeros(1, 1))
    return lambda files: streams(nothing, np.zeros(len(files), np.int64))


def ours(name: str, files: list[Path], device: str, precision: str) -> tuple[str, Embed]:
    """The back end's name, and a pass into an empty cache."""

    def listed(files: list[Path]) -> ImageSource:
        return ImageSource(
            Reader.of_files(Path("/"), [str(file.absolute()) for file in files]), (224, 224)
        )

    model = from_hub(Data(listed(files), ["a", "b"]), None, 0.0, True, name)
    source = model.prepare.decoded(listed(files))
    encoder = Encoder(model, source, torch.device(device), precision)

    def embed(files: list[Path]) -> np.ndarray:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            features = Features(model.prepare.decoded(listed(files)), encoder, Path(cache))
            features.fill_all()
            return features.sample(len(features)).float().numpy()

    return f"deepal, {encoder.backend.name}", embed


def race(name: str, files: list[Path], device: str, repeats: int) -> list[dict[str, Any]]:
    plain, few = Plain(name, device), files[: max(32, len(files) // 8)]
    plain(few[:2], 2)
    batch = min(BATCHES[device], key=lambda size: seconds(partial(plain, few, size), device))
    label = f"transformers, {str(plain.dtype).removeprefix('torch.')}, batches of {batch}"
    contestants: dict[str, Embed] = {label: partial(plain, batch=batch)}
    if device == "cpu" and find_spec("openvino"):
        contestants["OpenVINO alone"] = openvino_alone(plain, files[0])
    for precision in ("32", "auto") if device == "cpu" else ("auto",):
        contestants |= [ours(name, files, device, precision)]
    if device == "cpu" and onednn.is_available():
        tokens = plain.model(pixel_values=plain.pixels(files[:1])).last_hidden_state.shape[1]
        contestants[PRODUCTS] = products_alone(plain.model, tokens)

    times: dict[str, list[float]] = {label: [] for label in contestants}
    found: dict[str, np.ndarray] = {}
    for embed in contestants.values():
        embed(few[: max(2, len(few) // 8)])
    for _ in range(repeats):
        for who, embed in contestants.items():
            work = partial(lambda who, embed: found.update({who: embed(files)}), who, embed)
            times[who].append(seconds(work, device))
    return [
        {
            "model": Path(name).name,
            "by": who,
            "images_per_s": len(files) / statistics.median(taken),
            "ratio": statistics.median(np.divide(times[label], taken)),
        }
        | (
            {}
            if who == PRODUCTS
            else {"least_cosine": _cosines(found[who], found[label]).min().item()}
        )
        | (
            {"times_products": np.median(np.divide(taken, times[PRODUCTS]))}
            if PRODUCTS in times
            else {}
        )
        for who, taken in times.items()
    ]


def fidelity(name: str, files: list[Path], device: str) -> list[dict[str, Any]]:
    """A logistic probe is trained on train/ and tested on test/, with each kind of features."""
    who, embed = ours(name, files, device, "auto")
    fast, exact = embed(files), Plain(name, device)(files, BATCHES[device][1])
    cosines = _cosines(fast, exact)
    row = {"model": Path(name).name, "by": who, "images": len(files)}
    row |= {"least_cosine": float(cosines.min()), "mean_cosine": float(cosines.mean())}
    labels = np.array([file.parent.name for file in files])
    test = np.array([file.parent.parent.name == "test" for file in files])
    for kind, x in (("probe", fast), ("plain_probe", exact)) if test.any() else ():
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        row[kind] = 100 * probe.fit(x[~test], labels[~test]).score(x[test], labels[test])
    return [row]


def with_weights(name: str, scratch: Path) -> str:
    """A folder that holds a model's settings alone gets random weights, which are as slow."""
    if not Path(name).is_dir() or any(Path(name).glob("*.safetensors")):
        return name
    folder = shutil.copytree(name, scratch / f"{Path(name).name}-random")
    config = transformers.AutoConfig.from_pretrained(name)
    tower = transformers.AutoModel.from_config(getattr(config, "vision_config", config))
    tower.save_pretrained(folder)
    return str(folder)


def _stored(features: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        np.save(file, features)
    return features


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names on the Hub, or folders")
    parser.add_argument("--device", default="cpu", choices=BATCHES)
    parser.add_argument("--images", type=int, default=128, help="a small folder is gone over again")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fidelity", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    files = [options.photos / key for key in Keys(scan_folder(str(options.photos)).index)]
    sample = [files[id] for id in np.resize(spread(len(files), options.images), options.images)]
    print(machine := describe_machine(options.device), flush=True)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in (with_weights(name, Path(scratch)) for name in options.models):
            measure = partial(race, name, sample, options.device, options.repeats)
            for row in fidelity(name, files, options.device) if options.fidelity else measure():
                cells = (f"{k} {v:.4g}" if not isinstance(v, str) else v for k, v in row.items())
                print(" | ".join(cells), flush=True)
                rows.append(row)
    if options.json:
        write_json(options.json, {"machine": machine, "results": rows})


if __name__ == "__main__":
    main()
