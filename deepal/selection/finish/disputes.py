"""People err too, so an answer that the model firmly disputes is asked for once more."""

from deepal.records import ASKED_AGAIN
from deepal.selection.finish.ranking import DoubtRanking
from deepal.store.events import Answered, Event
from deepal.store.labels import Line
from deepal.store.writer import Store

FIRM_DOUBT = 0.3  # A guess with no more doubt than this disputes another answer.


def disputed(store: Store, ranking: DoubtRanking) -> list[int]:
    """Ids whose answers are due to be asked for again.

    Held-out ones are not, as correcting only those that the model disputes would flatter it.
    """
    labels, lines = store.log.labels, store.log.latest
    passed = {*store.log.disputed, *store.left_out, *store.held_out}
    ids = [id for id in labels if id < store.items and id not in passed]
    ids = [id for id in ids if "purpose" not in lines[id]]
    ranks = ranking.ranks[ids]
    found = zip(ids, ranking.labels(ranks), ranking.doubts[ranks], strict=True)
    return [id for id, guess, doubt in found if doubt <= FIRM_DOUBT and guess != labels[id]]


def taking_back(store: Store, ids: list[int]) -> Answered:
    """Each line has the first answer as `disputed`, in the names after `class_changes` changes."""
    undone: Line = {"label": None, "source": ASKED_AGAIN, "status": "undone"}
    undone |= {"class_changes": len(store.class_list.changes)}
    return Answered([_line(store, id) | undone | {"disputed": store.log.labels[id]} for id in ids])


def restoring_skipped(store: Store) -> list[Event]:
    """Where the last round's second asking was skipped, the first answer stands."""
    log, first = store.log, first_answers(store)
    asked = (id for id in store.asked(store.round - 1) if id in log.disputed and id in first)
    skipped = [id for id in asked if id in log.settled and id not in log.labels]
    lines = [_line(store, id) | {"label": first[id]} for id in skipped]
    return [Answered(lines)] if lines else []


def first_answers(store: Store) -> dict[int, str]:
    """The labels, with each disputed one as it first was, in today's names."""
    classes, first = store.class_list, {**store.log.labels}
    for id, line in store.log.disputed.items():
        names = [classes.after(x, line["class_changes"]) for x in classes.of(line["disputed"])]
        if None not in names:
            first[id] = classes.label([*map(str, names)])
    return first


def _line(store: Store, id: int) -> Line:
    """The start of a further line for an item, which stays with the finish that bought it."""
    line = store.log.latest[id]
    kept = {name: line[name] for name in ("id", "key", "finish") if name in line}
    return kept | {"round": store.round}
