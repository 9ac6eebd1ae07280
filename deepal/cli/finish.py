"""`deepal finish`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "label a run's whole pool, within a stated share of errors"
    parser = commands.add_parser(
        "finish",
        help=about,
        description=f"{about.capitalize()}. The model labels where it is sure, and the run's "
        "labeler the rest. The same command again resumes.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--error", type=float, required=True, metavar="E", help="such as 0.03")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.set_defaults(handler=_finish)


def _finish(arguments: argparse.Namespace) -> None:
    from deepal.api.finish import finish

    finish(arguments.run, error=arguments.error, out=arguments.out)
