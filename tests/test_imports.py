"""A command loads only the libraries that it uses. Each of these takes a second or more."""

import gzip
import struct
import subprocess
import sys

import pytest
import torchvision

import deepal
from deepal.data.named import FASHION_CLASSES, IDX_FILES

HEAVY = {"lightning", "matplotlib", "sklearn", "scipy", "numba", "torchvision", "transformers"}
SCRIPT = """
import sys
from deepal.cli import main
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""


def loaded(*words):
    line = [sys.executable, "-c", SCRIPT, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return HEAVY & set(done.stdout.splitlines()[-1].split())


def test_writing_the_first_batch_loads_none(tmp_path):
    images = struct.pack(">4I", 0x803, 30, 2, 2) + bytes(range(120))
    labels = struct.pack(">2I", 0x801, 30) + bytes(range(10)) * 3
    for name, content in zip(IDX_FILES, [images, labels] * 2, strict=True):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    data = "data=fashion_mnist", f"data.path={tmp_path}"
    assert not loaded("run", *data, "labeler=files", "device=cpu", f"out={tmp_path / 'run'}")
    assert (tmp_path / "run/rounds/000/query.csv").exists()
    assert torchvision.datasets.FashionMNIST.classes == FASHION_CLASSES


@pytest.mark.parametrize("command", ["status", "predict", "export"])
def test_using_a_trained_run_loads_none(command, blobs_file, tmp_path):
    run = tmp_path / "run"
    deepal.run("linear", blobs_file, budget=20, out=run, settings={"train.steps": 2})
    words = {
        "status": [],
        "predict": [blobs_file, "--out", tmp_path / "guesses.csv"],
        "export": ["--out", tmp_path / "exported"],
    }
    assert not loaded(command, run, *words[command])
