import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from deepal.pool import Remaining
from deepal.pool.ranking import TopK


def top(scores, k, chunk, salt=7, device="cpu"):
    best = TopK(k, salt, torch.device(device))
    for start in range(0, len(scores), chunk):
        ids = np.arange(start, min(start + chunk, len(scores)))
        best.add(ids, torch.tensor(scores[ids], dtype=torch.float32, device=device))
    return best.ids.tolist()


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0.0, -0.0, 1.0]) | st.floats(width=32, allow_nan=False), min_size=1),
    st.integers(1, 8),
    st.integers(1, 8),
)
def test_the_running_top_is_the_sorted_top_for_any_chunk_size(scores, k, chunk):
    scores = np.array(scores)
    ids = top(scores, k, chunk)
    assert scores[ids].tolist() == sorted(scores, reverse=True)[:k]
    assert ids == top(scores, k, len(scores))


def test_ties_break_uniformly_and_not_by_position(device):
    picks = [top(np.zeros(1000), 50, 300, salt, device) for salt in range(100)]
    assert stats.chisquare(np.bincount(np.concatenate(picks) // 50)).pvalue > 0.001
    assert len(set(picks[0]) & set(picks[1])) < 15


@settings(deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 19)), st.slices(25))
def test_remaining_ids_index_as_the_full_array_would(gone, rows):
    left, expected = Remaining(20, list(gone)), [id for id in range(20) if id not in gone]
    assert left[rows].tolist() == expected[rows]
    assert left[np.arange(len(left))].tolist() == np.asarray(left).tolist() == expected
