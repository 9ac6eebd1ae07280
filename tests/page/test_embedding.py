"""One command opens the page, which embeds the pool behind the labelling."""

import re
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from deepal import UserError
from deepal.features import Encoder
from deepal.store import RunFolder
from tests.page.tab import Tab, truth

# The page's own program, but that its background thread hangs in the middle of its fourth part.
HANGING = """
import sys, threading
from deepal.wiring import run_data
from deepal.cli import main
from deepal.features import Encoder, backlog, encoder

run_data.FIRST_SAMPLE = backlog.FIRST_SAMPLE = 20
encoder.cores, embed, parts = lambda: 1, Encoder.embed_images, threading.Semaphore(3)

def hanging(*arguments):
    if threading.current_thread().name == "embedding":
        parts.acquire()
    return embed(*arguments)

Encoder.embed_images = hanging
main(sys.argv[1:])
"""


@pytest.fixture
def settings(vit, oblong, tmp_path, monkeypatch):
    for module in ("wiring.run_data", "features.backlog"):
        monkeypatch.setattr(f"deepal.{module}.FIRST_SAMPLE", 20)
    (tmp_path / "pool").mkdir()
    for path in oblong.glob("train/*/*"):
        path.rename(tmp_path / "pool" / f"{path.parent.name}-{path.name}")
    data = {"data.path": str(tmp_path / "pool"), "data": "folder", "data.classes": ["red", "blue"]}
    model = {"model": "hf", "model.pretrained": str(vit), "device": "cpu"}
    return data | model | {"loop.initial": 4, "loop.batch": 4, "train.steps": 10}


@pytest.fixture
def behind(monkeypatch):
    """Holds the background thread until `set`. It then raises any `error`."""
    gate, embed = threading.Event(), Encoder.embed_images
    gate.error = None

    def held(*arguments):
        if threading.current_thread().name == "embedding" and gate.wait(60) and gate.error:
            raise gate.error
        return embed(*arguments)

    monkeypatch.setattr(Encoder, "embed_images", held)
    return gate


def until(tab, reached):
    while not reached(progress := tab.settled()["embedding"]):
        time.sleep(0.01)
    return progress


def test_labelling_goes_on_while_the_pool_is_embedded(settings, behind, serve, tmp_path):
    tab = serve(run := tmp_path / "run", settings)
    tab.label_batch()
    state = tab.settled()
    assert state["round"] == 1 and 24 <= state["embedding"]["done"] <= 25
    behind.set()
    assert until(tab, lambda progress: progress["done"] == 60)["of"] == 60
    assert tab.settled()["items"] == state["items"]
    tab.label_batch()
    tab.settled()
    assert RunFolder(run).embedded == [20, 24, 60]


def test_an_error_behind_the_labelling_is_shown(settings, behind, serve, tmp_path):
    behind.error = UserError("The disk is full.")
    behind.set()
    tab = serve(tmp_path / "run", settings)
    assert until(tab, lambda progress: progress["error"])["error"] == "The disk is full."
    tab.label_batch()
    assert tab.settled()["round"] == 1


def words_of(settings):
    return [f"{key}={value}".replace("'", "") for key, value in settings.items()]


@pytest.mark.slow
def test_a_kill_loses_nothing_and_the_same_command_goes_on(
    settings, serve, tmp_path, embedded, logged, plain_features, cli
):
    run = tmp_path / "run"
    command = [sys.executable, "-c", HANGING, "label", run, *words_of(settings)]
    with subprocess.Popen([*command, "--no-browser", "--port=0"], stdout=subprocess.PIPE) as server:
        try:
            found = next(
                filter(None, (re.search(rb"(http\S+)\?token=(\S+)", s) for s in server.stdout))
            )
            address, token = (part.decode() for part in found.groups())
            with Tab(base_url=address, params={"token": token}, timeout=60, trust_env=False) as tab:
                first, *rest = tab.settled()["items"]
                assert not tab.change(first, truth(first))
                done = until(tab, lambda progress: progress["done"] >= 32)["done"]
        finally:
            server.kill()
    query = RunFolder(run).queries[0]

    status, said, _ = cli("run", *words_of(settings), f"out={run}")
    assert status == 0 and "Waiting for labels" in said and not embedded
    tab = serve(run, settings)
    until(tab, lambda progress: progress["done"] == 60)
    assert tab.settled()["items"] == rest and logged() == [(first["key"], truth(first))]
    assert RunFolder(run).queries[0] == query and len(embedded) == 60 - done
    assert cli("embed", *words_of(settings), "out=features")[0] == 0 and len(embedded) == 60 - done
    expected = plain_features(sorted((tmp_path / "pool").iterdir()))
    np.testing.assert_allclose(np.load(tmp_path / "features/x_train.npy"), expected, atol=0.06)


def test_a_folder_that_is_no_run_says_how_to_start_one(cli, tmp_path):
    status, _, said = cli("label", "new", "loop.budget=5", "--port=0")
    assert status == 2 and "data=folder data.path=FOLDER" in said
    status, _, said = cli("label", "new", "data=folder", "data.path=absent", "--port=0")
    assert status == 2 and "absent is not a folder" in said and not (tmp_path / "new").exists()
