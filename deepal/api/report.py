"""Comparing runs, from Python."""

import logging
from os import PathLike
from pathlib import Path

from deepal.reporting.build import build_report
from deepal.runtime import paths

log = logging.getLogger(__name__)


def report(folder: str | PathLike[str], *, target: float | None = None) -> Path:
    """Write report.html and summary.csv for the runs in `folder`. Returns the path of the first.

    target: count the labels needed for this accuracy, in place of random's final one.
    """
    root = paths.local(folder)
    log.info(build_report(root, target))
    return root / "report.html"
