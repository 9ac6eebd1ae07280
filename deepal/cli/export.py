"""`deepal export`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "save a run's model so that it works without deepal, and its labels"
    parser = commands.add_parser("export", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.set_defaults(handler=_export)


def _export(arguments: argparse.Namespace) -> None:
    from deepal.build.reopen import follow_classes
    from deepal.deploy.export import export

    out = arguments.out
    follow_classes(arguments.run)
    export(arguments.run, out)
    print(f"{out} holds model.pt2, its class names in model.json, and labels.csv.")
    print(f"Load it with torch.export.load({str(out / 'model.pt2')!r}).module().")
    if (out / "predict.py").exists():
        print(f"Or classify images with: python {out / 'predict.py'} IMAGE…")
