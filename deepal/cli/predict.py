"""`deepal predict`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "classify new images with a run's model"
    parser = commands.add_parser("predict", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("path", metavar="PATH", help="images, tables, shards, .npy or .npz")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument("--probabilities", action="store_true", help="a column for each class")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.set_defaults(handler=_predict)


def _predict(arguments: argparse.Namespace) -> None:
    from deepal.api.trained import predict

    options = {name: getattr(arguments, name) for name in ("out", "probabilities", "device")}
    count = predict(arguments.run, arguments.path, **options)
    print(f"{count:,} predictions are in {arguments.out}.")
