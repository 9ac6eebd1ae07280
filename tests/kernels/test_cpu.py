"""What is particular to the Numba back end: threads, forks, the disk cache and old CPUs."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import deepal
from deepal.kernels import SCORES, cpu
from deepal.kernels.cpu import launch


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(launch, "MIN_PIECE", 1)


def test_pieces_cover_the_items_once_on_torchs_number_of_threads(three_threads):
    pieces, workers, together = [], set(), threading.Barrier(3, timeout=60)

    def work(start, stop):
        if threading.get_ident() not in workers:
            workers.add(threading.get_ident())
            together.wait()
        pieces.append(range(start, stop))

    launch.spread(work, 1001, cost=1, step=16)
    assert sorted(item for piece in pieces for item in piece) == list(range(1001))
    assert {piece.start % 16 for piece in pieces} == {0}
    assert len(workers) == 3


@pytest.mark.parametrize("classes", [10, 203])
def test_threads_change_no_bit(request, classes):
    logits = torch.randn(3, 301, classes)
    alone = cpu.score(logits, SCORES)
    request.getfixturevalue("three_threads")
    torch.testing.assert_close(cpu.score(logits, SCORES), alone, rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_score(three_threads):
    logits = torch.randn(3, 301, 10)
    expected = cpu.score(logits, ["entropy"])["entropy"].tolist()

    def check():
        assert cpu.score(logits, ["entropy"])["entropy"].tolist() == expected

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_offsets_past_two_to_the_31(tmp_path, assert_matches_scipy):
    sparse_file = np.memmap(tmp_path / "logits", np.float16, "w+", shape=2**31 + 64)
    logits = torch.from_numpy(sparse_file).as_strided((2, 2, 10), (2**31, 10, 1))
    logits.copy_(torch.randn(2, 2, 10))
    assert_matches_scipy(cpu.score(logits, SCORES), logits)
    (tmp_path / "logits").unlink()


def score_in_a_new_process(logits, folder, **environment):
    """The scores, and how many compiled kernels came from the disk."""
    torch.save(logits, folder / "logits.pt")
    program = (
        "import torch; from deepal.kernels import SCORES, cpu;"
        "scores = cpu.score(torch.load('logits.pt'), SCORES);"
        "torch.save((scores, len(cpu.logits.score_items.stats.cache_hits)), 'scores.pt')"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(deepal.__file__).parents[1])} | environment
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)
    return torch.load(folder / "scores.pt")


def test_a_second_process_loads_the_kernel_from_the_disk(tmp_path):
    logits = torch.randn(2, 3, 4)
    expected = cpu.score(logits, SCORES)
    scores, hits = score_in_a_new_process(logits, tmp_path)
    torch.testing.assert_close(scores, expected, rtol=0, atol=0)
    assert hits == 1


@pytest.mark.slow
def test_with_no_folder_to_write_on_a_cpu_without_avx(tmp_path, assert_matches_scipy):
    # Permissions do not stop root, but a file where each cache folder would go does.
    package = tmp_path / "deepal"
    shutil.copytree(Path(deepal.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    blocker = package / "kernels" / "cpu" / "__pycache__"
    blocker.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))

    # Such a CPU converts float16 by integer arithmetic, so try every bit pattern.
    values = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    logits = torch.stack([values, values.roll(1)], -1)[None]
    logits = torch.cat([logits, logits.flip(-1).clamp(-1, 1)])
    scores, _ = score_in_a_new_process(logits, tmp_path, NUMBA_CPU_NAME="generic", **folders)
    assert_matches_scipy(scores, logits)
    assert not list(tmp_path.rglob("*.nbi"))
