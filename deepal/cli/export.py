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
    from deepal.api.export import export

    export(arguments.run, arguments.out)
    print(
        f"{arguments.out} holds model.pt2, its class names in model.json, and labels.csv.\n"
        'Load it with torch.export.load("model.pt2").module().'
    )
