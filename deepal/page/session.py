"""An open run, worked on by one thread, since neither a store nor a model is thread-safe.

Other threads hand it jobs, and read `state`, which is replaced whole and never altered.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar
from unicodedata import normalize

import numpy as np
from PIL import Image

from deepal.config import presets, trust
from deepal.config.run_config import RunConfig
from deepal.errors import ClassAdded, UserError
from deepal.evaluation.label_errors import Doubt, label_errors
from deepal.features.background import Background
from deepal.labelers import LabelerContext
from deepal.labelers.base import NullLabeler
from deepal.loop import Loop
from deepal.page.answers import Change, Refusal, Verdict, pending, record, taken_back
from deepal.page.assigner import Assigner, Visitor
from deepal.page.view import Filter, Json, answers_so_far, describe, matches, seen_by
from deepal.records import Prediction
from deepal.reporting.curve import draw_curve
from deepal.store import RunFolder
from deepal.store.events import BudgetRaised, ClassesEdited, DisputesDismissed, Named
from deepal.store.figures import notes_of
from deepal.store.folder import is_run, trust_config
from deepal.store.reclassing import ClassChange, adding, changing, restoring
from deepal.streaming.watch import POLL_S
from deepal.wiring.builder import RunBuilder
from deepal.wiring.reopen import saved_config

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_DOUBTS, MAX_PREPARED = 24, 500
NO_VISITOR = Visitor()
PLUGIN_KEYS = ("._target_", "labeler.function", "train.optimizer", "train.scheduler", "train.loss")


class Session:
    """Holds the run's lock while entered. `work` runs the jobs, and trains between them.

    flags: those of `deepal label` that the advised commands must repeat.
    """

    state: Json
    desk: LabelerContext

    def __init__(self, root: Path, settings: dict[str, Any], flags: Sequence[str] = ()) -> None:
        self.root, self._flags = root, flags
        self._is_new = not is_run(root)
        if self._is_new and "data" not in settings:
            raise UserError(
                f"{root} is not a run folder: it has no manifest.json.\n"
                "Give the folder of a run, or start one there with: data=folder data.path=FOLDER"
            )
        if self._is_new:
            groups = {"labeler": ("files", presets.preset("labeler", "files"))}
            config = RunConfig.parse(presets.overridden(presets.chosen("run", groups), settings))
        else:
            run = RunFolder(root)
            typed = {str(value) for key, value in settings.items() if key.endswith(PLUGIN_KEYS)}
            trust.record(run.plugins() & typed)
            config = saved_config(run, settings)
        trust_config(config)
        by_sheet = config.choices.labeler == "files"
        self._builder = RunBuilder(config, labeler=None if by_sheet else NullLabeler())
        self._resources = ExitStack()
        self._loop: Loop | None = None
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._background: Background | None = None
        self._guesses: dict[int, Prediction] = {}
        self.assigner = Assigner(root / "page.json")
        self._unprepared: list[int] = []
        self._error: str | None = None
        self._due = True  # Whether the loop should be run as soon as no job waits.
        self._proceed = config.loop.proceed

    def __enter__(self) -> Self:
        self._opened()
        self._publish()
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._draw_curve()

    def shown(self, visitor: Visitor) -> Json:
        """Return the visitor's view of `state`, with the embedding's progress. Thread-safe."""
        background, state = self._background, seen_by(visitor, self.state, self.assigner)
        return state | {"embedding": background and background.progress()}

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Queue a job, from any thread. Once the future is done, `state` shows its effect."""
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self) -> None:
        """Make `work` return after the jobs that are queued. Thread-safe."""
        self._jobs.put(None)

    def work(self) -> None:
        while True:
            if self._due and self._jobs.empty():
                self._advance()
            while self._unprepared and self._jobs.empty():
                self._prepare(self._unprepared.pop())
            try:
                entry = self._jobs.get(timeout=POLL_S if self._awaits_images else None)
            except Empty:
                self._advance()
                continue
            if entry is None:
                return
            self._run(*entry)

    def answer(self, changes: Sequence[Change], visitor: Visitor = NO_VISITOR) -> list[Refusal]:
        loop = self._opened()
        loop.store.leave_out_changed(change.id for change in changes if change.id >= 0)
        refusals = record(loop, changes, visitor)
        undone = {change.id for change in changes if change.to == Verdict()}
        self.assigner.give(visitor, undone - {refusal.id for refusal in refusals})
        # A head in closed form is quick enough to follow each correction while people label.
        is_quick = loop.store.config.learner == "probe" and not loop.store.finishing
        is_outdated = is_quick and loop.store.is_corrected(notes_of(loop.store.weights_file()))
        self._due = self._due or is_outdated or not pending(loop)
        if not self._due and loop.trainer.trained_on and not loop.trainer.has_other_classes:
            loop.measure_again()
        return refusals

    def dismiss_disputes(self, ids: Sequence[int], visitor: Visitor) -> None:
        store = self._opened().store
        for who in visitor.authors:
            if unread := [id for id in ids if (who, id) in store.people.unread]:
                store.commit(DisputesDismissed(who, unread))

    def take_name(self, visitor: Visitor) -> None:
        if visitor.seat and visitor.name:
            self._opened().store.commit(Named(visitor.seat, visitor.name))

    def browse(self, wanted: Filter) -> Json:
        return answers_so_far(self._opened().store, wanted)

    def search(self, text: str | None, like: int | bytes | None, visitor: Visitor) -> Json:
        loop = self._opened()
        held = self.assigner.held_by_others(visitor, pending(loop))
        with self._embedding_paused():
            return matches(loop, self._builder.finder, text, like, held)

    def explanation(self, id: int) -> Json:
        """Why the model gives its guess. An item that gets no guess gets no reasons."""
        finder, store = self._builder.finder, self._opened().store
        if not self._has_guess(id):
            return {"heat": False, "nearest": []}
        labels = store.log.labels  # It lacks those that are being asked for again.
        nearest = filter(labels.__contains__, finder.nearest_labelled(id))
        shown = [{"id": id, "key": store.source.key(id), "label": labels[id]} for id in nearest]
        return {"heat": finder.has_heat_maps, "nearest": shown}

    def heat_map(self, id: int) -> Image.Image | None:
        with self._embedding_paused():
            return self._builder.finder.heat_map(id) if self._has_guess(id) else None

    def _has_guess(self, id: int) -> bool:
        loop = self._opened()
        is_open = 0 <= id < len(loop.store.source) and id not in loop.store.left_out
        is_sighted = is_open and id not in loop.store.measuring
        return is_sighted and bool(loop.trainer.opinions(np.array([id])))

    def notice_changes(self) -> None:
        loop = self._opened()
        loop.leave_out_changed()
        self._due = self._due or bool(loop.store.open_query() and not pending(loop))

    def add_class(self, name: str, visitor: Visitor) -> str:
        """The model gains its output at the next training."""
        store = self._opened().store
        said = self._edit_classes(adding(store, name), visitor)
        self._due = self._due or bool(store.finishing)  # A new class voids a finish's sample.
        return said

    def rename_class(self, old: str, new: str, may_merge: bool, visitor: Visitor) -> str:
        store, new = self._opened().store, normalize("NFC", new)
        if new in store.classes and new != old and not may_merge:
            raise UserError(f'"{new}" has become a class meanwhile. Merge, or choose another name.')
        return self._relabel(changing(store, old, new), visitor)

    def remove_class(self, name: str, most_labels: int | None, visitor: Visitor) -> str:
        """most_labels: how many labels the person has agreed to lose."""
        store = self._opened().store
        if most_labels is not None and (count := store.class_counts()[name]) > most_labels:
            raise UserError(f'"{name}" has {count:,} labels by now. To remove it, use Edit.')
        return self._relabel(changing(store, name, None), visitor)

    def restore_class(self, name: str, visitor: Visitor) -> str:
        return self._relabel(restoring(self._opened().store, name), visitor)

    def _relabel(self, change: ClassChange, visitor: Visitor) -> str:
        self._guesses, self._due = {}, True
        return self._edit_classes(change, visitor)

    def _edit_classes(self, change: ClassChange, visitor: Visitor) -> str:
        commit, said = change
        self._opened().store.commit(*commit, ClassesEdited(visitor.seat, visitor.name, said))
        return said

    def raise_budget(self, budget: int) -> None:
        store, config = self._opened().store, self._builder.config
        if budget <= config.loop.budget:
            raise UserError(f"The budget is {config.loop.budget} already. Give a larger one.")
        store.commit(BudgetRaised(config.loop.budget, budget))
        self._builder.config = config.changed({"loop.budget": budget})
        self._close()
        self._due = True
        self._opened()  # Opening saves the budget in config.yaml.

    def train(self, proceed: bool) -> None:
        """Run the loop again, as after an error. proceed: without waiting for the whole batch."""
        self._due, self._proceed = True, proceed

    def doubts(self) -> list[Doubt]:
        return label_errors(self._trainable().trainer, MAX_DOUBTS)

    @property
    def _awaits_images(self) -> bool:
        idle = not (self.state["left"] or self.state["stopped"] or self._error)
        return idle and self._builder.scenario.inbox is not None

    def _run(self, job: Callable[[], T], future: Future[T]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            result = job()
            self._publish()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _advance(self) -> None:
        """Train and ask until answers are needed. A failure is shown, and the page stays up."""
        proceed, self._proceed, self._due, self._error = self._proceed, False, False, None
        over = False
        try:
            loop = self._trainable()
            with self._embedding_paused():
                loop.poll()
                loop.trainer.start_from_names()
                # An undone item keeps its place in the budget, or a new query would take it.
                if proceed or not taken_back(loop):
                    over = loop.run(proceed)
                loop.follow_corrections()
                loop.measure_again()
                self._update_guesses(loop)
        except ClassAdded:
            self._due, self._proceed = True, proceed
        except Exception as error:
            self._error = explain(error)
        self._publish()
        # A fit leaves cycles, which Python is slow to free. Collecting the young ones is quick.
        gc.collect(1)
        if over:
            self._draw_curve()

    def _update_guesses(self, loop: Loop) -> None:
        """Earlier guesses are kept, so that an undone item comes back as it was first shown."""
        ids, measuring = pending(loop), loop.store.measuring
        for id in ids:
            self._guesses.pop(id, None)
        guessable = np.array([id for id in ids if id not in measuring], np.int64)
        self._guesses |= loop.trainer.opinions(guessable)
        self._unprepared = [] if loop.store.finishing else guessable[:MAX_PREPARED].tolist()

    def _prepare(self, id: int) -> None:
        """While a person labels, do for one image what would delay the next training."""
        with suppress(UserError, OSError), self._embedding_paused():  # The training will report it.
            trainer = self._opened().trainer
            trainer.learner.prepare(np.array([id]), len(trainer.examples()))

    def _embedding_paused(self) -> AbstractContextManager[None]:
        return self._background.paused() if self._background else nullcontext()

    def _publish(self) -> None:
        shown = describe(self._loop, self._guesses, self._flags) if self._loop else self.state
        self.state = shown | {"working": self._due, "error": None if self._due else self._error}

    def _draw_curve(self) -> None:
        if self._loop and self._loop.store.history:
            try:
                draw_curve(self._loop.store)
            except OSError as error:
                log.warning("curve.png was not saved: %s", error)

    def _trainable(self) -> Loop:
        """Return the loop, opened again if the classes no longer match the model's outputs."""
        if self._loop and self._loop.trainer.has_other_classes:
            self._close()
        return self._opened()

    def _opened(self) -> Loop:
        if self._loop is None:
            if not self._is_new:
                RunFolder(self.root)  # This raises if the folder has gone, so no new run starts.
            self._loop = self._resources.enter_context(self._builder.open(self.root))
            self.desk, self._is_new = self._loop.labeler.desk, False
            if ready := self._loop.trainer.ready:
                ready.in_background = True
                self._background = self._resources.enter_context(Background(ready.backlog))
        return self._loop

    def _close(self) -> None:
        self._loop = self._background = None
        self._resources.close()


def explain(error: Exception) -> str:
    """Word an error for the page. For an unexpected one, also log the traceback."""
    if isinstance(error, UserError | OSError):
        return str(error)
    log.error("The labelling page met an error.", exc_info=error)
    return f"{type(error).__name__}: {error}"
