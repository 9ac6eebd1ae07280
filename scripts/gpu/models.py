"""Small copies of the models that scripts/gpu-check uses, for a machine with no network."""

import argparse
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

DINOV2, SIGLIP2 = "facebook/dinov2-small", "google/siglip2-base-patch16-224"


def copy_settings(name: str, out: Path) -> Path:
    folder = out / name.partition("/")[2]
    folder.mkdir(parents=True)
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(name, file), folder / file)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    copy_settings(SIGLIP2, out)
    # Not through transformers, whose names for the weights differ between its releases.
    weights = load_file(hf_hub_download(DINOV2, "model.safetensors"))
    halves = {name: weight.half() for name, weight in weights.items()}
    save_file(halves, copy_settings(DINOV2, out) / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    main()
