"""Starting a run in a folder, or taking up the one that is there."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from deepal import __version__
from deepal.config.run_config import RunConfig
from deepal.data import Data, Source
from deepal.data.encoded import ImageSource
from deepal.data.images import look
from deepal.errors import UserError
from deepal.store import migrate
from deepal.store.classes import Classes
from deepal.store.event_log import EVENTS, start_log
from deepal.store.events import ClassesSet, DataRead
from deepal.store.folder import RunFolder, is_run
from deepal.store.listing import Listing
from deepal.store.lock import locked
from deepal.store.resuming import require_labels_fit, resumed
from deepal.store.schemas import DataRecord
from deepal.store.views import CONFIG_HEADING, save_config
from deepal.store.writer import Store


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
    data: Data,
    listing: Listing,
    source: Source,
    classes: Classes,
    auto_model: bool,
) -> Iterator[Store]:
    """Record the config and the data, or check them against the `existing_run`.

    data: as it was loaded. listing: its pool, under this run's permanent ids.
    source: the same, and after it any items that the run has made.
    auto_model: whether `model=auto` chose the model.
    """
    read = DataRead(_describe(data), auto_model)
    with nullcontext() if before else locked(root):
        if before:
            commit = resumed(before, read, classes, config, listing)
            require_labels_fit(before, listing, len(source), classes)
            if before.stale_looks and isinstance(listing.loaded, ImageSource):
                _look_again(listing)
            migrate.upgrade(root)
        else:
            commit = []
            _require_vacant(root)
        if listing.catalog:
            listing.catalog.save(root)
        save_config(
            root, config.changed({"accept_changes": False, "loop.proceed": False, "out": root})
        )
        if not before:
            start_log(root, [read, ClassesSet(classes.record())])
        try:
            store = Store(root, source, data.classes, listing.array)
            store.commit(*commit)
            yield store
        except Exception as error:
            if is_run(root):
                raise
            raise UserError(
                f"{root} was moved or deleted while the run went on. Its labels went with it.\n"
                "Set out to where it is now, and run the command again."
            ) from error


def _describe(data: Data) -> DataRecord:
    versions = {"deepal": __version__, "python": platform.python_version()}
    files = data.train if isinstance(data.train, ImageSource) else None
    return {
        "versions": versions | {name: version(name) for name in ("torch", "lightning", "numpy")},
        "items": len(data.train),
        "fingerprint": data.fingerprint(),
        "images": {"size": list(files.size), "mirrors": data.mirrors} if files else None,
    }


def _look_again(listing: Listing) -> None:
    """Renew the pixel digests of the asked images that are in use."""
    assert listing.catalog
    catalog, source = listing.catalog, listing.source
    for id in catalog.looks.keys() - catalog.left_out.keys():
        catalog.looks[id] = look(source.file(id))


def _require_vacant(root: Path) -> None:
    if is_run(root):
        raise UserError(f"Another process has just started a run in {root}. Try again.")
    for name in ("labels.jsonl", "metrics.csv", "model.safetensors", "rounds", "config.yaml"):
        path = root / name
        # Our own config is all that a crash before the first commit leaves.
        ours = (
            name == "config.yaml"
            and path.is_file()
            and CONFIG_HEADING.encode() in path.read_bytes()
        )
        if path.exists() and not ours:
            raise UserError(
                f"{root} holds {name} but no {EVENTS}, so it is not a run to resume.\n"
                "Nothing was overwritten. Set out to a new folder."
            )
