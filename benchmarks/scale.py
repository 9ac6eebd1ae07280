"""How time and private memory grow with a memory-mapped pool of 64 float16 features.

Each measurement is a real run in a process of its own. It trains on 100 labels and then selects
100 more. Private memory is the peak of RssAnon, which leaves out the mapped file. Linux only.
"""

import argparse
import json
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import describe_machine, write_json

WIDTH, CLASSES, BLOCK = 64, 10, 250_000
STRATEGIES = ("margin", "kl_consensus")


def make_pool(folder: Path, rows: int, device: str, width: int = WIDTH) -> Path:
    """Ten overlapping Gaussian classes, written a block at a time."""
    import torch

    folder.mkdir()
    if (needed := rows * (2 * width + 1)) > shutil.disk_usage(folder).free:
        raise SystemExit(
            f"{rows:,} items take {needed / 1e9:.1f} GB, which {folder} has no room for. "
            "Lower --rows, or set TMPDIR to a larger disk."
        )
    x = np.lib.format.open_memmap(folder / "x_train.npy", "w+", np.float16, (rows, width))
    y = np.lib.format.open_memmap(folder / "y_train.npy", "w+", np.uint8, (rows,))
    torch.manual_seed(0)
    centres = 3.2 / width**0.5 * torch.randn(CLASSES, width, device=device)
    for start in range(0, rows, BLOCK):
        labels = torch.randint(CLASSES, (min(BLOCK, rows - start),), device=device)
        block = centres[labels] + torch.randn(len(labels), width, device=device)
        x[start : start + BLOCK], y[start : start + BLOCK] = block.half().cpu(), labels.cpu()
    if device == "cpu":  # Or the kernel's writing would take cores from the measured process.
        x.flush()
    return folder


def status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0


def child(folder: str, device: str, cap: int, rounds: int, strategies: list[str]) -> None:
    """The measured process. It prints one line of JSON."""
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    import deepal

    peaks = {"RssAnon": 0, "VmData": 0}

    def watch() -> None:
        while True:
            peaks.update({field: max(peak, status_bytes(field)) for field, peak in peaks.items()})
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    found: dict[str, Any] = {}
    for strategy in strategies:
        with tempfile.TemporaryDirectory() as out:
            sizes = {"initial": 100, "batch": 100, "budget": 100 * (2 + rounds)}
            options: dict[str, Any] = {"strategy": strategy, "device": device, "out": out} | sizes
            result = deepal.run("linear", folder, verbose=False, **options)
        # The first selection also loads the kernel.
        select_s = statistics.median(row["select_s"] for row in result.history[-max(rounds, 1) :])
        found[strategy] = {"select_s": select_s, "picks": list(result.labels)}
    print(json.dumps(found | peaks))


def measure(folder: Path, device: str, rounds: int, cap: int = 0) -> dict[str, Any]:
    arguments = (str(folder), device, cap, rounds, list(STRATEGIES))
    code = f"from benchmarks.scale import child; child{arguments!r}"
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def report(rows: int, found: dict[str, Any]) -> dict[str, Any]:
    times = {name: found[name]["select_s"] for name in STRATEGIES}
    rates = ", ".join(f"{n} {t:.3f} s ({rows / t / 1e6:.1f} M/s)" for n, t in times.items())
    print(f"{rows:>12,} items: {rates}; {found['RssAnon'] / 1e6:.0f} MB private", flush=True)
    return {"rows": rows, "private_bytes": found["RssAnon"]} | times


def growth(scratch: Path, rows: int, rounds: int) -> tuple[list[dict[str, Any]], int]:
    pools = {n: make_pool(scratch / str(n), n, "cpu") for n in (rows // 10, rows)}
    found = {n: measure(folder, "cpu", rounds) for n, folder in pools.items()}
    small, large = (report(n, found[n]) for n in pools)
    slower = ", ".join(f"{name} {large[name] / small[name]:.1f}×" for name in STRATEGIES)
    extra = (large["private_bytes"] - small["private_bytes"]) / (rows - rows // 10)
    print(f"10× the items: {slower} the time, and {extra:.2f} more bytes an item")

    # The cap leaves the process what it needs for the small pool, and a tenth more.
    return [small, large], int(1.1 * found[rows // 10]["VmData"])


def capped(scratch: Path, cap: int) -> None:
    rows = int(1.5 * cap / (2 * WIDTH))
    pool = make_pool(scratch / "capped", rows, "cpu")
    free, limited = (measure(pool, "cpu", 0, limit) for limit in (0, cap))
    sizes = f"A pool of {rows * 2 * WIDTH / 1e6:.0f} MB under an RLIMIT_DATA of {cap / 1e6:.0f} MB"
    if any(free[name]["picks"] != limited[name]["picks"] for name in STRATEGIES):
        raise SystemExit(f"{sizes} gave other picks than without the cap.")
    print(f"{sizes} gave the same picks as without the cap.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the items, and no cap")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rows", type=int, help="10 million on the CPU, 100 million on CUDA")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    rows = arguments.rows or (10**8 if arguments.device == "cuda" else 10**7)
    rows, rounds = (rows // 10, 1) if arguments.quick else (rows, 3)
    print(machine := describe_machine(arguments.device))
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.device == "cpu":
            results, cap = growth(Path(scratch), rows, rounds)
            if not arguments.quick:
                capped(Path(scratch), cap)
        else:
            pool = make_pool(Path(scratch, "pool"), rows, "cuda")
            results = [report(rows, measure(pool, "cuda", rounds))]
    if arguments.json:
        write_json(arguments.json, {"machine": machine, "pools": results})


if __name__ == "__main__":
    main()
