"""One report across data sets, with its statistics as SciPy has them."""

import csv
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats as scipy

import deepal
from deepal import UserError
from deepal.reporting import stats

STRATEGIES = "random", "margin", "k_center"
NAMES = "a_1 & b", "50% {c}", "[d]~^#$\\"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    for number, name in enumerate(NAMES):
        rng, y = np.random.default_rng(number), np.arange(400) % 4
        x = (rng.normal(size=(4, 6))[y] + rng.normal(size=(400, 6))).astype("f")
        jobs = [(strategy, seed, 30) for strategy in STRATEGIES for seed in range(3)]
        for strategy, seed, budget in [*jobs, *[("margin", 0, "all")] * (not number)]:
            given = {
                "strategy": strategy,
                "seed": seed,
                "budget": budget,
                "initial": 10,
                "batch": 10,
            }
            out, data = (
                root / f"{number}{strategy}{seed}{budget}",
                (x[:200], y[:200], x[200:], y[200:]),
            )
            deepal.run("linear", data, out=out, settings={"data.name": name}, **given)
    return root


def table(root, name):
    return [*csv.DictReader((root / f"{name}.csv").open(encoding="utf-8-sig"))]


@pytest.mark.parametrize("seed", range(5))
def test_friedmans_test_with_ties(seed):
    values = np.random.default_rng(seed).integers(4, size=(7, 5))
    found = stats.friedman(scipy.rankdata(values, axis=1))
    assert found == pytest.approx(scipy.friedmanchisquare(*values.T).pvalue)


def test_ranks_and_tests_follow_from_the_curves(sweep):
    deepal.report(sweep)
    points, areas = table(sweep, "curves"), np.zeros((3, 3))
    for row in (row for row in points if row["group"] != "all labels"):
        weight = 1 / 2 if row["labels"] == "20" else 1 / 4
        at = NAMES.index(row["data"]), STRATEGIES.index(row["group"])
        areas[at] += weight * float(row["accuracy"]) / 3
    ranks = {row["group"]: row for row in table(sweep, "ranks")}
    found = [float(ranks[name]["mean_rank"]) for name in STRATEGIES]
    assert len(ranks) == 3 and found == pytest.approx(scipy.rankdata(-areas, axis=1).mean(0))
    assert float(ranks["margin"]["friedman_p"]) == pytest.approx(
        scipy.friedmanchisquare(*areas.T)[1]
    )
    least = min(scipy.wilcoxon(areas[:, a], areas[:, a - 1]).pvalue for a in range(3))
    assert min(float(row["holm_p"]) for row in table(sweep, "pairs")) == min(3 * least, 1)
    assert (sweep / "report-plots/all.png").exists()


def test_a_ceiling_and_a_short_run_leave_the_other_ranges_alone(sweep, tmp_path):
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True)
    rng, y = np.random.default_rng(0), np.arange(400) % 4
    x = (rng.normal(size=(4, 6))[y] + rng.normal(size=(400, 6))).astype("f")
    given = {"budget": 20, "initial": 10, "batch": 10, "settings": {"data.name": NAMES[0]}}
    deepal.run("linear", (x[:200], y[:200], x[200:], y[200:]), out=tmp_path / "short", **given)
    deepal.report(tmp_path)
    rows = {row["strategy"]: row for row in table(tmp_path, "summary") if row["data"] == NAMES[0]}
    assert rows["margin"]["area_to"] == "30" and rows["margin"]["verdict"]
    assert rows["typical_herding"]["area_to"] == "20"
    assert [row["data_sets"] for row in table(tmp_path, "ranks")] == ["3"] * 3
    assert rows["all labels"]["labels"] == "200" and not rows["all labels"]["area"]


def test_any_group_can_be_the_baseline(sweep, cli):
    assert cli("report", str(sweep), "--baseline", "margin")[0] == 0
    assert {row["baseline"] for row in table(sweep, "summary")} == {"margin", ""}
    with pytest.raises(UserError, match='Did you mean "margin"'):
        deepal.report(sweep, baseline="margn")


def test_the_table_keeps_names_as_text_and_compiles(sweep, tmp_path):
    deepal.report(sweep)
    text = (sweep / "table.tex").read_text()
    assert r"{a\_1 \& b}" in text and r"{50\% \{c\}}" in text and r"{k\_center}" in text
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    paper = rf"\documentclass{{article}}\begin{{document}}{chr(10)}{text}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    command = "pdflatex", "-halt-on-error", "-draftmode", "paper.tex"
    subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
