"""Comparing runs, from Python."""

import logging
from os import PathLike
from pathlib import Path

from deepal.api.run import Result, folder_of
from deepal.config import checks
from deepal.reporting.report import build_report

log = logging.getLogger(__name__)


def report(
    folder: str | PathLike[str] | Result, *, target: float | None = None, trust: bool = False
) -> Path:
    """Write report.html and summary.csv for the runs in `folder`. Returns the path of the first.

    target: count the labels needed for this accuracy, in place of random's final one.
    trust: also call the plug-ins that the runs name, to load their data for thumbnails.
    """
    checks.flag("trust", trust)
    root = folder_of(folder)
    log.info(build_report(root, target, trust))
    return root / "report.html"
