"""Comparing runs, from Python."""

import logging
from os import PathLike
from pathlib import Path

from deepal.api.run import Result, folder_of
from deepal.reporting.build import build_report

log = logging.getLogger(__name__)


def report(folder: str | PathLike[str] | Result, *, target: float | None = None) -> Path:
    """Write report.html and summary.csv for the runs in `folder`. Returns the path of the first.

    target: count the labels needed for this accuracy, in place of random's final one.
    """
    root = folder_of(folder)
    log.info(build_report(root, target))
    return root / "report.html"
