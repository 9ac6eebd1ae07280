"""Classify images with the model in this folder: python predict.py a.jpg b.png

It needs NumPy, Pillow, and onnxruntime for model.onnx or torch for model.pt2; also tifffile for
unusual TIFFs, and pillow-heif for HEIC. The model takes uint8 images as [batch, channels, height,
width], and returns a probability for each of the classes in model.json.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from deepal.data.decoder import Decoder
from deepal.data.framing import Framing


def load_model(folder: Path, about: dict) -> Callable[[np.ndarray], np.ndarray]:
    if about["format"] == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(folder / "model.onnx")
        return lambda images: session.run(None, {"items": images})[0]
    import torch

    model = torch.export.load(folder / "model.pt2").module()
    return lambda images: model(torch.from_numpy(images)).detach().numpy()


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


def decide(chances: np.ndarray, about: dict) -> tuple[str, float]:
    if not about["multilabel"]:
        return about["classes"][chances.argmax()], chances.max()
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
        label, confidence = decide(model(np.ascontiguousarray(pixels[None]))[0], about)
        print(name, label, f"{confidence:.3f}", sep="\t")
    sys.exit(status)
