"""Whether a run may go on with this config and this data."""

import logging

import numpy as np

from deepal.config.run_config import Resolved, RunConfig
from deepal.data.encoded import ImageSource
from deepal.data.groups import NO_GROUP
from deepal.errors import UserError
from deepal.records import Ids
from deepal.store.changes import changed_data, changed_settings
from deepal.store.classes import Classes
from deepal.store.events import ChangesAccepted, ClassesSet, DataRead, Event, Stopped
from deepal.store.folder import RunFolder
from deepal.store.reconcile import Match

log = logging.getLogger(__name__)


def resumed(
    run: RunFolder, read: DataRead, classes: Classes, config: RunConfig, match: Match
) -> list[Event]:
    """The events with which `run` goes on. read, classes: as a new run would record them."""
    newly_left_out = match.left_out.keys() - run.left_out.keys() if match.changes else set()
    lost = run.log.labels.keys() & newly_left_out
    # A stream's folder may gain images, and lose those that have no label.
    pool_may_change = config.stream is not None and read.data["images"] is not None and not lost
    changes = changed_settings(_as_resolved(run, config).plain(), config.plain())
    if run.classes != [*classes.names]:
        changes.append(f"the classes were {run.classes} and are now {[*classes.names]}")
    if lost or not run.stale_reading:
        changes += changed_data(run.data, read.data, pool_may_change)
        changes += [] if pool_may_change else match.changes
    if changes and not config.accept_changes:
        raise UserError(
            f"{run.root} holds a run that differs from this one:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo that, or set another out. To go on with its labels, add accept_changes=true "
            "to the command that started the run."
        )
    commit: list[Event] = []
    if run.stale_reading or read != DataRead(run.data, run.auto_model):
        commit.append(read)
    if classes.record() != run.class_list.record():
        commit.append(ClassesSet(classes.record()))
    if run.stopped and (changes or match.changes or run.config.loop.budget != config.loop.budget):
        commit.append(Stopped(None))
    if lost:
        log.warning(
            "%d labelled images are gone or altered, such as %s. Their labels are kept, and count "
            "again if the images return.",
            len(lost),
            run.key(min(lost)),
        )
    if changes and run.log.labels and not run.item_table.count and _may_have_moved(run, match):
        log.warning(
            "The labels stay with their row numbers, so they are right only if no item has moved. "
            "If any has, start a new run, and give it the labels under their new rows."
        )
    if config.data.multilabel and not run.class_list.multilabel and run.log.labels:
        log.info("The other classes of the images so far are unknown, until they are asked again.")
    if changes:
        log.info("Going on from round %d with changes: %s.", run.round, "; ".join(changes))
        commit.append(ChangesAccepted({"round": run.round, "changed": changes}))
    return commit


def _as_resolved(run: RunFolder, config: RunConfig) -> RunConfig:
    """The run's settings. An outdated run takes the new values of what depends on its pixels."""
    found = {name: getattr(config, name) for name in Resolved.model_fields}
    found["data.range"] = config.data.range
    return run.config.changed(found) if run.stale_reading else run.config


def _may_have_moved(run: RunFolder, match: Match) -> bool:
    """Rows that were only added at the end leave the others in place."""
    source, known = match.loaded, run.data["fingerprint"]["pool"]
    if len(source) > run.items:
        source = source.take(np.arange(run.items))
    return bool(match.changes) or source.fingerprint() != known


def require_same_groups(run: RunFolder, groups: Ids | None) -> None:
    """Items that were held out by other groups, or by none, would measure nothing true."""
    now = {id: None if groups is None else int(groups[id]) for id in run.held_out}
    pairs = {(run.groups.get(id), code) for id, code in now.items() if code != NO_GROUP}
    is_renamed_at_most = all(len({pair[side] for pair in pairs}) == len(pairs) for side in (0, 1))
    if not is_renamed_at_most or any((was is None) != (code is None) for was, code in pairs):
        raise UserError(
            f"{run.root} has held items out by other groups than this data has. "
            f"{'Restore its groups' if run.groups else 'Set data.group=false'}, or start a new "
            "run, with the labels.csv of `deepal export` as data.labels."
        )


def require_labels_fit(run: RunFolder, match: Match, ids: int, classes: Classes) -> None:
    """Refuse data that would orphan a label, even with `accept_changes`. ids: their number."""
    if run.class_list.multilabel and not classes.multilabel:
        raise UserError(
            f"{run.root} may have several labels an image. Keep data.multilabel=true, or set "
            "another out."
        )
    pending = [*run.held_out, *run.asked(run.round)]
    beyond = max([*run.log.latest, *pending], default=0) >= ids
    is_other_kind = bool(run.data["images"]) != isinstance(match.loaded, ImageSource)
    if beyond or is_other_kind or (run.item_table.count and not match.keys):
        raise UserError(
            f"{run.root} has labels or open questions for items that this data lacks.\n"
            "Use the data that the run started with, or set another out."
        )
    source = match.loaded
    for id, label in run.log.labels.items():
        key = run.log.latest[id]["key"]
        if not run.item_table.count and id < len(source) and key not in (str(id), source.key(id)):
            raise UserError(
                f"{run.root} has a label for {key}, whose row now holds {source.key(id)}.\n"
                "Use the features that the run started with, or set another out."
            )
        if not classes.fits(label):
            raise UserError(
                f'{run.root} has item {key} labelled "{label}", which is no longer a class.\n'
                "Keep that name in data.classes. `deepal classes` renames or removes a class."
            )
