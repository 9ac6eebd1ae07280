"""A commit counts whole or not at all, and the views follow from the log."""

import json

import pytest

import deepal
from deepal.store import RunFolder
from deepal.store.committing import WritableRun
from deepal.store.events import Answered, Stopped


def answered(*ids):
    return Answered([{"id": id, "key": str(id), "label": "猫\u2028", "round": 0} for id in ids])


@pytest.fixture
def root(blobs, tmp_path):
    deepal.run("linear", blobs, labeler="files", out=tmp_path, verbose=False)
    return tmp_path


def test_a_commit_that_is_cut_anywhere_counts_not_at_all(root):
    log, view = root / "events.jsonl", root / "labels.jsonl"
    before = log.read_bytes()
    WritableRun(root).commit(answered(1, 2), Stopped("why"))
    whole = log.read_bytes()
    assert RunFolder(root).log.labels == {1: "猫\u2028", 2: "猫\u2028"}
    for cut in range(len(whole) - 1, len(before), -9):
        log.write_bytes(whole[:cut]), view.unlink()
        WritableRun(root).commit(answered(3))
        run = RunFolder(root)
        assert ([*run.log.labels], run.stopped) == ([3], None)
        assert json.loads(view.read_bytes())["id"] == 3


def test_a_view_that_a_crash_cut_short_is_completed(root):
    WritableRun(root).commit(answered(1, 2))
    whole = (view := root / "labels.jsonl").read_bytes()
    view.write_bytes(whole[:-20])
    WritableRun(root)
    assert view.read_bytes() == whole


def test_an_edited_view_is_not_written_over(root):
    WritableRun(root).commit(answered(1))
    (view := root / "labels.jsonl").write_text(edited := '{"id": 1, "label": "other"}\n')
    with pytest.raises(deepal.UserError, match="is only a copy"):
        WritableRun(root)
    assert view.read_text() == edited


@pytest.mark.parametrize(
    "garbage", [b"{oops", b"[" * 5000, b'[{"event": "Other"}]', b"\xff"], ids=range(4)
)
def test_a_damaged_line_is_named_and_left_alone(root, garbage):
    first, rest = (log := root / "events.jsonl").read_bytes().split(b"\n", 1)
    log.write_bytes(raw := b"\n".join([first, garbage, rest]))
    with pytest.raises(deepal.UserError, match="line 2 is damaged"):
        WritableRun(root)
    assert log.read_bytes() == raw


def test_a_log_that_changes_under_its_writer_is_left_as_it_is(root):
    run = WritableRun(root)
    (log := root / "events.jsonl").write_bytes(edited := log.read_bytes() + b"[]\n")
    with pytest.raises(deepal.UserError, match="was changed"):
        run.commit(answered(1))
    assert log.read_bytes() == edited
