import csv
import json
import re
import shutil

import numpy as np
import pytest
import yaml
from scipy.stats import ttest_rel

from deepal.reporting.comparison import compare
from deepal.reporting.report import COLUMNS, write_summary
from deepal.reporting.runs import read_runs

SLOW, FAST = [0.5, 0.6, 0.7], [0.5, 0.8, 0.9]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def add(root):
    """Writes a run folder by hand, with 10 more labels a round."""

    def write(strategy, seed, accuracy, *, column="accuracy", manifest=(), **settings):
        folder = root / strategy.replace("/", "") / str(len(list(root.glob("*/*"))))
        folder.mkdir(parents=True)
        choices = {"data": "toy", "model": "linear", "strategy": strategy, "labeler": "simulated"}
        config = {"seed": seed, "out": str(folder), "loop": {"budget": 30}, "data": {"path": None}}
        config |= settings | {"choices": choices | settings.get("choices", {})}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        record = {"format": 1, "classes": ["a", "b"], "fingerprint": {"pool": "x"}, "changes": []}
        record |= {"items": 99, "stopped": "The budget is spent."} | dict(manifest)
        (folder / "manifest.json").write_text(json.dumps(record))
        (folder / "labels.jsonl").write_text('{"id": 0, "key": "0", "label": "a", "round": 0}\n')
        rows = [f"{r},{10 * r + 10},1,2,{value}," for r, value in enumerate(accuracy)]
        header = f"round,labels,train_s,select_s,{column},checked_accuracy"
        (folder / "metrics.csv").write_text("\n".join([header, *rows, ""]))
        return folder

    return write


def summary(root, target=None):
    write_summary(root / "summary.csv", compare(read_runs(root)[0], target))
    return {row["group"]: row for row in rows_of(root)}


def rows_of(root):
    return list(csv.DictReader((root / "summary.csv").read_text().splitlines()))


def numbers(row, *columns):
    return pytest.approx([float(row[column]) for column in columns])


def report(cli, root, *words):
    status, _, err = cli("report", root, *words)
    assert status == 0, err
    return (root / "report.html").read_text()


def test_figures_against_random(root, add):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 4, 3))
    slow, fast = noise - noise.mean(1, keepdims=True) + np.array([SLOW, FAST])[:, None]
    for seed in range(4):
        add("random", seed, slow[seed])
        add("margin", 3 - seed, fast[3 - seed], device=f"cuda:{seed}")
    row = summary(root)["margin"]
    weights = [0.25, 0.5, 0.25]
    interval = ttest_rel(fast @ weights, slow @ weights).confidence_interval()
    assert list(interval) == numbers(row, "area_gain_low", "area_gain_high")
    assert numbers(row, "seeds", "accuracy", "area", "accuracy_gain") == [4, 0.9, 0.75, 0.2]
    assert numbers(row, "target", "labels_needed", "saving") == [0.7, 50 / 3, 4 / 9]
    assert (row["baseline"], row["verdict"]) == ("random", "better")


def test_each_group_is_paired_with_random_under_its_own_conditions(root, add):
    for strategy in ("random", "margin"):
        add(strategy, 0, SLOW)
        add(strategy, 0, [*FAST, 0.9], loop={"budget": 40})
    add("margin", 0, FAST, choices={"labeler": "files"})
    rows = summary(root)
    long, alone = "labeler=simulated loop.budget=40", "margin labeler=files loop.budget=30"
    assert len(rows) == 5
    assert rows[f"margin {long}"]["baseline"] == f"random {long}"
    assert numbers(rows[f"margin {long}"], "labels", "area_to", "area") == [40, 40, 0.8]
    assert rows[f"margin {long}"]["verdict"] == "too few seeds to tell"
    assert rows[alone]["baseline"] == rows[alone]["target"] == ""


def test_other_data_is_not_compared(root, add):
    add("random", 0, SLOW)
    add("margin", 0, FAST, manifest={"fingerprint": {"pool": "y"}})
    rows = summary(root)
    assert rows["margin"]["data"] != rows["random"]["data"]
    assert rows["margin"]["baseline"] == ""


def test_checks_are_not_points_and_an_audit_stands_in_for_a_test_set(root, add, cli):
    folder = add("margin", 0, FAST, column="audit_accuracy")
    with (folder / "metrics.csv").open("a") as metrics:
        metrics.write("3,50,0,0,0.1,0.88\n")
    assert "measured on each run&#39;s audit" in report(cli, folder)
    (row,) = rows_of(folder)
    assert (row["measure"], row["labels"], row["accuracy"]) == ("audit_accuracy", "30", "0.9")


def test_runs_with_no_accuracy(root, add, cli):
    add("margin", 0, ["", ""])
    assert "accuracy is unknown" in report(cli, root)
    assert [(row["seeds"], row["area"]) for row in rows_of(root)] == [("1", "")]


def test_troubled_runs_are_listed_and_change_no_figure(root, add, cli):
    add("random", 0, SLOW)
    add("margin", 0, FAST)
    before = summary(root)
    add("margin", 0, FAST)
    add("margin", 1, [0.1], manifest={"stopped": None})
    reopened = add("margin", 2, [0.1]) / "rounds" / "001"
    reopened.mkdir(parents=True)
    query = {"query": {"ids": [1], "scores": [0]}, "keys": ["1"], "select_s": 0}
    (reopened / "query.json").write_text(json.dumps(query))
    (add("badge", 0, []) / "metrics.csv").unlink()
    (add("bait", 0, FAST) / "manifest.json").write_text("{")
    (add("bait", 1, FAST) / "config.yaml").write_text("seed: 1")
    add("bait", 2, ["NaN"])
    (root / "failed").mkdir()
    (root / "failed" / "job.log").write_text("Starting.\n" * 50 + "train.lr is <wrong>.\n")
    (root / "failed" / "loop").symlink_to(root)

    page = report(cli, root)
    assert rows_of(root) == [before["random"], before["margin"] | {"unfinished": "2"}]
    states = {"repeat": 1, "unfinished": 2, "no finished round": 2, "damaged": 3}
    assert {state: page.count(f">{state}<") for state in states} == states
    assert "train.lr is &lt;wrong&gt;." in page
    assert "too few seeds to tell" in page


def test_only_failed_jobs_still_give_a_report(root, cli):
    root.mkdir()
    (root / "job.log").write_text("Out of memory.")
    assert "Out of memory." in report(cli, root)
    assert (root / "summary.csv").read_text().splitlines() == [",".join(COLUMNS)]


def test_a_target_out_of_reach_and_names_that_look_like_code(root, add, cli):
    add("random", 0, SLOW)
    add(r"=<script>$\nope$</script>", 0, FAST)
    page = report(cli, root, "--target", 0.85)
    assert "not reached in 30" in page and "random never gets there" in page
    assert "<script" not in page and "&lt;script&gt;" in page
    random, other = rows_of(root)
    assert other["group"].startswith("'=")
    assert (random["labels_needed"], other["saving"]) == ("", "")
    assert numbers(other, "labels_needed") == [25]


def test_a_target_that_the_first_round_reaches_gives_no_saving(root, add):
    add("random", 0, SLOW)
    add("margin", 0, FAST)
    assert summary(root, target=0.4)["margin"]["saving"] == ""


@pytest.mark.parametrize(
    ("words", "said"),
    [(["absent"], "not a folder"), (["."], "holds no runs"), ([".", "--target", 90], "fraction")],
)
def test_mistakes_exit_with_2(cli, words, said):
    status, _, err = cli("report", *words)
    assert status == 2 and said in err


def test_a_real_sweep(root, photos, cli):
    sweep = ["run", "-m", "data=folder", f"data.path={photos}", "model=linear", f"out={root}"]
    sweep += ["strategy=random,margin", "loop.initial=4", "loop.batch=3", "loop.budget=7"]
    assert cli(*sweep, "train.steps=5", "semi_supervised=false")[0] == 0
    page = report(cli, root)
    assert [(row["group"], row["labels"]) for row in rows_of(root)] == [
        ("random", "7"),
        ("margin", "7"),
    ]
    chosen = [
        row["key"]
        for strategy in ("random", "margin")
        for query in root.glob(f"*{strategy}*/rounds/001/query.csv")
        for row in csv.DictReader(query.read_text().splitlines())
    ]
    assert len(chosen) == 6 and re.findall(r'<figure><img alt="(.*?)"', page) == chosen
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    kinds = ("curves", "gains", "classes")
    plots = {f"photos-{kind}.{suffix}" for kind in kinds for suffix in ("png", "pdf")}
    assert {path.name for path in (root / "report-plots").iterdir()} == plots

    moved = shutil.move(root, root.with_name("moved"))
    before = (moved / "summary.csv").read_bytes()
    shutil.rmtree(photos)
    assert "The data cannot be loaded" in report(cli, moved)
    assert (moved / "summary.csv").read_bytes() == before
