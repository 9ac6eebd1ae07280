"""What to ask for next, if anything: held-out items, the selector's items, or the final checks."""

from dataclasses import dataclass, replace

import numpy as np

from deepal.config.run_config import RunConfig
from deepal.evaluation.evaluator import draw_checks
from deepal.evaluation.held_out import grown_audit, grown_checks, grown_validation, swayed
from deepal.evaluation.stopping import fired
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import chances
from deepal.learners.round_trainer import RoundTrainer
from deepal.pool import Pool, Remaining
from deepal.records import ASKED_AGAIN, Ids, Query
from deepal.runtime.seeds import derive, draw_seed
from deepal.selection.selector import PoolSelector, Selector
from deepal.store.events import Answered, AuditDrawn, ChecksDrawn, Event, ValidationDrawn
from deepal.store.reclassing import asking_again
from deepal.store.writer import Store

WATCHED_ITEMS = 2000
Step = Query | list[Event] | None


@dataclass
class Planner:
    """It only reads the run. sees_guesses: whether the labeler is shown the model's guesses."""

    store: Store
    trainer: RoundTrainer
    selector: Selector
    config: RunConfig
    chunker: Chunker
    sees_guesses: bool

    def __post_init__(self) -> None:
        self.schedule, self.seed = self.config.loop, self.config.seed

    def next(self) -> Step:
        """A query, or events that must be committed before there can be one, or else nothing."""
        store, round = self.store, self.store.round
        if store.finishing:  # Back to training, starting with the labels that the finish bought.
            if bought := [*store.labels_for("finish")]:
                return Query(bought, np.zeros(len(bought)), round=round)
            return [store.finish_with(since=0)]
        if round and self.reason_to_stop():
            return (self.room > 0 and self._checks_drawn()) or self._checks()
        if drawn := self._held_out_changes() or self._asked_again():
            return drawn
        # Whatever the selector picks, these are due.
        closed = store.closed
        held_out = (id for id in (*store.audit, *store.validation) if id not in closed)
        owed = np.array([*dict.fromkeys([*held_out, *store.awaited, *store.second_opinions])], int)
        if not round and (given := self.trainer.examples()):  # Labels that came with the data.
            return Query(np.concatenate([given.ids, owed]), np.zeros(len(given) + len(owed)))
        # The last query shrinks to fit the budget, less what the final checks need.
        left = self.schedule.budget - self.schedule.check - self.spent - len(owed)
        k = min(self.selector.batch(self.schedule.size(round)), left)
        picks = self._picks(k) if k > 0 else None
        if not len(owed):
            return picks
        if picks is None:
            return Query(owed, np.zeros(len(owed)), round=round)
        scores = np.concatenate([picks.scores, np.zeros(len(owed))])
        return Query(np.concatenate([picks.ids, owed]), scores, round=round)

    def reason_to_stop(self) -> str | None:
        """Why training is over, in words."""
        if self.store.awaited and self.spent < self.schedule.budget - self.schedule.check:
            return None
        if reason := self.selector.exhausted():
            return reason
        if self.spent >= self.schedule.budget - self.schedule.check:
            return "The budget is spent."
        store = self.store
        if store.open_audit or store.audit_lacks or store.added_from:
            return None  # A part of the audit proves nothing, nor does one of a part of the pool.
        if self._strange()[1]:
            return None
        if len(store.reserved) and not len(self._unlabeled()):
            return "All of the pool is labelled, but for the groups that are held out."
        return fired(self.config.stop, store.measured[store.grown_at :])

    def wanted(self, query: Query) -> Query:
        """The unanswered part of `query`, as far as the budget reaches."""
        room = 0 if query.finishing else max(0, self.room)
        return self.store.unanswered(query).take(slice(room))

    def watched(self) -> Ids:
        """The items whose predictions `stop.stable` and `stop.kappa` follow."""
        total, stop = self.store.items, self.config.stop
        count = 0 if stop.stable is None and stop.kappa is None else min(total, WATCHED_ITEMS)
        if count and (ready := self.trainer.ready):
            return ready.ids(self.store.round + 1)[:count]
        return derive(self.seed, 0, "watched").choice(total, count, replace=False)

    def pool(self) -> Pool:
        learner, examples = self.trainer.learner, self.trainer.examples()
        return Pool(
            source=learner.source,
            network=learner.network,
            unlabeled=self._unlabeled(),
            labeled=examples.ids,
            labels=examples.labels,
            salt=draw_seed(derive(self.seed, self.store.round, "ties")),
            chunker=self.chunker,
            trained=len(examples) > 0,
            self_taught=self.trainer.semi_supervised and not self.trainer.trust,
            train_another=self.trainer.train_another,
            team=learner.team,
            classes=self.store.classes,
            names=learner.names.directions(learner.model) if learner.names else None,
            trust=self.trainer.trust,
            groups=self.store.pool_groups,
        )

    @property
    def spent(self) -> int:
        return len(self.store.log.labels)

    @property
    def has_trained(self) -> bool:
        """Whether the last round of training is over."""
        return bool(self.store.history and not self.store.finishing and self.reason_to_stop())

    @property
    def budget(self) -> int:
        return self.schedule.budget

    @property
    def budget_range(self) -> tuple[int, int] | None:
        """Where `budget` is a forecast, the least and the most that it is likely to come to."""
        return None

    @property
    def room(self) -> int:
        """How many more labels may be bought."""
        return self.budget - self.spent

    def learns_from(self, query: Query) -> bool:
        """Whether the model trains on the answers to a finish's query."""
        return False

    def describe(self) -> str | None:
        """What the labels are for, where that is not training."""
        return None

    def _unlabeled(self) -> Remaining:
        total = self.store.items
        taken = np.array([id for id in self.store.taken if id < total], np.int64)
        return Remaining(total, gone=np.r_[taken, self.store.reserved])

    def _picks(self, k: int) -> Query | None:
        """Added items that are unlike the others get half of each batch, up to a whole batch."""
        pool, (left, owed) = self._embedded(self.pool()), self._strange()
        if not owed:
            return self.selector.pick(pool, k)
        first = self.selector.pick(replace(pool, unlabeled=left), min(owed, (k + 1) // 2))
        assert first
        rest = (
            self.selector.pick(pool.without(first.ids), k - len(first)) if k > len(first) else None
        )
        return first.joined(rest) if rest else first

    def _strange(self) -> tuple[Ids, int]:
        """The unlabelled ids that are unlike the earlier pool, and how many are to be asked for."""
        strange = self.store.strange if isinstance(self.selector, PoolSelector) else []
        left = np.setdiff1d(strange, self._unlabeled().gone if strange else []).astype(np.int64)
        owed = self.schedule.size(self.store.round) - len(
            self.store.log.settled.intersection(strange)
        )
        return left, max(min(owed, len(left)), 0)

    def _asked_again(self) -> list[Event]:
        """Of the labels that predate a class: those that are held out, and for half a batch
        the likeliest to have it.
        """
        store, learner = self.store, self.trainer.learner
        if store.awaited or not (unknown := store.unknown.keys() - store.left_out.keys()):
            return []
        ids = np.array(sorted(unknown & store.labels_for("train").keys()), np.int64)
        chance: dict[int, float] = {}
        for chunk, found in chances(learner.network, learner.source, ids, self.chunker):
            for id, row in zip(chunk.tolist(), found.probabilities.tolist(), strict=True):
                pairs = zip(store.classes, row, strict=True)
                chance[id] = max(p for name, p in pairs if name in store.unknown[id])
        half = (self.schedule.size(store.round) + 1) // 2
        likeliest = sorted(chance, key=chance.__getitem__)[::-1][:half]
        again = [*sorted(unknown & {*store.audit, *store.validation}), *likeliest]
        return asking_again(store, again) if again else []

    def _embedded(self, pool: Pool) -> Pool:
        """The part of `pool` whose features this round has."""
        if (ready := self.trainer.ready) is None:
            return pool
        ids = np.setdiff1d(ready.ids(self.store.round), self._unlabeled().gone)
        return pool if len(ids) == len(pool) else replace(pool, unlabeled=ids)

    def _held_out_changes(self) -> list[Event]:
        """The next change to the audit or the validation set. Each depends on the one before."""
        store = self.store
        ids = grown_audit(store, self.schedule.audit, self.seed)
        if ids != store.audit or store.audit_lacks:
            return [AuditDrawn(ids, among=store.items), *store.grouping(ids)]
        if again := swayed(store, self.sees_guesses):
            taken_back = {"label": None, "round": store.round, "purpose": "audit"}
            taken_back |= {"source": ASKED_AGAIN, "status": "undone"}
            return [Answered([{"id": id, "key": store.key(id)} | taken_back for id in again])]
        ids = grown_validation(store, self.schedule.validation, self.seed)
        if ids != store.validation:
            return [ValidationDrawn(ids), *store.grouping(ids)]
        return self._checks_drawn()

    def _checks_drawn(self) -> list[Event]:
        store, last = self.store, self.store.query(self.store.round - 1)
        if last and last.is_check and self.reason_to_stop():
            return []
        ids = grown_checks(store, self.schedule.check, self.seed)
        return [ChecksDrawn(ids), *store.grouping(ids)] if ids != store.checks else []

    def _checks(self) -> Query | None:
        pool, round = self.pool(), self.store.round
        closed = self.store.closed
        drawn = [id for id in self.store.checks if id not in closed]
        among = len(pool) if pool.groups is None else len(drawn)
        count = min(self.schedule.check, self.schedule.budget - self.spent, among)
        last = self.store.query(round - 1)
        if count < 1 or last is None or last.is_check or last.finishing:
            return None
        if drawn:
            return Query(drawn[:count], np.zeros(count), round=round, population=self.store.items)
        return replace(draw_checks(pool, count, derive(self.seed, round, "check")), round=round)
