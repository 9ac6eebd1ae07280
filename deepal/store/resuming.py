"""Whether a run may go on with this config and this data."""

import logging
from typing import Any

import numpy as np

from deepal.config.run_config import RunConfig
from deepal.data.encoded import ImageSource
from deepal.data.source import Reordered
from deepal.errors import UserError
from deepal.store.catalog import CATALOG
from deepal.store.changes import changed_data, changed_settings
from deepal.store.classes import Classes
from deepal.store.folder import RunFolder
from deepal.store.listing import Listing

log = logging.getLogger(__name__)


def resumed(
    run: RunFolder, manifest: dict[str, Any], config: RunConfig, listing: Listing
) -> dict[str, Any]:
    """The manifest to go on with. manifest: the one that a new run on this data would have."""
    left_out = listing.catalog.left_out if listing.catalog and listing.changes else {}
    lost = run.log.labels.keys() & left_out.keys() - run.left_out.keys()
    # A stream's folder is meant to gain images, and to lose those that were dropped.
    flowing = config.stream is not None and manifest["images"] is not None and not lost
    changes = changed_settings(run.config.plain(), config.plain())
    changes += changed_data(run.manifest, manifest, flowing)
    changes += [] if flowing else listing.changes
    if run.history and 0 < len(run.log.latest) < (bought := run.history[-1]["labels"]):
        changes.append(f"labels.jsonl holds {len(run.log.latest)} of the {bought} labels bought")
    if changes and not config.accept_changes:
        raise UserError(
            f"{run.root} holds a run that differs from this one:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo that, or set another out. To go on with its labels, add accept_changes=true "
            "to the command that started the run."
        )
    manifest = run.manifest | manifest | {"format": max(run.manifest["format"], manifest["format"])}
    if changes or listing.changes or run.config.loop.budget != config.loop.budget:
        manifest["stopped"] = None
    if lost:
        log.warning(
            "%d labelled images are gone or altered, such as %s. Their labels are kept, and count "
            "again if the images return.",
            len(lost),
            run.key(min(lost)),
        )
    if changes and not run.catalog and run.log.labels and _may_have_moved(run, listing):
        log.warning(
            "The labels stay with their row numbers, so they are right only if no item has moved. "
            "If any has, start a new run, and give it the labels under their new rows."
        )
    if config.data.multilabel and not run.class_list.multilabel and run.log.labels:
        log.warning("The images so far count as having just their one class, until corrected.")
    manifest["changes"] = run.manifest["changes"]
    if changes:
        log.info("Going on from round %d with changes: %s.", run.round, "; ".join(changes))
        manifest["changes"].append({"round": run.round, "changed": changes})
    return manifest


def _may_have_moved(run: RunFolder, listing: Listing) -> bool:
    """Rows that were only added at the end leave the others in place."""
    source, known = listing.loaded, run.manifest["fingerprint"]["pool"]
    if len(source) > run.items:
        source = Reordered(source, np.arange(run.items))
    return source.fingerprint() != known


def require_labels_fit(run: RunFolder, listing: Listing, ids: int, classes: Classes) -> None:
    """No `accept_changes` lets a run lose sight of a label. ids: how many there are now."""
    lost = {
        "labels.jsonl": run.history and run.history[-1]["labels"] and not run.log.latest,
        "metrics.csv": run.query(run.round + 1),
        CATALOG: run.manifest.get("images") and run.catalog is None,
    }
    for name in filter(lost.get, lost):
        raise UserError(
            f"{run.root / name} is missing, or has lost its contents.\n"
            "Restore it from a copy, or set another out. Nothing was bought again."
        )
    if run.class_list.multilabel and not classes.multilabel:
        raise UserError(
            f"{run.root} may have several labels an image. Keep data.multilabel=true, or set "
            "another out."
        )
    pending = [*run.held_out, *run.asked(run.round)]
    beyond = max([*run.log.latest, *pending], default=0) >= ids
    is_other_kind = bool(run.manifest.get("images")) != isinstance(listing.loaded, ImageSource)
    if beyond or is_other_kind or (run.catalog and not listing.catalog):
        raise UserError(
            f"{run.root} has labels or open questions for items that this data lacks.\n"
            "Use the data that the run started with, or set another out."
        )
    source = listing.loaded
    for id, label in run.log.labels.items():
        key = run.log.latest[id]["key"]
        if not run.catalog and id < len(source) and key not in (str(id), source.key(id)):
            raise UserError(
                f"{run.root} has a label for {key}, whose row now holds {source.key(id)}.\n"
                "Use the features that the run started with, or set another out."
            )
        if not classes.fits(label):
            raise UserError(
                f'{run.root} has item {key} labelled "{label}", which is no longer a class.\n'
                "Keep that name in data.classes. `deepal classes` renames or removes a class."
            )
