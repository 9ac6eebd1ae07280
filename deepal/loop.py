"""Active learning: select what is most worth labelling, get it labelled, retrain, repeat.

The loop keeps no state of its own. Each step reads the run folder and adds to it, so a run
that was stopped at any point goes on from there, and ends as an unbroken one would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from deepal.errors import ClassAdded
from deepal.evaluation.evaluator import Evaluator
from deepal.evaluation.stopping import agreement
from deepal.labelers import Labeler
from deepal.learners.final import FinalTuning
from deepal.learners.round_trainer import RoundTrainer
from deepal.records import Ids, Query
from deepal.selection.added import compare_added
from deepal.selection.planner import Planner
from deepal.store.figures import Row, latest, notes_of
from deepal.store.writer import Store
from deepal.streaming.watch import Inbox


@dataclass
class Loop:
    store: Store
    planner: Planner
    labeler: Labeler
    trainer: RoundTrainer
    evaluator: Evaluator
    final: FinalTuning | None = None
    inbox: Inbox | None = None

    def run(self, proceed: bool = False, after_round: Callable[[], None] = lambda: None) -> bool:
        """True when the run is over, and false while it waits for answers or for arrivals.

        proceed: make do with the answers so far to the query that is already open.
        """
        self.poll()  # Corrections count even when no query is open.
        proceed = proceed and self.store.open_query() is not None
        while query := self.current():
            if not self.collect(query) and not proceed:
                self.follow_corrections()
                self.measure_again()
                return False
            self.end_round(query)
            after_round()
            proceed = False
        self.measure_again()
        return self.planner.reason_to_stop() is not None

    def current(self) -> Query | None:
        if self.inbox:
            self.inbox.follow(self.store)
        self.leave_out_changed()
        self.trainer.start_from_names()
        if self.store.added_from:
            self.trainer.catch_up()
            self.store.commit(compare_added(self.trainer))
        return self.store.open_query() or self.ask()

    def ask(self) -> Query | None:
        """Choose the next items, and put them on disk before anyone sees them."""
        self.bring_up_to_date()  # A stopping rule may read the audit.
        started = perf_counter()
        if query := self.plan():
            self.store.save_query(query, select_s=perf_counter() - started)
        else:
            self.store.record_stop(self.planner.reason_to_stop())
        return query

    def plan(self) -> Query | None:
        """The planner's next query, after committing whatever it needs first."""
        while step := self.planner.next():
            if isinstance(step, Query):
                if self.can_be_asked(step.ids):
                    return step
                continue
            trained_on = self.store.labels_for("train").keys()
            self.store.commit(*step)
            # Labels leave training when they are held out, or asked for again.
            if trained_on - self.store.labels_for("train").keys():
                self.trainer.start_over()
        return None

    def can_be_asked(self, ids: Ids) -> bool:
        """A file is found to be damaged or replaced only now. It is left out, to choose another."""
        store, inputs, before = self.store, self.trainer.learner.source, len(self.store.left_out)
        real = ids[ids < len(store.pool)]
        store.leave_out_unreadable(store.pool.unreadable(real))
        real = real[~np.isin(real, [*store.left_out])]
        store.leave_out(real[inputs.outdated(real)].tolist(), "replaced")
        if len(store.left_out) > before:
            return False
        if self.trainer.ready:  # Embed the audit's files while they are known to be there.
            inputs.fetch(ids)
        return True

    def collect(self, query: Query) -> bool:
        """Log what the labeler has answered. True once nothing more is wanted."""
        if wanted := self.planner.wanted(query):
            self.labeler.submit(wanted)
            self.poll()
        return not self.planner.wanted(query)

    def poll(self) -> None:
        self.store.append(self.labeler.poll())
        if self.trainer.has_other_classes:
            raise ClassAdded

    def end_round(self, query: Query) -> None:
        store = self.store
        if query.finishing and not self.planner.learns_from(query):
            store.finish_round({"train_s": 0.0, "finishing": 1})
            return
        if query.finishing:  # What the finish has bought so far becomes training data.
            store.commit(store.finish_with(since=query.round + 1))
        store.finish_round(self.check(query) if query.is_check else self.retrain())

    def retrain(self) -> Row:
        self.leave_out_changed()
        watched = self.planner.watched()
        comparable = len(watched) and self.store.history and self.trainer.trained_on
        before = self.evaluator.guess(watched) if comparable else None
        started = perf_counter()
        measures = self.trainer.train_round(self.store.round, save_to=self.store.staged_weights)
        row = {"train_s": perf_counter() - started} | self.planner.selector.measures() | measures
        if before is not None:
            row |= agreement(before, self.evaluator.guess(watched))
        return row | self.evaluator.on_test_set() | self._audit()

    def check(self, query: Query) -> Row:
        """A round of active testing, in which the model stays as it is."""
        self.bring_up_to_date()
        return {"train_s": 0.0} | self.model.on_test_set() | self._audit() | self._checks(query)

    def bring_up_to_date(self) -> None:
        """Between rounds: the model follows the labels, and its figures follow the model."""
        self.trainer.catch_up()
        self.measure_again()
        if self.final and self.final.is_due and self.planner.has_trained:
            self.final.tune()
            self.measure_again(anew=True)

    def follow_corrections(self) -> None:
        """In mid-batch, new labels wait for the round's end. Corrected ones do not."""
        if self.store.is_corrected(notes_of(self.store.weights_file())):
            self.trainer.catch_up()

    @property
    def model(self) -> Evaluator:
        """Runs the saved model: the fine-tuned one, where that was kept."""
        tuned = self.final and self.final.kept()
        return self.evaluator.of(*tuned) if tuned else self.evaluator

    def measure_again(self, anew: bool = False) -> None:
        """If the model or the held-out labels have changed since the last round measured them."""
        if not self.store.history or not (
            anew or self.store.stale_weights or any(self.store.stale())
        ):
            return
        if not self.trainer.trained_on:
            self.trainer.catch_up()
        of_model = anew or self.store.stale_weights or self.store.stale()[0]
        found = self._audit() | (self.model.on_test_set() if of_model else {})
        trained, *checked = latest(self.store.history)
        rows = {round: found | self._checks(self.store.query(round)) for round in checked}
        self.store.revise(rows | {trained: found | self.trainer.measures}, of_model)

    def leave_out_changed(self) -> None:
        store = self.store
        store.leave_out_changed({*store.log.labels, *store.held_out, *store.asked(store.round)})

    def _audit(self) -> Row:
        if self.store.audit_lacks:  # It would speak for images that it knows nothing of.
            return {}
        audit, trained = self.trainer.examples("audit"), self.trainer.examples().ids
        audit = audit.take(~np.isin(audit.ids, [*self.store.unknown]))
        return self.model.on_audit(audit, self.store.open_audit, trained)

    def _checks(self, query: Query | None) -> Row:
        if not (query and query.is_check):
            return {}
        return self.model.on_checks(query, self.trainer.examples("check"))
