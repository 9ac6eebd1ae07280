"""`deepal predict`."""

import argparse
from pathlib import Path
from typing import Any

HEADER = ("key", "label", "confidence")


def register(commands: Any) -> None:
    about = "classify new images with a run's model"
    parser = commands.add_parser("predict", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("path", type=Path, metavar="PATH", help="a folder, an image, .npy or .npz")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.set_defaults(handler=_predict)


def _predict(arguments: argparse.Namespace) -> None:
    from deepal.build.reopen import follow_classes
    from deepal.deploy.predict import predict_path
    from deepal.deploy.trained import load_trained
    from deepal.runtime.devices import choose_device
    from deepal.store.tables import require_replaceable, write_csv

    out, device = arguments.out, choose_device(arguments.device)
    require_replaceable(out, HEADER)
    follow_classes(arguments.run)
    rows = predict_path(load_trained(arguments.run), arguments.path, device)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, HEADER, rows)
    print(f"{len(rows):,} predictions are in {out}.")
