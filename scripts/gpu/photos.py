"""A few megabytes of JPEGs for scripts/gpu-check, as train/<class>/ and test/<class>/."""

import argparse
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps

CLASSES, COUNTS = 10, {"train": 30, "test": 10}
MOST_BYTES = 25_000  # of a file
JPEG = (".jpg", ".jpeg")


def sampled(source: Path, rng: random.Random) -> Iterator[tuple[Path, Path]]:
    """Each photo's place in the sample, and its file."""
    names = sorted(folder.name for folder in source.glob("train/*"))
    names = [name for name in names if all(_jpegs(source / split / name) for split in COUNTS)]
    if len(names) < 2:
        raise SystemExit(
            f"{source} does not hold JPEGs of two classes, in both train/<class>/ and "
            "test/<class>/. Name a folder that does, or none."
        )
    for name in rng.sample(names, min(CLASSES, len(names))):
        for split, count in COUNTS.items():
            files = _jpegs(source / split / name)
            for number, file in enumerate(rng.sample(files, min(count, len(files)))):
                yield Path(split, name, f"{number:02d}.jpg"), file


def _jpegs(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in JPEG)


def copy_small(file: Path, target: Path) -> None:
    shutil.copyfile(file, target)
    side = 512
    while target.stat().st_size > MOST_BYTES:
        with Image.open(file) as image:
            image.thumbnail((side, side))
            ImageOps.exif_transpose(image).convert("RGB").save(target, comment="")
        side = side * 3 // 4


def cut_outs(rng: random.Random) -> Iterator[tuple[Path, Image.Image]]:
    """Parts of scikit-learn's two sample pictures, each picture being a class."""
    from sklearn.datasets import load_sample_image

    for name in ("china", "flower"):
        image = Image.fromarray(load_sample_image(f"{name}.jpg"))
        for split, count in COUNTS.items():
            for number in range(2 * count):
                left, top = rng.randrange(image.width - 320), rng.randrange(image.height - 240)
                part = image.crop((left, top, left + 320, top + 240))
                yield Path(split, name, f"{number:02d}.jpg"), part


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("source", type=Path, nargs="?", help="a larger folder of that layout")
    options, rng = parser.parse_args(), random.Random(0)
    for place, photo in sampled(options.source, rng) if options.source else cut_outs(rng):
        target = options.out / place
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(photo, Path):
            copy_small(photo, target)
        else:
            photo.save(target)


if __name__ == "__main__":
    main()
