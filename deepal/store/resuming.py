"""Whether a run may go on with this config and this data."""

import logging
from collections.abc import Iterable

import numpy as np

from deepal.config.run_config import Resolved, RunConfig
from deepal.data import ArraySource
from deepal.data.encoded import ImageSource
from deepal.data.source import Reordered
from deepal.errors import UserError
from deepal.store.catalog import CATALOG
from deepal.store.changes import changed_data, changed_settings
from deepal.store.classes import Classes
from deepal.store.events import ChangesAccepted, ClassesSet, DataRead, Event, RowsRead, Stopped
from deepal.store.folder import RunFolder
from deepal.store.listing import Listing

log = logging.getLogger(__name__)


def resumed(
    run: RunFolder, read: DataRead, classes: Classes, config: RunConfig, listing: Listing
) -> list[Event]:
    """The events with which `run` goes on. read, classes: as a new run would record them."""
    left_out = listing.catalog.left_out if listing.catalog and listing.changes else {}
    lost = run.log.labels.keys() & left_out.keys() - run.left_out.keys()
    # A stream's folder is meant to gain images, and to lose those that were dropped.
    flowing = config.stream is not None and read.data["images"] is not None and not lost
    changes = changed_settings(_as_resolved(run, config).plain(), config.plain())
    if run.classes != [*classes.names]:
        changes.append(f"the classes were {run.classes} and are now {[*classes.names]}")
    if lost or not run.stale_reading:
        changes += changed_data(run.data, read.data, flowing)
        changes += [] if flowing else listing.changes
    rows, other_rows = _reread_rows(run, listing)
    if other_rows:
        changes.append(
            f"{len(other_rows)} rows that were asked for hold other values, "
            f"such as row {other_rows[0]}"
        )
    if changes and not config.accept_changes:
        raise UserError(
            f"{run.root} holds a run that differs from this one:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo that, or set another out. To go on with its labels, add accept_changes=true "
            "to the command that started the run."
        )
    commit = rows
    if run.stale_looks or read != DataRead(run.data, run.auto_model):
        commit.append(read)
    if classes.record() != run.class_list.record():
        commit.append(ClassesSet(classes.record()))
    if run.stopped and (changes or listing.changes or run.config.loop.budget != config.loop.budget):
        commit.append(Stopped(None))
    if lost:
        log.warning(
            "%d labelled images are gone or altered, such as %s. Their labels are kept, and count "
            "again if the images return.",
            len(lost),
            run.key(min(lost)),
        )
    if (
        changes
        and not run.catalog
        and run.log.labels
        and (other_rows or _may_have_moved(run, listing))
    ):
        log.warning(
            "The labels stay with their row numbers, so they are right only if no item has moved. "
            "If any has, start a new run, and give it the labels under their new rows."
        )
    if config.data.multilabel and not run.class_list.multilabel and run.log.labels:
        log.warning("The images so far count as having just their one class, until corrected.")
    if changes:
        log.info("Going on from round %d with changes: %s.", run.round, "; ".join(changes))
        commit.append(ChangesAccepted({"round": run.round, "changed": changes}))
    return commit


def rows_read(array: ArraySource, ids: Iterable[int]) -> list[Event]:
    """No event if there is no such row. Ids beyond the array are of synthetic items."""
    rows = sorted(id for id in ids if id < len(array))
    return [RowsRead(rows, array.row_digests(np.array(rows)))] if rows else []


def _reread_rows(run: RunFolder, listing: Listing) -> tuple[list[Event], list[int]]:
    """The events that bring `row_digests` up to date, and the rows that have changed."""
    if (array := listing.array) is None:
        return [], []
    known = sorted(id for id in run.row_digests if id < len(array))
    now = zip(known, array.row_digests(np.array(known, np.int64)), strict=True)
    changed = [id for id, digest in now if digest != run.row_digests[id]]
    unknown = run.log.latest.keys() - run.row_digests.keys()
    return rows_read(array, [*changed, *unknown]), changed


def _as_resolved(run: RunFolder, config: RunConfig) -> RunConfig:
    """The run's settings. If its reading is outdated, what follows from that is found anew."""
    found = {name: getattr(config, name) for name in Resolved.model_fields}
    found["data.range"] = config.data.range
    return run.config.changed(found) if run.stale_reading else run.config


def _may_have_moved(run: RunFolder, listing: Listing) -> bool:
    """Rows that were only added at the end leave the others in place."""
    source, known = listing.loaded, run.data["fingerprint"]["pool"]
    if len(source) > run.items:
        source = Reordered(source, np.arange(run.items))
    return source.fingerprint() != known


def require_labels_fit(run: RunFolder, listing: Listing, ids: int, classes: Classes) -> None:
    """No `accept_changes` lets a run lose sight of a label. ids: how many there are now."""
    if run.data["images"] and run.catalog is None:
        raise UserError(
            f"{run.root / CATALOG} is missing.\n"
            "Restore it from a copy, or set another out. Nothing was bought again."
        )
    if run.class_list.multilabel and not classes.multilabel:
        raise UserError(
            f"{run.root} may have several labels an image. Keep data.multilabel=true, or set "
            "another out."
        )
    pending = [*run.held_out, *run.asked(run.round)]
    beyond = max([*run.log.latest, *pending], default=0) >= ids
    is_other_kind = bool(run.data["images"]) != isinstance(listing.loaded, ImageSource)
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
