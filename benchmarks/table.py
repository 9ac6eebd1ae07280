"""The time and the memory that opening a run takes, as a Parquet table of paths grows.

The paths lead, through links, to a thousand small images. The run picks from a subset, so the
figures are of the table alone. Memory is the process's peak RssAnon. Needs Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

IMAGES = 1000


def write_table(folder: Path, rows: int) -> Path:
    if not (images := folder / "images").exists():
        images.mkdir()
        for n, pixels in enumerate(np.random.default_rng(0).integers(256, size=(IMAGES, 8, 8, 3))):
            Image.fromarray(pixels.astype(np.uint8)).save(images / f"photo-{n:04d}.png")
    schema, path = pa.schema({"path": "string", "label": "string"}), folder / f"{rows}.parquet"
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, 100 * IMAGES):
            numbers = range(start, min(start + 100 * IMAGES, rows))
            for link in {folder / f"camera-{n // IMAGES:06d}" for n in numbers[::IMAGES]}:
                link.is_symlink() or link.symlink_to(images)
            paths = [f"camera-{n // IMAGES:06d}/photo-{n % IMAGES:04d}.png" for n in numbers]
            writer.write_table(pa.table([paths, [f"class {n % 10}" for n in numbers]], schema))
    return path


def open_run(table: Path, out: Path) -> dict[str, float]:
    """In this process, after its imports."""
    from deepal.config import presets
    from deepal.config.run_config import RunConfig
    from deepal.wiring.builder import RunBuilder

    groups = {"data": "table", "model": "mlp", "strategy": "margin"}
    chosen = presets.chosen("run", {g: (c, presets.preset(g, c)) for g, c in groups.items()})
    given = {"data.path": str(table), "cache": f"{out}-cache", "loop.subset": 1000}
    given |= {"loop.budget": 40, "train.steps": 5, "device": "cpu"}
    config, peak = RunConfig.parse(presets.overridden(chosen, given)), [0]

    def watch() -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], 1024 * int(status.partition("RssAnon:")[2].split()[0]))
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    with RunBuilder(config).open(out) as loop:
        found = {"seconds": time.perf_counter() - started, "bytes": peak[0]}
        assert loop.run() and len(loop.store.log.labels) == 40
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--open", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.open:
        print(json.dumps(open_run(*options.open)))
        return
    found: dict[str, list[dict[str, float]]] = {"the first time": [], "later": []}
    with tempfile.TemporaryDirectory() as scratch:
        for rows in options.rows:
            table, out = write_table(Path(scratch), rows), Path(scratch, f"run-{rows}")
            for times in found.values():
                words = [sys.executable, "-m", "benchmarks.table", "--open", table, out]
                times.append(json.loads(subprocess.check_output(words).splitlines()[-1]))
    print(
        "| opening | {:,} rows | {:,} | ratio | bytes for each further row |".format(*options.rows)
    )
    for name, (small, large) in found.items():
        cells = (f"{one['seconds']:.1f} s, {one['bytes'] / 1e6:.0f} MB" for one in (small, large))
        growth = (large["bytes"] - small["bytes"]) / (options.rows[1] - options.rows[0])
        ratio = large["seconds"] / small["seconds"]
        print(f"| {name} | {' | '.join(cells)} | {ratio:.1f} | {growth:.0f} |")


if __name__ == "__main__":
    main()
