import gc
import os
import subprocess
import sys

import pytest

from deepal import UserError
from deepal.data import load_folder
from deepal.data.cache import Decoded

# An entry of 40 images of this side takes 0.12 MB, and its small files a little more.
SIDE = 32


@pytest.fixture
def entry(photos, tmp_path, monkeypatch):
    """Opens the n-th of several entries of one size, in a cache with room for two."""
    monkeypatch.setenv("DEEPAL_CACHE_GB", "0.00033")
    files = load_folder(photos).train

    def filled(n):
        cached = Decoded(files.at((SIDE + n, SIDE - n)), tmp_path / "cache")
        cached.fill_all()
        return cached

    return filled


def closed(cached, used_at):
    folder = cached.folder
    del cached
    gc.collect()
    for file in folder.iterdir():
        os.utime(file, (used_at, used_at))
    return folder


def test_what_was_used_longest_ago_goes_first(entry):
    first, second = closed(entry(0), 1000), closed(entry(1), 2000)
    entry(0)  # Reading counts as a use.
    third = entry(2).folder
    assert (first.exists(), second.exists(), third.exists()) == (True, False, True)


def test_what_is_in_use_stays_and_the_excess_is_told(entry, caplog):
    held = [entry(n) for n in range(3)]
    assert all(any(cached.folder.glob("*.small")) for cached in held)
    assert "over its cap" in caplog.text and "DEEPAL_CACHE_GB" in caplog.text


def test_another_process_holds_its_entry_until_it_dies(entry):
    old = closed(entry(0), 1000)
    script = "import sys, pathlib, deepal.data.eviction as e; "
    script += "held = e.hold(pathlib.Path(sys.argv[1]), 0); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, old], **pipes) as other:
        other.stdout.readline()
        held = entry(1), entry(2)
        assert old.exists()
        other.kill()
    assert entry(3) not in held and not old.exists()


def test_other_files_in_the_caches_folder_are_left_alone(entry, tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPAL_CACHE_GB", "0")
    others = [tmp_path / "cache" / name / "rows.npy" for name in ("pixels/mine", "features-a/b")]
    for file in others:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    entry(0)
    assert all(file.exists() for file in others)


@pytest.mark.parametrize("cap", ["20GB", "-1", "nan"])
def test_a_cap_that_is_no_size_is_refused(entry, monkeypatch, cap):
    monkeypatch.setenv("DEEPAL_CACHE_GB", cap)
    with pytest.raises(UserError, match="Give a number of gigabytes"):
        entry(0)


@pytest.mark.parametrize(
    "name", ["index/" + "a" * 24, "downloads/" + "a" * 24, f"features-{'a' * 24}-0/parts"]
)
def test_the_cap_covers_every_kind_of_entry(name, entry, tmp_path):
    (folder := tmp_path / "cache" / name / "inner").mkdir(parents=True)
    (folder / "file").write_bytes(bytes(300_000))
    entry(0)
    assert not folder.parent.exists()
