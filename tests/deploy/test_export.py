"""An export on a full disk, one too large for a single file, and one that moves to a GPU."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import deepal
from deepal.deploy.pt2 import save_pt2


@pytest.fixture
def run(blobs_file, tmp_path):
    options = {"settings": {"train.steps": 2}, "verbose": False}
    return deepal.run("mlp", blobs_file, budget=20, out=tmp_path / "run", **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("format", ["pt2", "onnx"])
def test_a_full_disk_names_the_file_and_keeps_the_last_export(run, cli, full_disk, format):
    if format == "onnx":
        pytest.importorskip("onnxscript")
    out = deepal.export(run, out="model", format=format).parent
    before = contents(out)
    with full_disk(6000):
        status, _, said = cli("export", "run", "--out", "model", "--format", format)
    assert status == 2 and f"'model/model.{format}'" in said
    assert contents(out) == before


def test_a_large_onnx_model_has_its_weights_beside_it(run, blobs, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    with monkeypatch.context() as patch:
        patch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 0)
        deepal.export(run, out=tmp_path / "model", format="onnx")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert contents(moved).keys() == {"model.onnx", "model.onnx.data", "model.json", "labels.csv"}
    (found,) = onnxruntime.InferenceSession(moved / "model.onnx").run(
        ["probabilities"], {"items": blobs[2]}
    )
    with torch.no_grad():
        assert found == pytest.approx(run.model(torch.tensor(blobs[2])).softmax(1), abs=1e-5)
    deepal.export(run, out=moved, format="onnx")
    assert not (moved / "model.onnx.data").exists()


class MakesTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.plain = nn.Linear(3, 3), torch.tensor([1.0, 2.0, 3.0])

    def forward(self, x):
        x = self.layer(x.float()) * self.plain + torch.arange(x.shape[0], device=x.device)[:, None]
        with torch.autocast("cpu", enabled=False):
            x = x.to(x.device, torch.float64) + torch.linspace(0, 1, 3, device=x.device)
        return x + torch.tensor([4.0, 5.0, 6.0]).to(x.device)


def test_a_program_runs_where_it_is_moved(tmp_path, device):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    model, items = MakesTensors(), torch.arange(15).view(5, 3)
    save_pt2(model, items[:2], {0: Dim.AUTO}, tmp_path / "model.pt2", "{}")
    program = torch.export.load(tmp_path / "model.pt2").module()
    torch.testing.assert_close(program.to(device)(items.to(device)).cpu(), model(items))
    assert program.to("meta")(items.to("meta")).is_meta
