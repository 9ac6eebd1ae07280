"""Starting a run in a folder, or taking up the one that is there."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from deepal import __version__
from deepal.config.run_config import RunConfig
from deepal.config.secrets import without_secrets
from deepal.data import Data, Source
from deepal.data.encoded import ImageSource
from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store.classes import Classes
from deepal.store.folder import RunFolder
from deepal.store.listing import Listing
from deepal.store.lock import locked
from deepal.store.reclassing import follow_last_change
from deepal.store.resuming import require_labels_fit, resumed
from deepal.store.writer import Store

_HEADING = "# The settings of this deepal run.\n"


@contextmanager
def existing_run(root: Path) -> Iterator[RunFolder | None]:
    """The run in `root`, under its lock. None if there is none yet, and nothing is touched."""
    if (root / "manifest.json").exists():
        with locked(root):
            follow_last_change(run := RunFolder(root))
            yield run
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
) -> Iterator[Store]:
    """Record the config and the data, or check them against the `existing_run`.

    data: as it was loaded. listing: its pool, under this run's permanent ids.
    source: the same, and after it any items that the run has made.
    """
    manifest = classes.for_manifest() | _describe(data)
    if listing.catalog and listing.catalog.is_packed:
        manifest["format"] = 2
    saved = config.changed({"accept_changes": False, "loop.proceed": False, "out": root})
    with nullcontext() if before else locked(root):
        if before:
            manifest = resumed(before, manifest, config, listing)
            require_labels_fit(before, listing, len(source), classes)
        else:
            _require_vacant(root)
        if listing.catalog:
            listing.catalog.save(root)
        text = yaml.safe_dump(without_secrets(saved.plain()), sort_keys=False)
        atomic.write_text(root / "config.yaml", _HEADING + text)
        atomic.write_text(root / "manifest.json", json.dumps(manifest, indent=2) + "\n")
        try:
            yield Store(root, source, data.classes)
        except Exception as error:
            if (root / "manifest.json").exists():
                raise
            raise UserError(
                f"{root} was moved or deleted while the run went on. Its labels went with it.\n"
                "Set out to where it is now, and run the command again."
            ) from error


def _describe(data: Data) -> dict[str, Any]:
    versions = {"deepal": __version__, "python": platform.python_version()}
    files = data.train if isinstance(data.train, ImageSource) else None
    return {
        "versions": versions | {name: version(name) for name in ("torch", "lightning", "numpy")},
        "items": len(data.train),
        "fingerprint": data.fingerprint(),
        "images": files and {"size": list(files.size), "mirrors": data.mirrors},
        "changes": [],
    }


def _require_vacant(root: Path) -> None:
    if (root / "manifest.json").exists():
        raise UserError(f"Another process has just started a run in {root}. Try again.")
    for name in ("labels.jsonl", "metrics.csv", "model.safetensors", "rounds", "config.yaml"):
        path = root / name
        # Our own config is all that a crash before the manifest leaves.
        ours = name == "config.yaml" and path.is_file() and _HEADING.encode() in path.read_bytes()
        if path.exists() and not ours:
            raise UserError(
                f"{root} holds {name} but no manifest.json, so it is not a run to resume.\n"
                "Nothing was overwritten. Set out to a new folder."
            )
