from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import stats

from deepal.config import presets
from deepal.streaming.order import shuffled, uniform_draws
from deepal.streaming.position import MOST_CREDIT, StreamPosition
from deepal.streaming.rules import loss_spread


def bought(name, scores, rate):
    rule, place = (
        presets.create("rule", presets.preset("rule", name)),
        StreamPosition(0, 0, 0.0, []),
    )
    mask = []
    for score, draw in zip(scores, np.random.default_rng(0).random(len(scores)), strict=True):
        place.arrive(rate)
        mask.append(draw < rule.chance(score, place, rate) and place.credit >= 1)
        place.credit -= mask[-1]
    return np.array(mask), place


NOISE = np.random.default_rng(1).random(12_000)
DRIFTS = {
    "steady": NOISE,
    "jumps": NOISE / 10 + np.repeat([0.8, 0.0, 0.5, 0.1], 3000),
    "always falling": np.linspace(1, 0, 12_000),
    "always rising": np.linspace(0, 1, 12_000),
    "all tied": np.zeros(12_000),
    "two values": (NOISE > 0.97) * 1.0,
}


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_the_adaptive_rule_holds_its_rate_in_every_window(drift, rate):
    mask, place = bought("adaptive", DRIFTS[drift], rate)
    assert mask.reshape(-1, 2000).mean(1) == pytest.approx(rate, rel=0.1001)
    assert len(place.recent) <= MOST_CREDIT / rate


def test_the_adaptive_rule_buys_the_highest_scores():
    mask, _ = bought("adaptive", NOISE, 0.1)
    assert NOISE[mask].mean() == pytest.approx(0.95, abs=0.02)


def test_a_fixed_threshold_loses_its_rate_under_drift():
    mask, _ = bought("threshold", DRIFTS["jumps"], 0.1)
    assert DRIFTS["jumps"][mask].min() > 0.5
    assert not mask[3000:6000].any()


def test_the_loss_spread_is_the_largest_gap_over_pairs_and_labels():
    logits = torch.randn(4, 7, 3, generator=torch.Generator().manual_seed(0))
    losses = 1 - logits.softmax(2)
    gaps = [(losses[a] - losses[b]).abs().amax(1) for a, b in combinations(range(4), 2)]
    torch.testing.assert_close(loss_spread(logits), torch.stack(gaps).amax(0))


@pytest.mark.parametrize("total", [1, 2, 5, 64, 65, 5000])
def test_a_shuffle_is_a_permutation_that_can_be_made_in_parts(total):
    whole = shuffled(np.arange(total), total, salt=7)
    assert sorted(whole) == list(range(total))
    assert shuffled(np.arange(total // 2, total), total, 7).tolist() == whole[total // 2 :].tolist()


def test_the_order_and_the_draws_look_random():
    positions = np.arange(5000)
    assert abs(stats.spearmanr(positions, shuffled(positions, 5000, 7)).statistic) < 0.05
    assert stats.kstest(uniform_draws(positions, 7), "uniform").pvalue > 0.01
