"""A run's classes, from Python."""

import logging
from collections.abc import Iterable, Mapping
from os import PathLike

from deepal.runtime import paths
from deepal.store import RunFolder
from deepal.store.reclassing import change_classes

log = logging.getLogger(__name__)


def classes(
    run: str | PathLike[str],
    *,
    add: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    remove: str | Iterable[str] = (),
) -> dict[str, int]:
    """Each class of the `run` folder with its count of labels, after any changes.

    add: new names. rename: old names to new ones; a name that exists merges the two.
    remove: classes whose images are then asked for again. They are done in this order.
    """
    root = paths.local(run)
    added, removed = ([names] if isinstance(names, str) else [*names] for names in (add, remove))
    if added or rename or removed:
        log.info("\n".join(change_classes(root, added, [*(rename or {}).items()], removed)))
    return dict(RunFolder(root).class_counts())
