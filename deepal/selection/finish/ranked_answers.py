"""A run's answers beside the fixed model's guesses, in the form that the bounds count them."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepal.selection.finish.disputes import first_answers
from deepal.selection.finish.ranking import DoubtRanking
from deepal.selection.finish.recall import RecallTally
from deepal.selection.finish.tally import ErrorTally, Sample, risk_of, risk_of_each
from deepal.store.schemas import DrawnSample
from deepal.store.writer import Store


@dataclass(frozen=True)
class RankedAnswers:
    """A copy of a file is an item like any other, and its original's answer is its answer."""

    store: Store
    ranking: DoubtRanking

    @cached_property
    def tally(self) -> ErrorTally:
        """It counts first answers. Second ones are asked for only where they favour the model."""
        ranking, store = self.ranking, self.store
        labels, originals, left_out = first_answers(store), store.originals, store.left_out
        answered = store.closed.union(store.second_opinions)
        sources = {id: id for id in answered if originals.get(id, id) == id}
        sources |= {copy: id for copy, id in originals.items() if id in sources}
        ranks = ranking.ranks_of(sources)
        guesses = ranking.labels(np.array(ranks, np.int64))
        wrong, unlabelled = {}, set()
        for rank, id, guess in zip(ranks, sources.values(), guesses, strict=True):
            if id not in left_out:
                wrong[rank] = labels.get(id) != guess
            if id in left_out or (id in store.log.settled and id not in store.log.labels):
                unlabelled.add(rank)
        samples = [
            self._sample(drawn, risk_of(number))
            for number, drawn in enumerate(store.samples)
            if number >= ranking.first_sample
        ]
        return ErrorTally(store.items, wrong, unlabelled, samples)

    @property
    def biased(self) -> set[int]:
        """Ranks of the training labels, but for those that a finish asked for by their doubt.

        The model had seen the others, or a strategy picked them for reasons of its own.
        """
        queries = (query for query in self.store.queries.values() if query.get("finishing"))
        scored = (pair for q in queries for pair in zip(q["ids"], q["scores"], strict=True))
        doubtful = {id for id, score in scored if score}
        return self._with_copies(self.store.labels_for("train").keys() - doubtful)

    def recall_tally(self, name: str, least: float) -> RecallTally:
        store, classes_of = self.store, self.store.class_list.of

        def having(labels: dict[int, str]) -> set[int]:
            ids = {id for id, label in labels.items() if name in classes_of(label)}
            return self._with_copies(ids - store.left_out.keys())

        first, final = having(first_answers(store)), having(store.log.labels)
        return RecallTally(name, least, self.tally, self.ranking.gives(name), first, len(final))

    def _sample(self, drawn: DrawnSample, risk: float) -> Sample:
        """A merge alters what a miss is, so it ends the bound on that class's recall."""
        classes, since = self.store.class_list, drawn.get("class_changes", 0)
        rates = drawn.get("recalled", {})
        recalled = {
            now: rate
            for name, rate in rates.items()
            if (now := classes.after(name, since))
            and (since == len(classes.changes) or self.ranking.classes.count(now) == 1)
        }
        risk = risk_of_each(risk, len(rates)) / risk_of_each(1, len(recalled))
        ranks, outside = map(self.ranking.ranks_of, (drawn["ids"], drawn["outside"]))
        return Sample(ranks, outside, risk, drawn.get("rate"), recalled)

    def _with_copies(self, ids: Set[int]) -> set[int]:
        copies = [copy for copy, id in self.store.originals.items() if id in ids]
        return {*self.ranking.ranks_of([*ids, *copies])}
