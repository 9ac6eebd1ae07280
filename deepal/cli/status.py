"""`deepal status`."""

import argparse
from dataclasses import astuple
from pathlib import Path
from typing import Any

MOST_DOUBTS = 50


def register(commands: Any) -> None:
    about = "say where a run stands, and what to do next"
    parser = commands.add_parser("status", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument(
        "--doubts", action="store_true", help="list the labels that the model most doubts"
    )
    parser.set_defaults(handler=_status)


def _status(arguments: argparse.Namespace) -> None:
    from deepal.reporting.status import describe
    from deepal.store import RunFolder

    print(describe(RunFolder(arguments.run)))
    if arguments.doubts:
        _list_doubts(arguments.run)


def _list_doubts(root: Path) -> None:
    from deepal.evaluation.label_errors import label_errors
    from deepal.labelers.existing import DOUBTS
    from deepal.store.events import DoubtsListed
    from deepal.store.tables import write_csv
    from deepal.wiring.reopen import reopened

    with reopened(root) as loop:  # Opening reads the last doubts.csv.
        doubts = label_errors(loop.trainer, MOST_DOUBTS)
        header = ("id", "key", "current", "probability", "guess", "label")
        write_csv(root / DOUBTS, header, ((*astuple(doubt), "") for doubt in doubts))
        loop.store.commit(DoubtsListed())
    if not doubts:
        print("\nThe model doubts none of the labels.")
        return
    print("\nLabels that a model trained without them disputes:")
    for doubt in doubts[:10]:
        print(f"  {doubt.key}: {doubt.current} ({doubt.probability:.0%}), or {doubt.guess}?")
    print(
        f"The {len(doubts)} most doubted are in {root / DOUBTS}.\n"
        "To correct one, fill in its label there and repeat the run's command."
    )
