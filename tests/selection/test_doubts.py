"""The doubts by which a finish ranks the pool."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import deepal
from deepal.selection.finish import doubts
from deepal.store.checkpoints import load_weights

NEAR = np.array([[1, 2], [0, 2], [0, 3], [1, 2]])
CONFIDENCE = np.array([0.9, 0.8, 0.6, 0.5])


@pytest.mark.parametrize("encoded", [np.array, lambda labels: np.eye(2, dtype=int)[labels]])
def test_neighbours_support_a_guess_by_their_confidence_or_their_answer(encoded):
    found = doubts.with_neighbours(NEAR, encoded([0, 0, 1, 0]), CONFIDENCE, [3], encoded([1]))
    support = np.array([0.8 + 0, 0.9 + 0, 0 + 1, 0.8 + 0]) / 2
    assert found == pytest.approx(1 - (CONFIDENCE + support) / 2)


def test_neighbours_bring_a_networks_errors_forward_unless_the_pool_is_large(monkeypatch, tmp_path):
    x, y = load_digits(return_X_y=True)

    def ranking(name):
        run = deepal.run("mlp", (x / 16, y), budget=60, out=tmp_path / name, verbose=False)
        deepal.finish(run, error=0.99, out=tmp_path / f"{name}-labels", verbose=False)
        tensors, _ = load_weights(run.out / "finish.safetensors")
        return {column: tensor.numpy() for column, tensor in tensors.items()}

    def errors_in_the_top(ranking):
        return np.sum((ranking["guesses"] != y[ranking["ids"]])[:200])

    helped = ranking("small")
    monkeypatch.setattr(doubts, "MOST_ITEMS", len(y) - 1)
    alone = ranking("large")
    assert np.all(np.diff(alone["confidence"]) >= 0) and np.all(np.diff(helped["doubts"]) <= 0)
    assert errors_in_the_top(helped) > 1.1 * errors_in_the_top(alone)
