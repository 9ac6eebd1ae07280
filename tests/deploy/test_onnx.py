"""The ONNX export gives what `predict` does."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import deepal
from tests.probabilities import assert_same_or_more_even

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")

WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = sys.modules["deepal"] = None
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""

CASES = {
    "linear": ("linear", {"data.multilabel": True, "data.size": 16}),
    "cnn": ("cnn", {"data.fit": "pad", "data.size": 16, "model.width": 4}),
    "resnet18": ("resnet18", {"data.size": 16}),
    "vit": (
        "hf",
        {"model.name": "vit", "model.pretrained": "vit", "model.frozen": True, "data.fit": "crop"},
    ),
    "names": ("siglip2", {"model.pretrained": "siglip"}),
    "joined": ("siglip2_dinov2", {"model.pretrained": "siglip", "model.second": "vit"}),
}


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c != "names")) for c in CASES]
)
def test_the_script_and_any_batch_agree_with_predict(case, oblong, vit, siglip, cli, tmp_path):
    model, settings = CASES[case]
    settings = (
        settings | {"train.precision": 32} | ({} if "siglip" in model else {"train.steps": 5})
    )
    result = deepal.run(model, oblong, budget=20, out="run", settings=settings, verbose=False)
    assert cli("export", "run", "--format", "onnx", "--out", "model")[0] == 0
    expected = deepal.predict(result, oblong / "test", probabilities=True)
    files = [str(oblong / "test" / row[0]) for row in expected]
    command = [sys.executable, "-c", WITHOUT_TORCH, "model/predict.py", *files]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (_, label, confidence, *_) in zip(lines, expected, strict=True):
        assert line.split("\t")[1] == label
        assert float(line.split("\t")[2]) == pytest.approx(confidence, abs=5e-3)

    session = onnxruntime.InferenceSession("model/model.onnx")
    program = torch.export.load(deepal.export(result, out="model")).module()
    assert (tmp_path / "model/model.onnx").exists()
    for count, size in ((1, (72, 40)), (7, (9, 21)), (2, (100, 300))):
        images = np.stack([Image.open(f).resize(size) for f in files[:count]]).transpose(0, 3, 1, 2)
        (found,) = session.run(["probabilities"], {"items": images})
        assert found == pytest.approx(program(torch.tensor(images)).detach(), abs=2e-3)


def test_vectors_and_a_model_of_another_round_leave_no_stale_file(blobs, blobs_file, tmp_path):
    def run(budget):
        options = {"settings": {"train.steps": 20}, "verbose": False}
        return deepal.run("mlp", blobs_file, budget=budget, out=tmp_path / "run", **options)

    stale = deepal.export(run(20), out=tmp_path / "model")
    file = deepal.export(result := run(40), out=tmp_path / "model", format="onnx")
    (found,) = onnxruntime.InferenceSession(file).run(["probabilities"], {"items": blobs[2]})
    with torch.no_grad():
        assert_same_or_more_even(found, result.model(torch.tensor(blobs[2])).softmax(1), 1e-5)
    assert not stale.exists()
