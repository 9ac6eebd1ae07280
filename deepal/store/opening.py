"""Starting a run in a folder, or taking up the one that is there."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from deepal import __version__
from deepal.config.run_config import RunConfig
from deepal.data import Data
from deepal.data.encoded import ImageSource
from deepal.errors import UserError
from deepal.store import migrate
from deepal.store.classes import Classes
from deepal.store.committing import locked
from deepal.store.event_log import start_log
from deepal.store.events import ClassesSet, DataRead
from deepal.store.folder import RunFolder, is_run
from deepal.store.items import ITEMS, ItemTable
from deepal.store.reconcile import Match
from deepal.store.resuming import require_labels_fit, require_same_groups, resumed
from deepal.store.schemas import DataRecord
from deepal.store.tables import require_replaceable, starts_with
from deepal.store.views import CONFIG_HEADING, save_config
from deepal.store.writer import Items, Store


@contextmanager
def existing_run(root: Path) -> Iterator[RunFolder | None]:
    """The run in `root`, under its lock. None if there is none yet, and nothing is touched."""
    if is_run(root):
        with locked(root):
            yield RunFolder(root)
    else:
        yield None


@contextmanager
def open_store(
    root: Path,
    before: RunFolder | None,
    config: RunConfig,
    read: DataRead,
    classes: Classes,
    match: Match,
    items: Items,
) -> Iterator[Store]:
    """Record the config, the data and its classes, or check them against the `existing_run`."""
    with nullcontext() if before else locked(root):
        if before:
            commit = resumed(before, read, classes, config, match)
            require_labels_fit(before, match, len(items.shown), classes)
            require_same_groups(before, items.groups)
            migrate.upgrade(root)
        else:
            _require_vacant(root)
        match.save_keys(before.item_table if before else ItemTable(root / ITEMS))
        save_config(
            root, config.changed({"accept_changes": False, "loop.proceed": False, "out": root})
        )
        if not before:
            start_log(root, [read, ClassesSet(classes.record()), *match.events])
        try:
            store = Store(root, items)
            store.commit(*(commit + match.events if before else []))
            store.identify([*store.log.latest, *store.asked(store.round)], match.touched)
            store.commit(*store.grouping(store.held_out))
            yield store
        except Exception as error:
            if is_run(root):
                raise
            raise UserError(
                f"{root} was moved or deleted while the run went on. Its labels went with it.\n"
                "Set out to where it is now, and run the command again."
            ) from error


def described(data: Data) -> DataRecord:
    """What a run records of its data, as that was loaded, and of the libraries."""
    versions = {"deepal": __version__, "python": platform.python_version()}
    files = data.train if isinstance(data.train, ImageSource) else None
    return {
        "versions": versions | {name: version(name) for name in ("torch", "lightning", "numpy")},
        "items": len(data.train),
        "fingerprint": data.fingerprint(),
        "images": {"size": list(files.size), "mirrors": data.mirrors} if files else None,
    }


def _require_vacant(root: Path) -> None:
    if is_run(root):
        raise UserError(f"Another process has just started a run in {root}. Try again.")
    names = "labels.jsonl", "metrics.csv", "model.safetensors", "rounds", "config.yaml"
    # A crash before the first commit leaves only our own config.yaml, which may be replaced.
    require_replaceable(root, names, lambda file: starts_with(file, CONFIG_HEADING))
