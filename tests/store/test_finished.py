"""A finished run is repeated without being opened, unless something has changed."""

import csv
import shutil

import pytest

from deepal.store import RunFolder
from deepal.wiring.builder import RunBuilder


@pytest.fixture
def run(cli, photos, monkeypatch):
    """Returns whether the command opened the run, and what it printed."""
    monkeypatch.setattr("deepal.store.finished.CLOCK_STEP_NS", 0)
    opened, usual = [], RunBuilder.open
    monkeypatch.setattr(RunBuilder, "open", lambda *given: opened.append(1) or usual(*given))
    words = "data=folder", f"data.path={photos}", "model=linear", "train.steps=2", "out=run"

    def call(*more):
        opened.clear()
        _, printed, _ = cli("run", *words, "loop.initial=4", "loop.budget=4", *more)
        return bool(opened), printed

    return call


def test_it_prints_what_an_opened_run_does(run, tmp_path, monkeypatch):
    assert run()[0]
    opened, printed = run()
    monkeypatch.setenv("DEEPAL_CACHE", str(tmp_path / "another cache"))
    assert not opened and run() == (True, printed)


@pytest.mark.parametrize("change", ["setting", "new", "gone", "replaced", "weights", "classes"])
def test_any_change_opens_the_run(run, cli, photos, tmp_path, change):
    run()
    red, blue = photos / "train/red/00.png", photos / "train/blue/00.png"
    {
        "setting": lambda: None,
        "new": lambda: shutil.copy2(red, red.with_name("new.png")),
        "gone": red.unlink,
        "replaced": lambda: shutil.copy2(blue, red),
        "weights": (tmp_path / "run/model.safetensors").unlink,
        "classes": lambda: cli("classes", "run", "--add", "green"),
    }[change]()
    assert run(*["loop.budget=6"] * (change == "setting"))[0]


def test_a_correction_that_is_saved_while_the_command_ends_is_not_missed(
    run, tmp_path, monkeypatch
):
    def answer(label):
        asked = RunFolder(tmp_path / "run").asked(0)
        with (tmp_path / "run/rounds/000/query.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [("id", "key", "label"), *((*x, label) for x in asked.items())]
            )

    run("labeler=files")
    answer("red")
    with monkeypatch.context() as patch:
        patch.setattr("deepal.wiring.runner.draw_curve", lambda store: answer("blue"))
        run("labeler=files")
    assert run("labeler=files")[0]
    assert {*RunFolder(tmp_path / "run").log.labels.values()} == {"blue"}
    assert not run("labeler=files")[0]
