"""How every benchmark takes a time, and says where it took it."""

import json
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats


def seconds(work: Callable[[], object], device: str = "cpu", calls: int = 1) -> float:
    """The wall-clock time of one call, as a mean of `calls` that the device has finished."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def median_seconds(work: Callable[[], object], device: str = "cpu", repeats: int = 5) -> float:
    """The median of `repeats` timings, after one call that compiles and warms up."""
    work()
    calls = 10 if device == "cuda" else 1  # queued launches hide Python's time, as in a real pass
    return statistics.median(seconds(work, device, calls) for _ in range(repeats))


def describe_machine(device: str = "cpu") -> dict[str, str | int]:
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


def interval(values: Any) -> str:
    """The mean, with half the width of its 95% t interval."""
    return f"{np.mean(values):+.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def write_json(path: Path, results: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
