"""What a run asks for while it finishes: doubtful items, and a blind sample of the rest."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from deepal.evaluation.evaluator import Evaluator
from deepal.records import Ids, Query
from deepal.runtime.seeds import derive
from deepal.selection.finish.certificate import write_results
from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.ranking import RANKING, DoubtRanking
from deepal.selection.finish.tally import ErrorTally, Sample, risk_of
from deepal.selection.planner import Planner, Step
from deepal.store.events import SampleDrawn
from deepal.store.figures import checksum_of, short_digest
from deepal.store.reclassing import asking_again
from deepal.store.schemas import FinishRecord

log = logging.getLogger(__name__)


@dataclass
class Finisher(Planner):
    """Takes the planner's place once `deepal finish` has set a goal. model: the latest one.

    A copy of a file is an item like any other, and its original's answer is its answer.
    Unlike a planner, it writes: its ranking, its forecast and the results.
    """

    model: Callable[[], Evaluator]

    @property
    def goal(self) -> FinishRecord:
        assert self.store.finish
        return self.store.finish

    @property
    def owns_out(self) -> bool:
        """False for a copy of the run, which must leave the original's results alone."""
        return self.goal["owner"] == str(self.store.root.resolve())

    @property
    def error(self) -> float:
        return self.goal["error"]

    @property
    def out(self) -> Path:
        return Path(self.goal["out"])

    @property
    def budget(self) -> int:
        """The number of labels that the run is expected to end with."""
        query = self.store.open_query()
        if self.is_done or query is None:
            return self.spent
        return max(self.goal["expected"], self.spent + len(self.wanted(query)))

    @property
    def room(self) -> int:
        return self.store.items

    @property
    def has_trained(self) -> bool:
        return True

    @property
    def outdated(self) -> list[int]:
        """Ids whose labels must be given again, since the classes have changed."""
        store = self.store
        return sorted({*store.awaited, *store.unknown.keys() - store.left_out.keys()})

    @property
    def is_done(self) -> bool:
        if not self.trainer.trained_on or self.trainer.has_other_classes or self.outdated:
            return False  # There is no model to rank with until it is trained again.
        tally = self.tally()
        return tally.bound <= tally.allowed(self.error)

    def reason_to_stop(self) -> str | None:
        if not self.is_done:
            return None
        return f"The whole pool is labelled, within an error of {100 * self.error:g}%."

    def wanted(self, query: Query) -> Query:
        """Nothing is wanted of a query that an outdated ranking chose."""
        rest, asked_again = self.store.unanswered(query), self.store.log.asked_again
        if not rest or all(asked_again[id] for id in query.ids.tolist()):
            return rest
        if self.outdated:
            return query.take(slice(0))
        if self.trainer.has_other_classes:
            return rest
        is_void = query.round < self.ranking.first_round or self.is_done
        return query.take(slice(0)) if is_void else rest

    def describe(self) -> str:
        if self.is_done and not self.owns_out:
            return "Repeat `deepal finish`, with the --out that the labels are to be written to."
        if self.is_done:
            return f"The labels and their certificate are in {self.out}."
        return f"Finishing within an error of {100 * self.error:g}%."

    @cached_property
    def ranking(self) -> DoubtRanking:
        self.trainer.catch_up()
        if ready := self.trainer.ready:
            ready.backlog.embed_up_to(len(ready.backlog))
        return DoubtRanking.of(self.store, self.model())

    def tally(self) -> ErrorTally:
        ranking, store = self.ranking, self.store
        labels, originals, left_out = store.log.labels, store.originals, store.left_out
        closed = [id for id in store.closed if originals.get(id, id) == id]
        sources = dict(zip(closed, closed, strict=True))
        sources |= {copy: id for copy, id in originals.items() if id in sources}
        ranks = ranking.ranks[np.array([*sources], np.int64)]
        wrong, unlabelled = {}, set()
        for rank, id, guess in zip(
            ranks.tolist(), sources.values(), ranking.labels(ranks), strict=True
        ):
            if id not in left_out:
                wrong[rank] = labels.get(id) != guess
            if id in left_out or id not in labels:
                unlabelled.add(rank)
        samples = [
            Sample(self._ranks(drawn["ids"]), self._ranks(drawn["outside"]), risk_of(number))
            for number, drawn in enumerate(store.samples)
            if number >= ranking.first_sample
        ]
        return ErrorTally(store.items, wrong, unlabelled, samples)

    def forecast(self) -> Forecast:
        tally, trained = self.tally(), self.store.labels_for("train").keys()
        copies = [copy for copy, id in self.store.originals.items() if id in trained]
        seen, risk = {*self._ranks([*trained, *copies])}, risk_of(len(self.store.samples))
        return Forecast(tally, self.ranking.doubts, seen, self.error, risk)

    def next(self) -> Step:
        store = self.store
        if unknown := [
            id for id in self.outdated if id in store.unknown and id in store.log.labels
        ]:
            return asking_again(store, unknown)
        if awaited := store.awaited:  # The model needs them first.
            return Query(awaited, np.zeros(len(awaited)), round=store.round, finishing=True)
        if self.is_done:
            self._leave_out_changed()
        forecast = self.forecast()
        if self.is_done:
            self._deliver(forecast)
            return None
        ranks, is_sample = self._owed(forecast.tally)
        if not ranks:
            step = forecast.step(derive(self.seed, len(store.samples), "finish"))
            if step.kind == "sample":
                drawn = self.ranking.ids[step.ranks]
                outside = self.ranking.ids[forecast.tally.open.gone]
                return [SampleDrawn({"ids": drawn.tolist(), "outside": outside.tolist()})]
            ranks = step.ranks.tolist()
        ids = self._askable(np.array(ranks))
        expected = max(forecast.cost, len(ids))
        store.commit(store.finish_with(expected=self.spent + expected))
        kind = "a blind sample of {:,}" if is_sample else "{:,} doubtful items"
        log.info("Asking for %s. About %s labels to go.", kind.format(len(ids)), f"{expected:,}")
        doubts = self.ranking.doubts[self.ranking.ranks[ids]]  # A blind sample must not show them.
        return Query(ids, doubts * (not is_sample), round=store.round, finishing=True)

    def _owed(self, tally: ErrorTally) -> tuple[list[int], bool]:
        """Unanswered ranks of a sample, or else of the held-out items; and whether of a sample."""
        for sample in tally.samples:
            if owed := [rank for rank in sample.ranks if rank not in tally.closed]:
                return owed[: max(1000, len(sample.ranks) // 10)], True
        return self._ranks([*self.store.held_out.keys() - self.store.closed]), False

    def _leave_out_changed(self) -> None:
        """The model must not label a file that has gone or been replaced since it was ranked."""
        store, inputs = self.store, self.trainer.learner.source
        if not store.data["images"]:
            return
        store.leave_out_changed(range(store.items))
        ids = np.delete(np.arange(store.items), [*store.closed])
        store.leave_out(ids[inputs.outdated(ids)].tolist(), "replaced")

    def _deliver(self, forecast: Forecast) -> None:
        """Write the results, unless they are up to date or belong to another copy of the run."""
        store = self.store
        state = short_digest(
            self.error,
            [*store.log.labels.items()],
            sorted(store.closed),
            checksum_of(store.root / RANKING),
        )
        if self.goal["written"] != state and self.owns_out:
            write_results(self.out, store, self.ranking, forecast)
            store.commit(store.finish_with(written=state))

    def _askable(self, ranks: Ids) -> Ids:
        originals = self.store.originals
        ids = (originals.get(id, id) for id in self.ranking.ids[ranks].tolist())
        return np.array([*dict.fromkeys(ids)], np.int64)

    def _ranks(self, ids: list[int]) -> list[int]:
        return self.ranking.ranks[np.array(ids, np.int64)].tolist()
