"""A label that came from a table, or from `data.labels`, goes when its cell is emptied."""

import shutil

import pytest

from deepal.records import Answer
from deepal.store import RunFolder
from deepal.wiring.reopen import reopened

KEYS = [f"train/{colour}/{number:02d}.png" for colour in ("red", "blue") for number in range(20)]


@pytest.fixture(params=["table", "sheet"])
def run(request, cli, photos, tmp_path):
    """Runs with these cells, and no row for the keys in `without`. Gives the labels by key."""
    flat = tmp_path / "flat"
    flat.mkdir()
    for number, key in enumerate(KEYS):
        (photos / key).rename(flat / f"{number}.png")
    data = {
        "table": ["data=table", "data.path=flat/rows.csv"],
        "sheet": ["data=folder", "data.path=flat", "data.labels=flat/rows.csv"],
    }[request.param]

    def run(cells, without=()):
        rows = (f"{n}.png,{cells.get(n, '')}" for n in range(40) if n not in without)
        (flat / "rows.csv").write_text("\n".join(["path,label", *rows]))
        words = "data.classes=[red,blue]", "model=linear", "train.steps=2", "accept_changes=true"
        assert cli("run", *data, *words, "out=run")[0] == 0
        folder = RunFolder(tmp_path / "run")
        return {int(folder.key(id)[:-4]): label for id, label in folder.log.labels.items()}

    return run


def test_an_emptied_cell_counts_and_an_absent_row_does_not(run):
    assert run({0: "blue", 1: "red", 2: "red"}) == {0: "blue", 1: "red", 2: "red"}
    assert run({1: "red"}, without=[2]) == {1: "red", 2: "red"}
    assert run({}, without=[2]) == {2: "red"}
    assert run({0: "blue"}, without=[2]) == {0: "blue", 2: "red"}


def test_labels_from_elsewhere_stay(run, tmp_path):
    run({0: "blue"})
    with reopened(tmp_path / "run") as loop:
        ids = {loop.store.source.key(id): id for id in range(40)}
        loop.store.append([Answer(ids["0.png"], "red"), Answer(ids["1.png"], "red")])
    assert run({0: "blue", 1: "blue"}) == {0: "red", 1: "blue"}
    assert run({}) == run({}) == {0: "red", 1: "red"}


def test_a_label_on_a_copy_stays_until_its_cell_is_emptied(run, tmp_path):
    shutil.copy(tmp_path / "flat/0.png", tmp_path / "flat/7.png")
    assert run({7: "red", 1: "red"}) == run({7: "red", 1: "red"}) == {0: "red", 1: "red"}
    assert run({1: "red"}) == {1: "red"}


def test_emptying_two_sources_leaves_the_label_from_before_both(run, tmp_path):
    run({})
    with reopened(tmp_path / "run") as loop:
        store = loop.store
        for label, source in (("red", "sheet 0"), ("blue", "folder"), ("blue", "data.labels")):
            store.append([Answer(5, label, source=source)])
        store.withdraw({"folder": {5}, "data.labels": {5}})
        assert store.log.labels == {5: "red"}
