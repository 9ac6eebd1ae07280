"""A run's classes, from Python."""

import logging
from collections.abc import Iterable, Mapping
from os import PathLike

from deepal.api.run import Result, folder_of
from deepal.data.source import class_names
from deepal.store import RunFolder
from deepal.store.committing import change_classes

log = logging.getLogger(__name__)


def classes(
    run: str | PathLike[str] | Result,
    *,
    add: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    remove: str | Iterable[str] = (),
    trust: bool = False,
) -> dict[str, int]:
    """Each class of the `run` with its count of labels, after any changes.

    run: the run folder, or what `deepal.run` returned.
    add: new names. rename: old names to new ones; a name that exists merges the two.
    remove: classes whose images are then asked for again. They are done in this order.
    trust: also call the plug-ins that the run folder names.
    """
    root = folder_of(run, trust)
    renamed = [*map(class_names, dict(rename or {}).items())]
    added, removed = (class_names([x] if isinstance(x, str | int) else x) for x in (add, remove))
    if added or renamed or removed:
        log.info(change_classes(root, added, renamed, removed))
    return dict(RunFolder(root).class_counts())
