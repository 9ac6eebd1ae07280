"""What a run asks for while it finishes: doubtful items, and a blind sample of the rest."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deepal.evaluation.evaluator import Evaluator
from deepal.records import Ids, Query
from deepal.runtime.seeds import derive
from deepal.selection.finish.certificate import write_results
from deepal.selection.finish.disputes import disputed, restoring_skipped, taking_back
from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.ranked_answers import RankedAnswers
from deepal.selection.finish.ranking import RANKING, DoubtRanking
from deepal.selection.finish.tally import ErrorTally, risk_of
from deepal.selection.planner import Planner, Step
from deepal.store.events import Event, SampleDrawn, SampleGrown
from deepal.store.figures import checksum_of, short_digest
from deepal.store.reclassing import asking_again
from deepal.store.schemas import DrawnSample, FinishRecord

log = logging.getLogger(__name__)
NO_IDS = np.empty(0, np.int64)


@dataclass
class Finisher(Planner):
    """Takes the planner's place once `deepal finish` has set a goal. model: the latest one.

    The model trains on each batch, until a sample is drawn, which fixes it.
    Unlike a planner, it writes: its ranking, its forecast and the results.
    """

    model: Callable[[], Evaluator]
    _ranked: tuple[int | None, DoubtRanking] | None = field(default=None, init=False)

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
    def recall(self) -> dict[str, float]:
        """The least recall of each class that has one, by its name today."""
        after, since = self.store.class_list.after, self.goal.get("class_changes", 0)
        rising = sorted(self.goal.get("recall", {}).items(), key=lambda pair: pair[1])
        return {now: least for name, least in rising if (now := after(name, since))}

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
    def budget_range(self) -> tuple[int, int]:
        query, budget = self.store.open_query(), self.budget
        if self.is_done or query is None:
            return budget, budget
        low, high = self.goal.get("expected_range", (budget, budget))
        return max(low, self.spent + len(self.wanted(query))), max(high, budget)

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
        if self.store.second_opinions or not self.forecast().is_met:
            return False
        return not disputed(self.store, self.ranking)

    @property
    def learns(self) -> bool:
        """Whether the model is still free to change. `train.final` is too slow for each batch."""
        return not self.config.train.final and self.ranking.first_sample == len(self.store.samples)

    def learns_from(self, query: Query) -> bool:
        store = self.store
        if query.round < self.goal["since"]:  # The training was cut short.
            return True
        is_due = store.labels_for("finish") and not (
            self.outdated or self.trainer.has_other_classes
        )
        return bool(is_due) and self.learns and not self.forecast().is_met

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

    @property
    def ranking(self) -> DoubtRanking:
        if self._ranked is None or self._ranked[0] != self.store.finishing:
            self.trainer.catch_up()
            if ready := self.trainer.ready:
                ready.backlog.embed_up_to(len(ready.backlog))
            self._ranked = self.store.finishing, DoubtRanking.of(self.store, self.model())
        return self._ranked[1]

    def forecast(self) -> Forecast:
        store, answers = self.store, RankedAnswers(self.store, self.ranking)
        recalls = [answers.recall_tally(name, least) for name, least in self.recall.items()]
        model, risk = (self.ranking.doubts, answers.biased), risk_of(len(store.samples))
        return Forecast(answers.tally, *model, self.error, risk, recalls, self.learns)

    def next(self) -> Step:
        store = self.store
        if unknown := [
            id for id in self.outdated if id in store.unknown and id in store.log.labels
        ]:
            return asking_again(store, unknown)
        if awaited := store.awaited:  # The model needs them first.
            return Query(awaited, np.zeros(len(awaited)), round=store.round, finishing=True)
        if again := store.second_opinions:
            log.info("Asking again for %s answers that the model disputes.", f"{len(again):,}")
            return Query(again, np.zeros(len(again)), round=store.round, finishing=True)
        if restored := restoring_skipped(store):
            return restored
        if self.is_done:
            self._leave_out_changed()
        forecast = self.forecast()
        if forecast.is_met:
            if ids := disputed(store, self.ranking):
                last = store.finish_with(expected=self.spent, expected_range=[self.spent] * 2)
                return [taking_back(store, ids), last]
            self._deliver(forecast)
            return None
        ranks, is_sample = self._owed(forecast.tally)
        if ranks:
            return self._query(self._askable(np.array(ranks)), forecast, is_sample=is_sample)
        if len(doubtful := self._askable(forecast.doubtful())):
            return self._query(self._to_learn_from(doubtful), forecast, doubtful)
        return [self._draw(forecast)]

    def _to_learn_from(self, doubtful: Ids) -> Ids:
        """The run's strategy picks a third, as it also finds errors that the model is sure of."""
        if not self.learns or self.selector.exhausted():
            return doubtful
        picks = self._picks((len(doubtful) + 2) // 3)
        return np.array(
            [*dict.fromkeys([*(picks.ids if picks else ()), *doubtful])][: len(doubtful)]
        )

    def _draw(self, forecast: Forecast) -> Event:
        store, ids = self.store, self.ranking.ids
        drawn = sum(len(sample["ids"]) for sample in store.samples)
        sample = forecast.drawn(derive(self.seed, drawn, "finish"))
        if forecast.growing:
            return SampleGrown(ids[sample.ranks[len(forecast.growing.ranks) :]].tolist())
        assert sample.rate
        record = DrawnSample(
            ids=ids[sample.ranks].tolist(),
            outside=ids[[*sample.outside]].tolist(),
            rate=sample.rate,
            recalled={**sample.recalled},
            class_changes=len(store.class_list.changes),
        )
        return SampleDrawn(record)

    def _query(
        self, ids: Ids, forecast: Forecast, doubtful: Ids = NO_IDS, is_sample: bool = False
    ) -> Query:
        """Only the `doubtful` have their doubts as scores. It also records the forecast."""
        store, spent = self.store, self.spent
        cost, low, high = (max(n, len(ids)) for n in (forecast.cost, *forecast.cost_range))
        likely = [spent + low, spent + high]
        store.commit(store.finish_with(expected=spent + cost, expected_range=likely))
        kind = "a blind sample of {:,}" if is_sample else "{:,} doubtful items"
        log.info("Asking for %s. About %s labels to go.", kind.format(len(ids)), span(low, high))
        doubts = self.ranking.doubts[self.ranking.ranks[ids]]
        return Query(ids, doubts * np.isin(ids, doubtful), round=store.round, finishing=True)

    def _owed(self, tally: ErrorTally) -> tuple[list[int], bool]:
        """Unanswered ranks of a sample, or else of the held-out items; and whether of a sample."""
        for sample in tally.samples:
            if owed := [rank for rank in sample.ranks if rank not in tally.closed]:
                return owed[: max(1000, len(sample.ranks) // 10)], True
        return self.ranking.ranks_of(self.store.held_out.keys() - self.store.closed), False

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
            *self.recall.items(),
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


def span(low: int, high: int) -> str:
    return f"{low:,} to {high:,}" if low < high else f"{low:,}"
