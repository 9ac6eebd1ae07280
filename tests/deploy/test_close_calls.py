import numpy as np
import pytest
import torch

from deepal.data import ArraySource
from deepal.deploy.close_calls import CloseCalls
from deepal.inference.predictions import Chances


@pytest.mark.parametrize("multilabel", [False, True])
def test_rounding_tips_hardly_any_decision_and_few_are_made_again(multilabel):
    torch.manual_seed(0)
    logits, again = 4 * torch.randn(5000, 4), []
    squash = torch.sigmoid if multilabel else lambda x: x.softmax(1)
    exact, rounded = squash(logits), squash(logits + 0.05 * torch.randn_like(logits))

    def differing(chances):
        if multilabel:
            return ((chances > 0.5) != (exact > 0.5)).any(1).sum()
        return (chances.argmax(1) != exact.argmax(1)).sum()

    def exactly(ids):
        again.extend(ids)
        return Chances(exact[ids], exact[ids])

    def roughly(ids):
        return Chances(rounded[ids], rounded[ids])

    calls = CloseCalls(ArraySource(logits), roughly, exactly, multilabel)
    assert differing(rounded) > 20
    settled = calls.settled(np.arange(5000), roughly(np.arange(5000)))
    assert differing(settled.deciding) <= 2 and len(again) < 750
