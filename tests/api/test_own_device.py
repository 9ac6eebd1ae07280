"""A user's module is given back on the device that it came on."""

from contextlib import suppress

import pytest
import torch
from torch import nn

import deepal


class Tracked(nn.Linear):
    """Notes where it is sent, since without a GPU it cannot leave the CPU."""

    def to(self, device):
        self.sent_to = device
        return super().to(device)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("call", [deepal.run, deepal.stream, deepal.synthesize])
def test_after_a_run_and_after_an_error(call, fails, blobs, tmp_path, device):
    def labeler(items):
        return [1 / 0] if fails else items[:, :3].argmax(1)

    model, options = Tracked(6, 3), {"settings": {"train.steps": 2}, "verbose": False}
    # On a CPU, any device but the module's own stands for a GPU.
    elsewhere = torch.device("cpu:0") if device.type == "cpu" else device
    with pytest.MonkeyPatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr("deepal.wiring.builder.choose_device", lambda _: elsewhere)
        call(model, blobs, budget=20, labeler=labeler, out=tmp_path / "run", **options)
    assert model.sent_to == model.weight.device == torch.device("cpu")
