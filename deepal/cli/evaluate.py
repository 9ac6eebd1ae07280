"""`deepal evaluate`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "measure a run's model, class by class, on images that it was not trained on"
    parser = commands.add_parser("evaluate", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    labelled = "a labelled folder, table or .npz (default: the test set, or else the audit)"
    parser.add_argument("path", nargs="?", metavar="PATH", help=labelled)
    parser.add_argument("--audit", action="store_true", help="the audit, even beside a test set")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RUN/evaluation")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    # Parsed again from the words, so that the path may follow flags.
    parser.set_defaults(
        handler=lambda given: _evaluate(parser.parse_intermixed_args(given.words)), words=None
    )


def _evaluate(arguments: argparse.Namespace) -> None:
    from deepal.api.trained import evaluate

    options = {name: getattr(arguments, name) for name in ("audit", "out", "device")}
    found = evaluate(arguments.run, arguments.path, **options)
    print(f"{found.summary}\nSee {found.out / 'evaluation.html'}, and the CSV files beside it.")
