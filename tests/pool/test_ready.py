"""When a person labels, rounds choose among what is embedded."""

import csv
import shutil

import numpy as np
import pytest

from deepal.runtime.seeds import derive
from deepal.store import RunFolder

ORDER = np.argsort(derive(0, 0, "embedding").random(60)).tolist()


@pytest.fixture
def run(cli, vit, oblong, monkeypatch):
    for module in ("wiring.run_data", "features.backlog"):
        monkeypatch.setattr(f"deepal.{module}.FIRST_SAMPLE", 10)
    monkeypatch.setattr("deepal.pool.ready.GROWTH", 1)
    words = ["run", "data=folder", f"data.path={oblong}", "model=hf", f"model.pretrained={vit}"]
    words += ["loop.initial=2", "loop.batch=2", "train.steps=10", "labeler=files", "out=run"]

    def call(*more):
        status, _, said = cli(*words, *more)
        assert status == 0, said
        return said

    return call


def answer(root):
    run = RunFolder(root)
    asked = run.asked(run.round)
    with (run.round_folder(run.round) / "query.csv").open("w", newline="") as file:
        rows = ((id, key, key.split("/")[1]) for id, key in asked.items())
        csv.writer(file).writerows([("id", "key", "label"), *rows])
    return list(asked)


@pytest.mark.parametrize("strategy", ["typical_herding", "margin", "badge"])
def test_each_round_chooses_among_the_start_of_a_seeded_order(run, tmp_path, embedded, strategy):
    words = f"strategy={strategy}", "stop.stable=0.999"
    assert "chooses among 10 of the 60 images" in run(*words)
    assert len(embedded) <= 11  # And the first, to learn the shape.
    for count in (10, 20, 30):
        assert set(answer(tmp_path / "run")) <= set(ORDER[:count])
        run(*words)
        assert len(embedded) <= count + 10 + 11  # And the test set.
    assert [row["embedded"] for row in RunFolder(tmp_path / "run").history] == [10, 20, 30]


def test_a_simulated_run_embeds_all(run, tmp_path, embedded):
    run("labeler=simulated", "loop.budget=4")
    assert len(embedded) == 70 and "embedded" not in RunFolder(tmp_path / "run").history[0]


def test_what_is_in_the_cache_is_ready(run, tmp_path):
    run("labeler=simulated", "loop.budget=2", "out=other")
    assert "chooses among" not in run()
    assert RunFolder(tmp_path / "run").embedded == [60]


@pytest.mark.parametrize("cache", ["full", "empty"])
def test_a_resume_repeats_a_round_whatever_is_embedded_by_then(run, tmp_path, monkeypatch, cache):
    run()
    answer(tmp_path / "run")
    run()
    expected = RunFolder(tmp_path / "run").open_query()
    # As a kill leaves it, just before the query was saved.
    shutil.rmtree(tmp_path / "run/rounds/001")
    (tmp_path / "run/model.safetensors").unlink()
    monkeypatch.setenv("DEEPAL_CACHE", str(tmp_path / "another cache"))
    if cache == "full":
        run("labeler=simulated", "loop.budget=2", "out=other")
    run()
    found = RunFolder(tmp_path / "run").open_query()
    assert found.ids.tolist() == expected.ids.tolist()
    assert found.scores == pytest.approx(expected.scores, abs=1e-3)


def test_a_large_batch_gets_enough_to_choose_from(run, tmp_path):
    run("loop.initial=9")
    assert RunFolder(tmp_path / "run").embedded == [45]


def test_the_audit_and_the_checks_are_of_the_whole_pool(run, tmp_path):
    words = "loop.audit=20", "loop.check=4", "loop.budget=26"
    for _ in range(2):
        run(*words)
        answer(tmp_path / "run")
    run(*words)
    folder = RunFolder(tmp_path / "run")
    assert max(map(ORDER.index, folder.audit)) >= folder.embedded[0]
    assert folder.query(1).population == 60 - 22 and folder.history[1]["embedded"] is None
