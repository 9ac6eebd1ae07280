import numpy as np


def assert_same_or_more_even(found, plain, tolerance):
    """Most rows of `found` are those of `plain`. Those of unusual items lie nearer to even."""
    found, plain = (np.array(np.asarray(x).tolist()) - 1 / len(x[0]) for x in (found, plain))
    kept = ((found * plain).sum(1) / np.square(plain).sum(1)).clip(0, 1)
    np.testing.assert_allclose(found, kept[:, None] * plain, atol=tolerance)
    assert np.mean(np.abs(found - plain).max(1) <= tolerance) >= 0.7
