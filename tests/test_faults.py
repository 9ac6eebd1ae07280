"""A short form of scripts/stress, and the guards that it relies on."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import deepal
from deepal.cli.messages import guarded
from deepal.data import load_folder
from deepal.data.cache import Decoded
from deepal.store.writer import Store

SMALL = {"strategy": "margin", "initial": 6, "batch": 6, "settings": {"train.steps": 5}}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and SIGKILL")
@pytest.mark.slow
def test_killed_runs_equal_their_twins():
    command = [sys.executable, "-m", "benchmarks.stress", "--part", "kills", "--kills", "40"]
    root = Path(__file__).parents[1]
    done = subprocess.run(
        [*command, "--match", "teacher"], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.count("ok ") == 3, done.stdout + done.stderr


@pytest.mark.parametrize(
    "spoil",
    [
        lambda saved: saved[:-40] + bytes([0x41]) * 40,
        lambda saved: saved.replace(b'"setup"', b'"setuq"'),
        lambda saved: saved.replace(b'"setup":"{', b'"setup":"('),
    ],
)
def test_one_wrong_byte_in_the_weights_is_noticed(spoil, blobs, tmp_path):
    whole = deepal.run("linear", blobs, budget=18, out=tmp_path / "whole", **SMALL)
    deepal.run("linear", blobs, budget=12, out=tmp_path / "run", **SMALL)
    weights = tmp_path / "run/model.safetensors"
    weights.write_bytes(spoil(weights.read_bytes()))
    assert (
        deepal.run("linear", blobs, budget=18, out=tmp_path / "run", **SMALL).labels == whole.labels
    )


def test_a_wrong_byte_in_the_cache_is_noticed(photos, tmp_path):
    files = load_folder(photos).train
    cached = Decoded(files, tmp_path)
    cached.sample(40)
    (part,) = cached.folder.glob("*.small")
    part.write_bytes(part.read_bytes()[:-1] + bytes([part.read_bytes()[-1] ^ 1]))
    assert np.array_equal(Decoded(files, tmp_path).sample(40), files.sample(40))


def test_a_run_folder_that_moves_away_is_not_made_again(blobs, tmp_path):
    def mover(items):
        (tmp_path / "run").rename(tmp_path / "moved")
        return [0] * len(items)

    with pytest.raises(deepal.UserError, match="was moved"):
        deepal.run("linear", blobs, labeler=mover, out=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


def test_a_move_is_named_at_the_very_end_of_a_round_too(blobs, tmp_path, monkeypatch):
    def moving(store, measures, finish=Store.finish_round):
        store.root.rename(tmp_path / "moved")
        finish(store, measures)

    monkeypatch.setattr(Store, "finish_round", moving)
    with pytest.raises(deepal.UserError, match="was moved"):
        deepal.run("linear", blobs, out=tmp_path / "run", **SMALL)


@pytest.mark.parametrize("name", ["events.jsonl", "items.arrow"])
def test_a_lost_file_is_named_and_nothing_is_bought_again(name, photos, tmp_path):
    deepal.run("linear", photos, budget=12, out=tmp_path / "run", **SMALL)
    (tmp_path / "run" / name).unlink()
    with pytest.raises(deepal.UserError, match=name):
        deepal.run("linear", photos, budget=12, out=tmp_path / "run", **SMALL)


def test_an_older_copy_of_the_log_is_noticed(blobs, tmp_path):
    deepal.run("linear", blobs, budget=12, out=tmp_path, **SMALL)
    log = tmp_path / "events.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))
    with pytest.raises(deepal.UserError, match="has lost some of its lines"):
        deepal.run("linear", blobs, budget=12, out=tmp_path, **SMALL)


@pytest.mark.parametrize("name", ["labels.jsonl", "metrics.csv", "manifest.json"])
def test_a_lost_view_is_written_again(name, photos, tmp_path):
    deepal.run("linear", photos, budget=12, out=tmp_path / "run", **SMALL)
    before = (view := tmp_path / "run" / name).read_bytes()
    view.unlink()
    deepal.run("linear", photos, budget=12, out=tmp_path / "run", **SMALL)
    assert view.read_bytes() == before


def test_a_damaged_manifest_is_written_again(blobs, tmp_path):
    deepal.run("linear", blobs, budget=12, out=tmp_path, **SMALL)
    before = (view := tmp_path / "manifest.json").read_bytes()
    view.write_bytes(before[:20])
    deepal.run("linear", blobs, budget=12, out=tmp_path, **SMALL)
    assert view.read_bytes() == before


def test_a_filled_sheet_is_never_overwritten_and_an_open_quote_hides_no_row(blobs, tmp_path):
    options = SMALL | {"labeler": "files", "out": tmp_path}
    deepal.run("linear", blobs, **options)
    sheet = tmp_path / "rounds/000/query.csv"
    sheet.write_text(filled := sheet.read_text().replace(",\n", ',1,"blurry\n', 1))
    with pytest.raises(deepal.UserError, match="row 2 opens a quote"):
        deepal.run("linear", blobs, **options)
    log = tmp_path / "events.jsonl"
    log.write_text("".join(x for x in log.read_text().splitlines(True) if '"Asked"' not in x))
    with pytest.raises(deepal.UserError, match="lacks its query"):
        deepal.run("linear", blobs, **options)
    assert sheet.read_text() == filled


def test_an_error_that_ctrl_c_causes_is_told_as_ctrl_c(capsys):
    def command():
        try:
            raise KeyboardInterrupt
        finally:
            raise deepal.UserError("")

    assert guarded(command) == 130 and "Stopped" in capsys.readouterr().err


def test_ctrl_c_in_a_finaliser_still_stops_the_command():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def command():
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)

    # A shell starts its background jobs deaf to Ctrl-C.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert guarded(command) == 130
    finally:
        signal.signal(signal.SIGINT, usual)
