"""Two nodes under torchrun, each in its own network namespace. Needs Linux, root and iproute2.

They embed tar shards, train and pick as one process does, and a killed node costs nothing but time.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.storage import MODELS, by_key, some_photos
from deepal.data import load_arrays
from deepal.store import RunFolder
from tests.packing import packed

NODES = [f"deepal-{os.getpid()}-{rank}" for rank in range(2)]
PATIENCE_S = 600


@contextmanager
def network() -> Iterator[None]:
    """The two see only each other."""

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    try:
        for node in NODES:
            ip(f"netns add {node}")
        ip(f"-n {NODES[0]} link add wire type veth peer name wire netns {NODES[1]}")
        for rank, node in enumerate(NODES):
            ip(f"-n {node} address add 10.77.0.{rank + 1}/24 dev wire")
            ip(f"-n {node} link set wire up")
            ip(f"-n {node} link set lo up")
        yield
    finally:
        for node in NODES:
            kill(node)
            subprocess.run(["ip", "netns", "delete", node], check=False)


def kill(node: str) -> None:
    listed = subprocess.run(["ip", "netns", "pids", node], capture_output=True, check=False)
    for pid in listed.stdout.split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


def on_both(*words: str, kill_when: Callable[[], object] | None = None) -> str:
    """What the first node said. kill_when: the second is killed once this holds."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=10.77.0.1", "--master-port=29500"]
    command = ["-m", "--", "deepal", *words]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as log:
        nodes = [
            subprocess.Popen(
                ["ip", "netns", "exec", node, *torchrun, f"--node-rank={rank}", *command],
                env=variables,
                stdout=log,
                stderr=log,
            )
            for rank, node in enumerate(NODES)
        ]
        if kill_when:
            while not kill_when() and nodes[0].poll() is None:
                time.sleep(0.02)
            kill(NODES[1])
        statuses = [node.wait(PATIENCE_S) for node in nodes]
        log.seek(0)
        said = log.read()
    assert all(statuses) if kill_when else not any(statuses), f"Exits {statuses}:\n{said}"
    assert not kill_when or "died, or cannot be reached" in said, said
    assert "embeds them too" not in said, said
    return said


def alone(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "deepal", *words], check=True, capture_output=True)


def check(settings: list[str]) -> None:
    def parts() -> dict[Path, int]:
        return {file: file.stat().st_ino for file in Path("cache").glob("*/parts/*/[!.]*.npy")}

    shared = [*settings, "cache=cache"]
    on_both("embed", *shared, "out=two", kill_when=lambda: len(parts()) >= 2)
    kept = parts()
    on_both("embed", *shared, "out=two")
    assert kept.items() < parts().items(), "A finished part was made again."
    alone("embed", *settings, "cache=other", "out=one")
    assert by_key(load_arrays("one").train) == by_key(load_arrays("two").train)
    print(
        f"Embedding: {len(kept)} of {len(parts())} parts outlived a killed node.",
        "The features are those of one process.",
    )

    words = ["run", *shared, "strategy=kl_consensus", "train.steps=100", "loop.budget=100"]
    on_both(*words, "out=run", kill_when=Path("run/metrics.csv").exists)
    logged = Path("run/labels.jsonl").read_bytes()
    on_both(*words, "out=run")
    run = RunFolder(Path("run"))
    assert Path("run/labels.jsonl").read_bytes().startswith(logged) and len(run.log.labels) == 100
    lost_at = len(logged.splitlines())
    print(f"Training: a node was killed at {lost_at} labels, and the same command went on to 100.")

    shutil.copytree("run", "copy")
    further = [*words[:-1], "loop.budget=120", "labeler=files"]
    on_both(*further, "out=run")
    alone(*further, "out=copy")
    two, one = ([*RunFolder(Path(name)).asked(run.round)] for name in ("run", "copy"))
    assert two == one and len(one) == 20, (two, one)
    print("Picking: from one checkpoint, two nodes pick the 20 images that one process does.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("--images", type=int, default=600)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, network():
        photos = some_photos(options.photos.absolute(), Path(scratch, "photos"), options.images)
        os.chdir(scratch)
        model = ["model=timm", f"model.name={MODELS['resnet18'][1]}", "device=cpu"]
        check([*packed(photos, "tar", each=100), *model, "train.precision=32"])


if __name__ == "__main__":
    main()
