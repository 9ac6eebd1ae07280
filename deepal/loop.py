"""Active learning: select what is most worth labelling, get it labelled, retrain, repeat.

The loop keeps no state of its own. Each step reads the run folder and adds to it, so a run
that was stopped at any point goes on from there, and ends as an unbroken one would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from time import perf_counter

from deepal.chunks import Chunker
from deepal.evaluation import Evaluator
from deepal.labelers import Labeler
from deepal.pool import Pool, Remaining
from deepal.records import Query
from deepal.schedule import Schedule
from deepal.seeds import derive, draw_seed
from deepal.store import Store
from deepal.strategies import Strategy
from deepal.strategies.choosing import choose
from deepal.strategies.random import Random
from deepal.student import Student


class Outcome(Enum):
    WAITING = "Waiting for labels."
    BUDGET_SPENT = "The budget is spent."
    POOL_EMPTY = "The whole pool is labelled."


@dataclass
class Loop:
    store: Store
    student: Student
    strategy: Strategy
    labeler: Labeler
    evaluate: Evaluator
    schedule: Schedule
    chunker: Chunker
    seed: int

    def run(self, after_round: Callable[[], None] = lambda: None) -> Outcome:
        proceed = self.schedule.proceed
        while True:
            query = self.store.open_query()
            if query is None:
                self.student.catch_up()
                if outcome := self.stop():
                    return outcome
                query, proceed = self.ask(), False
            if not self.collect(query) and not proceed:
                return Outcome.WAITING
            self.retrain()
            after_round()

    def stop(self) -> Outcome | None:
        if not len(self.pool()):
            return Outcome.POOL_EMPTY
        return Outcome.BUDGET_SPENT if self.spent >= self.schedule.budget else None

    def ask(self) -> Query:
        """Choose the next items, and put them on disk before anyone sees them."""
        started, round, pool = perf_counter(), self.store.round, self.pool()
        k = min(self.schedule.query_size(round, self.spent), len(pool))
        strategy = self.strategy if len(pool.labeled) or self.strategy.picks_start else Random()
        query = choose(strategy, pool, k, seed=self.seed, round=round, subset=self.schedule.subset)
        self.store.save_query(query, select_s=perf_counter() - started)
        return query

    def collect(self, query: Query) -> bool:
        """Log what the labeler has answered. True once nothing more is wanted."""
        if wanted := self.wanted(query):
            self.labeler.submit(wanted)
            self.store.append(self.labeler.poll())
        return not self.wanted(query)

    def retrain(self) -> None:
        started = perf_counter()
        self.student.study(self.store.round, save_to=self.store.staged_weights)
        train_s = perf_counter() - started
        self.store.finish_round({"train_s": train_s} | self.evaluate(self.student.learner.network))

    def wanted(self, query: Query) -> Query:
        """The unanswered part of `query`, as far as the budget reaches."""
        return self.store.unanswered(query).take(slice(max(0, self.schedule.budget - self.spent)))

    def pool(self) -> Pool:
        learner, examples = self.student.learner, self.student.examples()
        return Pool(
            source=learner.source,
            network=learner.network,
            unlabeled=Remaining(len(learner.source), gone=list(self.store.log.settled)),
            labeled=examples.ids,
            labels=examples.labels,
            salt=draw_seed(derive(self.seed, self.store.round, "ties")),
            chunker=self.chunker,
        )

    @property
    def spent(self) -> int:
        return len(self.store.log.labels)
