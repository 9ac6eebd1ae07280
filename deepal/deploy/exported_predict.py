"""Classify images with the model in this folder: python predict.py a.jpg b.png

It needs torch, NumPy and Pillow. The model takes uint8 images as [batch, channels, height, width],
at any size, and returns a probability for each of the classes in model.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

MOST_PIXELS = 500_000_000


def load(name: str, mode: str, side: int) -> np.ndarray:
    """[H, W, C], upright. A large image is scaled down, to no less than `side`."""
    with Image.open(name) as file:
        if file.width * file.height > MOST_PIXELS:
            size = f"{file.width * file.height:,} pixels, and the limit is {MOST_PIXELS:,}"
            raise ValueError(f"it has {size}. Scale it down")
        file.draft(None, (side, side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):  # Pillow would clip it at 255.
        image = Image.fromarray(np.round(np.asarray(image, np.float32) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    factor = max(min(image.size) // max(3 * side, 1024), 1)
    return np.atleast_3d(np.array(image.convert(mode).reduce(factor)))


if __name__ == "__main__":
    Image.MAX_IMAGE_PIXELS = None  # Its own limit is below what some phones take.
    here, status = Path(__file__).parent, 0
    model = torch.export.load(here / "model.pt2").module()
    about = json.loads((here / "model.json").read_text(encoding="utf-8"))
    channels, *size = about["input"]["shape"]
    for name in sys.argv[1:]:
        try:
            pixels = load(name, "L" if channels == 1 else "RGB", max(size))
        except (OSError, ValueError) as error:
            print(f"{name} is left out: {error}.", file=sys.stderr)
            status = 2
            continue
        with torch.no_grad():
            confidence, guess = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0].max(0)
        print(name, about["classes"][guess], f"{confidence:.3f}", sep="\t")
    sys.exit(status)
