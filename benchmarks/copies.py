"""How many copies of real photos are found, and how many different photos are taken for copies.

scripts/bench copies PHOTOS

PHOTOS holds a folder for each set. A copy has half the size, and JPEG quality 70. For the false
alarms, each tenth of a pool is compared with the rest of it.
"""

import argparse
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from deepal.data import load_folder
from deepal.evaluation.copies import Marks

FILTERS = Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS
UNUSED_CLASSES = "a", "b"


def write_copies(photos: Path, into: Path, share: float) -> None:
    files = sorted(file for file in photos.rglob("*") if file.suffix in (".jpg", ".png"))
    for number, (file, resample) in enumerate(zip(files, cycle(FILTERS))):
        with Image.open(file) as image:
            size = round(share * image.width), round(share * image.height)
            image.convert("RGB").resize(size, resample).save(into / f"{number}.jpg", quality=70)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=float, default=0.5, help="of a copy, as a share")
    parser.add_argument(
        "--sets", nargs="+", default=["groceries", "tiles", "coffee", "redcells", "satellite"]
    )
    options = parser.parse_args()
    print("| set | copies found | other photos taken for copies |")
    for name in options.sets:
        pool = Marks(load_folder(options.photos / name / "train", UNUSED_CLASSES).train)
        ids = np.arange(len(pool.source))
        with TemporaryDirectory() as folder:
            write_copies(options.photos / name / "train", Path(folder), options.size)
            copies = Marks(load_folder(Path(folder), UNUSED_CLASSES).train)
            found = pool.copied_in(ids, copies, np.arange(len(copies.source)))
        tenths = (pool.copied_in(ids[ids % 10 != n], pool, ids[n::10]) for n in range(10))
        print(f"| {name} | {found.mean():.1%} | {np.concatenate([*tenths]).mean():.1%} |")


if __name__ == "__main__":
    main()
