"""`deepal report`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "compare the runs in a folder, in report.html and summary.csv"
    parser = commands.add_parser("report", help=about, description=about.capitalize() + ".")
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds runs, at any depth")
    parser.add_argument(
        "--target",
        type=float,
        metavar="ACC",
        help="count the labels needed for this accuracy (default: random's final accuracy)",
    )
    parser.set_defaults(handler=_report)


def _report(arguments: argparse.Namespace) -> None:
    from deepal.reporting.report import build_report

    print(build_report(arguments.folder.expanduser(), arguments.target, arguments.trust))
