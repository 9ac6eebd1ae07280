"""`train.final` on photos, with DINOv2: what each method gains on the test set, and its time.

The run's figure must be that of the model which `predict` then uses.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import deepal
from benchmarks.timing import describe_machine, write_json

DRIFT = 0.03  # The run may test in mixed precision, and predict need not.


def measure(options: argparse.Namespace, scratch: Path) -> dict[str, dict[str, float]]:
    def run(method: str | None) -> dict[str, float]:
        out = scratch / (method or "frozen")
        if method:
            shutil.copytree(scratch / "frozen", out)
        settings = {"model.name": options.model, "train.final": method}
        given = {"budget": options.budget, "device": options.device, "settings": settings}
        last = deepal.run("dinov2", options.photos, out=out, verbose=False, **given).history[-1]
        rows = deepal.predict(out, options.photos / "test", device=options.device)
        found = {name: last.get(name) or 0 for name in ("accuracy", "final_kept", "final_s")}
        found["predict"] = sum(Path(key).parent.name == label for key, label, _ in rows) / len(rows)
        print(
            f"{out.name}: {found['accuracy']:.1%} by the run, {found['predict']:.1%} by predict",
            f"after {found['final_s']:.0f} s, {'kept' if found['final_kept'] else 'not kept'}"
            * bool(method),
            flush=True,
        )
        return found

    return {method or "frozen": run(method) for method in (None, "lora", "full")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("model", help="DINOv2's name on the hub, or its folder")
    parser.add_argument("--budget", type=int, default=40)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(options, Path(scratch))
    if options.json:
        write_json(options.json, {"machine": describe_machine(options.device)} | found)
    if any(abs(one["predict"] - one["accuracy"]) > DRIFT for one in found.values()):
        sys.exit("predict and the run's own test disagree, so they use different models.")


if __name__ == "__main__":
    main()
