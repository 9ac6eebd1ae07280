"""What a strategy may know: the items, the labels bought so far, and the model's view of both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepal.data import Source
from deepal.data.transfer import send
from deepal.errors import UserError
from deepal.inference import committees
from deepal.inference.chunks import Chunker, IdList, IdSlice
from deepal.inference.committees import SCORING_TITLE, Committee, Factory
from deepal.models import Network
from deepal.pool.ranking import Finalists, Ranking
from deepal.pool.remaining import Remaining
from deepal.records import Ids, Query, Trust
from deepal.runtime.seeds import draw_seed
from deepal.runtime.team import Team


@dataclass
class Pool:
    """Ids are permanent item numbers. Tensors come back on the model's device, in float32.

    labeled: [L]. labels: [L], their class numbers, where they are known.
    salt: seeds the hash that breaks ties. The model must be in eval mode.
    trained: false before the first labels, when only the features mean anything.
    self_taught: the model also trained on pseudo-labels for unlabelled items.
    train_another: trains a fresh model on (ids, labels), where the pool comes from a run.
    others: further models that the caller has trained.
    team: processes that share a pass over the whole pool.
    classes: the class names. names: [C, D], the direction of each name in feature space.
    trust: how far the labels have borne out the names and the features.
    groups: [N], a code for each id's group, where the data has groups.
    The last four are None outside a run.
    """

    source: Source
    network: Network
    unlabeled: Remaining | Ids
    labeled: Ids
    labels: Ids | None
    salt: int
    chunker: Chunker
    trained: bool = True
    self_taught: bool = False
    train_another: Callable[[Ids, Ids, Generator], Network] | None = None
    others: Sequence[Network] = ()
    team: Team | None = None
    classes: list[str] | None = None
    names: Tensor | None = None
    trust: Trust | None = None
    groups: Ids | None = None

    def __len__(self) -> int:
        return len(self.unlabeled)

    @property
    def head(self) -> nn.Linear:
        return self.network.head

    def offers(self, ids: Ids) -> bool:
        """Whether all of `ids` are unlabelled."""
        return bool(self.offered(ids).all())

    def offered(self, ids: Ids) -> np.ndarray:
        """A mask of those of `ids` that are unlabelled."""
        if isinstance(self.unlabeled, Remaining):
            return (ids >= 0) & (ids < self.unlabeled.total) & ~np.isin(ids, self.unlabeled.gone)
        return np.isin(ids, self.unlabeled)

    def known_classes(self) -> Ids:
        """`labels`, or where the caller gave none, the model's guesses for `labeled`."""
        if self.labels is not None:
            return self.labels
        return self.logits(self.labeled).argmax(1).cpu().numpy()

    def sample(self, count: int, rng: Generator) -> Ids:
        """Up to `count` unlabelled ids, drawn uniformly by `rng`, in random order."""
        return self.unlabeled[rng.choice(len(self), min(count, len(self)), replace=False)]

    def committee(self, members: int, rng: Generator) -> Committee:
        """An MC-dropout committee of so many `members`, whose masks `rng` draws."""
        return committees.mc_dropout(self.network, members, rng)

    def top(self, k: int, score: str, committee: Committee | None = None) -> Query:
        """The `k` unlabelled items that score highest, from one pass in constant memory.

        score: one of `kernels.SCORES`. committee: gives the logits; by default, the model does.
        """
        return self._rank(Ranking(k, self.salt), score, committee)

    def top_by(self, k: int, score: Callable[[Tensor], Tensor]) -> Query:
        """As `top`, by a `score` of one's own, from features [n, D] to [n]."""
        ranking = Ranking(k, self.salt)
        chunks = self._map(lambda items: score(self.network.features(items)), self.unlabeled)
        query = ranking.decide([ranking.over(chunks, self.network.device)])
        self._refuse_nan(query.ids, torch.from_numpy(query.scores))
        return query

    def best_of_each(self, scores: Callable[[Tensor], Tensor]) -> Ids:
        """The distinct ids that score highest in some column. scores: from [n, D] to [n, m]."""
        best, found = torch.tensor(-torch.inf), torch.tensor(int(self.unlabeled[:1][0]))
        for ids, chunk in self._map(lambda x: scores(self.network.features(x)), self.unlabeled):
            values, rows = chunk.max(0)
            found = torch.where(values > best, send(ids, rows.device)[rows], found)
            best = values.fmax(best.to(values.device))
        return np.unique(found.cpu().numpy())

    def without(self, ids: Ids) -> "Pool":
        """The same pool, with `ids` no longer on offer."""
        if isinstance(left := self.unlabeled, Remaining):
            return replace(self, unlabeled=Remaining(left.total, np.r_[left.gone, ids]))
        return replace(self, unlabeled=left[~np.isin(left, ids)])

    def draw(
        self,
        k: int,
        score: str,
        rng: Generator,
        committee: Committee | None = None,
        *,
        power: float = 1.0,
        plus: float = 0.0,
    ) -> Query:
        """As `top`, but `rng` draws the items in proportion to (score + `plus`) ** `power`."""
        return self._rank(Ranking(k, draw_seed(rng), power, plus), score, committee)

    def scores(self, ids: Ids, score: str, committee: Committee | None = None) -> Tensor:
        """[n], for `ids`. score, committee: as for `top`."""
        return self._gather(ids, self._scores(score, ids, committee))

    def features(self, ids: Ids) -> Tensor:
        """[n, D]: the last layer's input for `ids`."""
        return self._gather(ids, self._map(self.network.features, ids))

    def logits(self, ids: Ids) -> Tensor:
        """[n, C], for `ids`."""
        return self._gather(ids, self._map(self.network.logits, ids))

    def features_and_logits(self, ids: Ids) -> tuple[Tensor, Tensor]:
        """[n, D] and [n, C]. The trunk runs only once if the head takes these features."""
        features, network = self.features(ids), self.network
        direct = network.anatomy.ends_in_head and network.layer is None
        return features, network.classify(features) if direct else self.logits(ids)

    def samples(self, ids: Ids, committee: Committee) -> Tensor:
        """[T, n, C]: the logits for `ids`, by each member of `committee`."""
        chunks = self._map(lambda x: committee.logits(x).transpose(0, 1), ids, committee)
        return self._gather(ids, chunks).transpose(0, 1)

    def _scores(
        self, name: str, ids: IdList, committee: Committee | None
    ) -> Iterator[tuple[Ids, Tensor]]:
        members = committee or committees.alone(self.network)
        if not len(ids):
            return self._map(partial(members.score, name=name), ids)
        return members.score_all(name, self.source, ids, self.chunker)

    def _map(
        self, function: Callable[[Tensor], Tensor], ids: IdList, committee: Committee | None = None
    ) -> Iterator[tuple[Ids, Tensor]]:
        if not len(ids):  # An empty result must still have the right shape.
            with torch.no_grad():
                empty = function(self.source.sample(1).to(self.network.device))[:0]
            return iter([(np.empty(0, np.int64), empty)])
        item_bytes = (committee or self.network.anatomy).item_bytes
        return self.chunker.map(function, self.source, ids, item_bytes, SCORING_TITLE)

    def _gather(self, ids: Ids, chunks: Iterator[tuple[Ids, Tensor]]) -> Tensor:
        # A result may be a view of the chunk, whose memory is used again.
        values = torch.cat([chunk.clone() for _, chunk in chunks])
        self._refuse_nan(ids, values)
        return values

    def _rank(self, ranking: Ranking, score: str, committee: Committee | None) -> Query:
        members = committee or committees.alone(self.network)
        if self.team is None:
            chunks = self._scores(score, self.unlabeled, members)
            parts = [ranking.over(chunks, self.network.device)]
        else:
            arguments = ranking, score, members.factory(), self.unlabeled, self.chunker.size
            parts = self.team.everyone(_rank_share, *arguments)
        query = ranking.decide(parts)
        self._refuse_nan(query.ids, torch.from_numpy(query.scores))
        return query

    def _refuse_nan(self, ids: Ids, values: Tensor) -> None:
        if values.isnan().any():
            row = int(values.isnan().nonzero()[0, 0])
            raise UserError(
                f"The model gives NaN for item {self.source.key(int(ids[row]))}, so the pool "
                "cannot be ranked.\nCheck that item for NaN or infinity. If it is sound, "
                "training diverged: lower train.lr."
            )


def _rank_share(
    learner: Any,
    ranking: Ranking,
    score: str,
    make_committee: Factory,
    ids: IdList,
    chunk: int | None,
) -> Finalists:
    """One process's part of `Pool._rank`. Only its best k items are sent back."""
    network, members = learner.network, make_committee(learner.network)
    share = IdSlice(ids, learner.team.share(len(ids)))
    chunks = members.score_all(score, learner.source, share, Chunker(network, chunk))
    return ranking.over(chunks, network.device)
