"""People err too, so an answer that the model firmly disputes is asked for once more."""

from deepal.records import ASKED_AGAIN
from deepal.selection.finish.ranking import DoubtRanking
from deepal.store.events import Answered
from deepal.store.writer import Store

FIRM = 0.7  # The model's confidence in another label.


def disputed(store: Store, ranking: DoubtRanking) -> list[int]:
    """Ids whose answers are due to be asked for again."""
    labels, passed = store.log.labels, store.log.disputed.keys() | store.left_out.keys()
    ids = [id for id in labels if id < store.items and id not in passed]
    ranks = ranking.ranks[ids]
    found = zip(ids, ranking.labels(ranks), ranking.confidence[ranks], strict=True)
    return [id for id, guess, confidence in found if confidence >= FIRM and guess != labels[id]]


def taking_back(store: Store, ids: list[int]) -> Answered:
    """Each line keeps its purpose, and has the first answer as `disputed`."""
    undone = {"label": None, "round": store.round, "source": ASKED_AGAIN, "status": "undone"}
    return Answered(
        [
            {name: line[name] for name in ("id", "key", "purpose", "finish") if name in line}
            | undone
            | {"disputed": line["label"]}
            for line in map(store.log.latest.__getitem__, ids)
        ]
    )


def first_answers(store: Store) -> dict[int, str]:
    """The labels, with each disputed one as it first was, in today's names."""
    present = store.class_list.present
    first = {id: present(label) for id, label in store.log.disputed.items()}
    return store.log.labels | {id: label for id, label in first.items() if label}
