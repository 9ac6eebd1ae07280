"""The part of the pool that each round works on, while the rest is still being embedded."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from deepal.features.backlog import Backlog
from deepal.records import Ids
from deepal.store.events import CandidatesCounted
from deepal.store.writer import Store

log = logging.getLogger(__name__)

CANDIDATES_PER_PICK = 5
# Where nothing embeds in the background, a round adds so many times the first sample.
GROWTH = 4
# A GPU embeds beyond those counts for so long, before each round.
FIRST_GPU_SECONDS, LATER_GPU_SECONDS = 2, 10


@dataclass
class EmbeddedCandidates:
    """batch: the size of a round's query.

    in_background: whether something works through the backlog between rounds.
    """

    store: Store
    backlog: Backlog
    batch: Callable[[int], int]
    in_background: bool = False

    def ids(self, round: int) -> Ids:
        """What `round` chooses among, and what its model was trained beside. In seeded order.

        How many they are depends on the clock, so it is recorded, and a resume repeats it.
        """
        counts = self.store.embedded
        if round >= len(counts):
            self.store.commit(CandidatesCounted(round, self._count(round)))
        count = self.store.embedded[round]
        # A batch may have been raised since, or files have been left out.
        count = max(count, len(self.store.taken) + self.batch(round))
        self.backlog.embed_up_to(count)
        return self.backlog.order[:count]

    def _count(self, round: int) -> int:
        backlog, before = self.backlog, max(self.store.embedded, default=0)
        choice = max(backlog.first, CANDIDATES_PER_PICK * self.batch(round))
        least = len(self.store.taken) + choice
        if round and not self.in_background:
            least = max(least, before + GROWTH * backlog.first)
        if backlog.pool.encoder.device.type == "cuda" and not (round and self.in_background):
            backlog.embed_for(LATER_GPU_SECONDS if round else FIRST_GPU_SECONDS)
        count = min(max(least, before, backlog.ready), len(backlog))
        if count < len(backlog) and not self.in_background:
            log.info(
                "This round chooses among %s of the %s images. Each round embeds more, and "
                "`deepal label` embeds all while you label.",
                *(f"{count:,}", f"{len(backlog):,}"),
            )
        return count
