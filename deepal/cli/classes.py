"""`deepal classes`."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "classes",
        help="list or change a run's classes",
        description="List a run's classes, or change them. The labels follow. "
        "Each flag may be repeated. Additions come first, then renames, then removals.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    several = {"action": "append", "default": []}
    parser.add_argument("--add", metavar="NAME", **several)
    parser.add_argument(
        "--rename", nargs=2, metavar=("OLD", "NEW"), help="onto a class, it merges", **several
    )
    parser.add_argument("--remove", metavar="NAME", help="its images are asked again", **several)
    parser.set_defaults(handler=_classes)


def _classes(arguments: argparse.Namespace) -> None:
    from deepal.store import RunFolder
    from deepal.store.committing import change_classes

    changes = arguments.add, arguments.rename, arguments.remove
    if any(changes):
        print(change_classes(arguments.run, *changes), end="\n\n")
    counts: Counter[str] = RunFolder(arguments.run).class_counts()
    for name, count in counts.items():
        print(f"{count:7,}  {name}")
