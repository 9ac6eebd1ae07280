"""Classify images with the model in this folder: python predict.py a.jpg b.png

It needs NumPy, Pillow, and onnxruntime for model.onnx or torch for model.pt2; also tifffile for
unusual TIFFs, pillow-heif for HEIC and pydicom for DICOM. The model takes uint8 images as [batch,
channels, height, width], and returns a probability for each of the classes in model.json. The label
need not be the likeliest class, since a rare one is favoured. `load_model` shows how to get it.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from deepal.data.decoder import Decoder
from deepal.data.framing import Framing


def load_model(folder: Path, about: dict) -> Callable[[np.ndarray], list[np.ndarray]]:
    """From images to their probabilities and, unless each may have several, their class numbers."""
    if about["format"] == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(folder / "model.onnx")
        return lambda images: session.run(None, {"items": images})
    import torch

    model = torch.export.load(folder / "model.pt2").module()
    if about["multilabel"]:
        return lambda images: [model(torch.from_numpy(images)).detach().numpy()]
    model.get_buffer("marks_label").fill_(1)  # It now adds one to the probability of each label.

    def run(images: np.ndarray) -> list[np.ndarray]:
        marked = model(torch.from_numpy(images)).detach().numpy()
        labels = marked.argmax(1)
        marked[np.arange(len(labels)), labels] -= 1
        return [marked, labels]

    return run


def load(name: str, about: dict) -> np.ndarray:
    """[C, H, W], as the run saw its images."""
    channels, height, width = about["input"]["shape"]
    with Path(name).open("rb") as file:
        image = Decoder(**about["decoder"]).read(file, about["least_side"])
    for note in image.info.get("notes", ()):
        print(f"{name} {note}.", file=sys.stderr)
    image = Framing(**about["framing"]).of_image(image, (width, height))
    pixels = np.array(image.convert("L" if channels == 1 else "RGB"))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def decide(about: dict, chances: np.ndarray, label: int | None = None) -> tuple[str, float]:
    if label is not None:
        return about["classes"][label], chances[label]
    names = sorted(about["classes"][at] for at in np.flatnonzero(chances > 0.5))
    return "|".join(names) or "none", np.maximum(chances, 1 - chances).prod()


if __name__ == "__main__":
    Image.MAX_IMAGE_PIXELS = None  # Its own limit is below what some phones take.
    here, status = Path(__file__).parent, 0
    about = json.loads((here / "model.json").read_text(encoding="utf-8"))
    model = load_model(here, about)
    for name in sys.argv[1:]:
        try:
            pixels = load(name, about)
        except Exception as error:  # Decoders raise nearly every kind.
            print(f"{name} is left out: {error}.", file=sys.stderr)
            status = 2
            continue
        outputs = model(np.ascontiguousarray(pixels[None]))
        label, confidence = decide(about, *(output[0] for output in outputs))
        print(name, label, f"{confidence:.3f}", sep="\t")
    sys.exit(status)
