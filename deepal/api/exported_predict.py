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

if __name__ == "__main__":
    here = Path(__file__).parent
    model = torch.export.load(here / "model.pt2").module()
    about = json.loads((here / "model.json").read_text(encoding="utf-8"))
    mode = "L" if about["input"]["shape"][0] == 1 else "RGB"
    for name in sys.argv[1:]:
        pixels = np.atleast_3d(np.array(ImageOps.exif_transpose(Image.open(name)).convert(mode)))
        with torch.no_grad():
            confidence, guess = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0].max(0)
        print(name, about["classes"][guess], f"{confidence:.3f}", sep="\t")
