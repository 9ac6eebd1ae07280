"""A paper's protocol, as settings."""

import csv

import numpy as np
import pytest

import deepal
from deepal import UserError
from deepal.data import from_arrays
from deepal.data.imbalance import long_tailed
from deepal.store import RunFolder


def run(data, out, strategy="margin", seed=0, **settings):
    given = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return deepal.run("linear", data, strategy=strategy, seed=seed, out=out, settings=given)


def test_a_random_start_is_that_of_every_strategy_of_a_seed(blobs, tmp_path):
    def first(strategy, seed):
        out = tmp_path / f"{strategy}{seed}"
        return run(blobs, out, strategy, seed, loop_start="random", loop_budget=20).labels

    assert first("typiclust", 0) == first("badge", 0) == first("random", 0) != first("badge", 1)


def test_the_last_batch_of_a_schedule_repeats(blobs, tmp_path):
    history = run(blobs, tmp_path, loop_batch=[5, 10], loop_budget=52).history
    assert [row["labels"] for row in history] == [20, 25, 35, 45, 52]


def test_all_labels_are_one_round_which_resumes(blobs, tmp_path):
    for _ in range(2):
        history = run(blobs, tmp_path, loop_budget="all").history
        assert [row["labels"] for row in history] == [len(blobs[0])]


def test_a_long_tail_has_the_ratio_and_needs_items_enough():
    y = np.repeat(np.arange(4), [90, 200, 120, 100])
    data = from_arrays({"x_train": np.arange(510.0)[:, None], "y_train": y})
    thin = long_tailed(data, 8)
    assert np.bincount(thin.truth).tolist() == [25, 200, 100, 50]
    assert (y[thin.train.sample(510)[:, 0].long()] == thin.truth).all()
    with pytest.raises(UserError, match="no item"):
        long_tailed(data, 300)


def test_noise_belongs_to_the_item_and_the_seed(blobs, tmp_path):
    def labels(name, seed=0, budget="all"):
        out = tmp_path / f"{name}{seed}"
        return run(blobs, out, name, seed, labeler_noise=0.3, loop_budget=budget).labels

    every, some = labels("random"), labels("margin", budget=60)
    assert some.items() <= every.items() and every != labels("random", seed=1)
    assert np.mean([int(every[id]) != y for id, y in enumerate(blobs[1])]) == pytest.approx(
        0.3, abs=0.08
    )
    assert labels("margin", budget=80).items() >= some.items()
    with pytest.raises(UserError, match=r"labeler\.noise was 0\.3"):
        run(blobs, tmp_path / "margin0", labeler_noise=0.1)


def test_each_setting_can_be_swept_and_the_data_is_named(cli, blobs_file, tmp_path):
    words = "run", "-m", "data=arrays", f"data.path={blobs_file}", "strategy=random", "out=sweep"
    swept = "data.imbalance=null,2", "labeler.noise=0,0.2", "loop.batch=[5,10],20"
    status, said, _ = cli(*words, "loop.budget=25", *swept)
    assert status == 0 and "semi-supervised" in said
    assert cli(*words, "loop.budget=all")[0] == cli("report", "sweep")[0] == 0
    rows = [*csv.DictReader((tmp_path / "sweep/summary.csv").open())]
    assert {row["data"] for row in rows} == {blobs_file.stem, f"{blobs_file.stem} imbalance=2"}
    assert len(rows) == 9 and "semi-supervised" in (tmp_path / "sweep/report.html").read_text()

    assert cli(*words[:-1], "data.name=My set", "loop.budget=20", "out=named")[0] == 0
    assert RunFolder(tmp_path / "named/My_set-linear-random-0").config.data_name == "My set"
