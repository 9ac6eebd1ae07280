"""Classify images with the model in this folder: python predict.py a.jpg b.png

It needs torch, NumPy and Pillow; also tifffile for unusual TIFFs, and pillow-heif for HEIC. The
model takes uint8 images as [batch, channels, height, width], at any size, and returns a probability
for each of the classes in model.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from deepal.data.decoder import Decoder


def load(name: str, about: dict) -> np.ndarray:
    """[H, W, C], as the run saw its images. A large one is scaled down."""
    channels, *size = about["input"]["shape"]
    with Path(name).open("rb") as file:
        image = Decoder(**about["decoder"]).read(file, about["least_side"])
    for note in image.info.get("notes", ()):
        print(f"{name} {note}.", file=sys.stderr)
    factor = max(min(image.size) // max(3 * max(size), 1024), 1)
    return np.atleast_3d(np.array(image.convert("L" if channels == 1 else "RGB").reduce(factor)))


def decide(chances: np.ndarray, about: dict) -> tuple[str, float]:
    if not about["multilabel"]:
        return about["classes"][chances.argmax()], chances.max()
    names = sorted(about["classes"][at] for at in np.flatnonzero(chances > 0.5))
    return "|".join(names) or "none", np.maximum(chances, 1 - chances).prod()


if __name__ == "__main__":
    Image.MAX_IMAGE_PIXELS = None  # Its own limit is below what some phones take.
    here, status = Path(__file__).parent, 0
    model = torch.export.load(here / "model.pt2").module()
    about = json.loads((here / "model.json").read_text(encoding="utf-8"))
    for name in sys.argv[1:]:
        try:
            pixels = load(name, about)
        except Exception as error:  # Decoders raise nearly every kind.
            print(f"{name} is left out: {error}.", file=sys.stderr)
            status = 2
            continue
        with torch.no_grad():
            chances = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0].numpy()
        label, confidence = decide(chances, about)
        print(name, label, f"{confidence:.3f}", sep="\t")
    sys.exit(status)
