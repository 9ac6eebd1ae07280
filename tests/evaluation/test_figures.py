"""Every figure is that of the saved model, on the labels as they are now."""

import csv
import re

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

import deepal
from deepal.config.run_config import StopConfig
from deepal.evaluation.stopping import agreement, fired
from deepal.store import RunFolder

pytest.importorskip("fastapi", reason="needs the page extra")
from deepal.page.answers import Change, Verdict, verdict
from deepal.page.session import Session


class Project:
    """Faint images of two classes, which a person labels on the page."""

    def __init__(self, root, cli, seed=0, **settings):
        self.root, self.cli, self.rng, self.run = (
            root,
            cli,
            np.random.default_rng(seed),
            root / "run",
        )
        self.settings = {"data": "folder", "data.path": str(root / "photos"), "model": "linear"}
        self.settings |= {"data.classes": ["a", "b"], "strategy": "margin", "train.steps": 8}
        self.settings |= {"loop.initial": 6, "loop.batch": 6, "loop.budget": 30}
        self.settings |= {"accept_changes": True} | {
            k.replace("_", "."): v for k, v in settings.items()
        }
        self.add(60)

    def add(self, count, test=False):
        for name in self.rng.choice(["a", "b"], count):
            folder = self.root / "photos" / (f"test/{name}" if test else "")
            folder.mkdir(parents=True, exist_ok=True)
            pixels = self.rng.integers(200, size=(4, 4, 3)) + 40 * (name == "a")
            Image.fromarray(pixels.astype("u1")).save(
                folder / f"{name}{self.rng.integers(10**9)}.png"
            )

    def visit(self, act=lambda session: None):
        with Session(self.run, self.settings) as session:
            session._advance()
            act(session)
            session._advance() if session._due else session._publish()
            assert session.state["error"] is None
            return session.state

    def answer(self, session, count=None):
        items = session.state["items"][:count]
        assert not session.answer([Change(item["id"], Verdict(item["key"][0])) for item in items])

    def correct(self, session):
        run = session.desk.run
        for id in self.rng.choice([*run.log.labels], min(3, len(run.log.labels)), False).tolist():
            was = verdict(run, id)
            session.answer([Change(id, Verdict("ab".replace(was.label, "")), was)])

    def fresh(self):
        """By `deepal predict`: for the test set and the audit, the hits and the items."""
        assert self.cli("predict", "run", "photos", "--out", "said.csv")[0] == 0
        said = {row["key"]: row["label"] for row in csv.DictReader((self.root / "said.csv").open())}
        run = RunFolder(self.run)
        tested = [label == key.split("/")[1] for key, label in said.items() if "/" in key]
        audited = [said[run.key(id)] == label for id, label in run.labels_for("audit").items()]
        return tested, audited


@pytest.mark.parametrize(
    ("seed", "tests"), [(1, 20), *(pytest.param(n, 0, marks=pytest.mark.slow) for n in (0, 2))]
)
def test_figures_stay_true_through_a_projects_changes(tmp_path, cli, seed, tests):
    project = Project(tmp_path, cli, seed, loop_audit=8, loop_check=seed * 2)
    project.add(tests, test=True)
    project.visit(project.answer)
    for step in project.rng.choice(["answer", "answer", "correct", "set", "add", "resume"], 14):
        if step == "set":
            project.settings["train.lr"] = float(project.rng.choice([1e-9, 0.01, 0.1]))
        if step == "add":
            project.add(6, test=bool(tests and project.rng.integers(2)))
        acts = {"answer": project.answer, "correct": project.correct}
        point = project.visit(acts.get(step, lambda session: None))["curve"][-1]
        if step == "correct":  # Nobody waits on the page for gradient steps after each correction.
            point = project.visit()["curve"][-1]
        (tested, audited), status = project.fresh(), cli("status", "run")[1]
        if RunFolder(project.run).audit_lacks:  # It says nothing of the added images yet.
            assert point["audit_accuracy"] is None and "accurate on this pool" not in status
            continue

        ends = binomtest(sum(audited), len(audited)).proportion_ci()
        assert [point[f"audit_{name}"] for name in ("accuracy", "low", "high", "items")] == (
            pytest.approx([np.mean(audited), *ends, len(audited)])
        )
        assert f": {np.mean(audited):.1%} accurate on this pool (95%" in status
        assert "out of date" not in status
        if tests:
            assert point["accuracy"] == pytest.approx(np.mean(tested))
            assert f"Test accuracy: {np.mean(tested):.1%}" in status
        if "Done." in status and "unfinished" not in status:
            assert cli("report", "run")[0] == 0
            (row,) = csv.DictReader((tmp_path / "run/summary.csv").open())
            assert float(row["accuracy"]) == pytest.approx(np.mean(tested or audited))


def test_a_ruined_model_loses_its_figure_everywhere(blobs, tmp_path, cli):
    options = {"budget": 90, "out": tmp_path / "run", "accept_changes": True}
    good = deepal.run("mlp", blobs[:2], settings={"loop.audit": 50}, **options).history[-1]
    ruin = {"loop.audit": 50, "train.steps": 1, "train.lr": 1e-9}
    bad = deepal.run("mlp", blobs[:2], settings=ruin, **options).history[-1]["audit_accuracy"]
    assert bad < good["audit_accuracy"] - 0.2
    assert f"{bad:.1%} accurate" in cli("status", "run")[1] and cli("report", "run")[0] == 0
    assert float(next(csv.DictReader((tmp_path / "run/summary.csv").open()))["accuracy"]) == bad


def test_a_figure_is_withheld_until_it_is_measured_again(tmp_path, cli):
    project = Project(tmp_path, cli, loop_audit=8)
    project.visit(project.answer)
    id, label = RunFolder(project.run).labels_for("audit").popitem()
    with Session(project.run, {}) as session:  # As if it were killed straight after.
        session._opened().store.append([deepal.Answer(id, "ab".replace(label, ""))])
    status = cli("status", "run")[1]
    assert "out of date" in status and "accurate" not in status


def test_an_unfinished_audit_says_so(tmp_path, cli):
    project = Project(tmp_path, cli, loop_audit=20)
    state = project.visit(lambda session: (project.answer(session, 12), session.train(True)))
    assert (state["curve"][-1]["audit_items"], state["curve"][-1]["audit_open"]) == (6, 14)
    assert "unfinished, with 6 of 20 items answered" in cli("status", "run")[1]
    assert cli("report", "run")[0] == 0
    assert "14 unanswered items in its audit" in (project.run / "report.html").read_text()


def test_a_late_audit_asks_again_with_no_guess_and_at_no_cost(tmp_path, cli):
    project = Project(tmp_path, cli, loop_budget=18)
    for _ in range(3):
        project.visit(project.answer)
    before = RunFolder(project.run)
    project.settings |= {"loop.audit": 30, "loop.budget": 60}
    items, run = project.visit()["items"], RunFolder(project.run)
    swayed = {id for id in run.audit if before.log.latest.get(id, {}).get("round")}
    assert swayed and swayed <= {item["id"] for item in items if "guess" not in item}
    assert not swayed & run.labels_for("audit").keys()
    while project.visit(project.answer)["items"]:
        pass
    run = RunFolder(project.run)
    assert (len(run.log.labels), len(run.labels_for("audit"))) == (60, 30)


def test_checks_that_are_all_right_still_give_an_interval(tmp_path, cli):
    x = np.repeat(np.eye(2, dtype="f"), 100, 0) + np.random.default_rng(0).normal(0, 0.01, (200, 2))
    deepal.run(
        "linear", (x, x.argmax(1)), budget=30, out=tmp_path / "run", settings={"loop.check": 10}
    )
    found = re.search(r"10 items: 100.0% .*interval ([\d.]+)% to 100.0%", cli("status", "run")[1])
    assert 40 < float(found[1]) < 69.2  # Which ten uniform draws would give.


def test_an_image_that_goes_or_changes_while_the_page_is_open(tmp_path, cli, caplog):
    project = Project(tmp_path, cli)

    def meddle(session):
        gone, other, touched = (tmp_path / "photos" / i["key"] for i in session.state["items"][:3])
        gone.unlink(), Image.new("RGB", (4, 4)).save(other), touched.touch()
        changes = [Change(item["id"], Verdict(item["key"][0])) for item in session.state["items"]]
        assert [refusal.id for refusal in session.answer(changes)] == [c.id for c in changes[:2]]
        assert gone.name in caplog.text and other.name in caplog.text

    state = project.visit(meddle)
    assert (state["round"], state["spent"]) == (1, 4)
    assert sorted(RunFolder(project.run).left_out.values()) == ["gone", "replaced"]


def test_touched_files_stay_and_a_deleted_one_does_not_stop_the_page(tmp_path, cli):
    project = Project(tmp_path, cli)
    project.settings["accept_changes"] = False

    def meddle(session):
        for file in (tmp_path / "photos").iterdir():
            file.touch()
        (tmp_path / "photos" / session.state["items"][0]["key"]).unlink()
        session.notice_changes(), session._publish(), project.answer(session), session._advance()
        session.raise_budget(40)

    state = project.visit(meddle)
    assert (state["budget"], state["left"]) == (40, 6)
    assert [*RunFolder(project.run).left_out.values()] == ["gone"]


def test_kappa_is_scikit_learns():
    before, now = np.random.default_rng(0).integers(3, size=(2, 50))
    assert agreement(before, now)["kappa"] == pytest.approx(cohen_kappa_score(before, now))


@pytest.mark.parametrize("rule", ["stable", "kappa"])
@pytest.mark.parametrize("rare", [0, 8])
def test_no_rule_fires_while_one_class_is_predicted(rule, rare):
    guesses = (np.arange(2000) < rare).astype(int)
    history = [{"labels": 20 * n} | agreement(guesses, guesses) for n in range(1, 5)]
    stop = StopConfig.checked(dict.fromkeys(StopConfig.model_fields) | {rule: 0.99})
    assert (f"stop.{rule} fired" in str(fired(stop, history))) == bool(rare)
