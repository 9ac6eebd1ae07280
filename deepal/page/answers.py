"""Which answers the page waits for, and which of those that arrive may be logged."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deepal.loop import Loop
from deepal.records import NONE_OF_THESE, Answer
from deepal.store import RunFolder


@dataclass(frozen=True)
class Verdict:
    """An item's answer: a class or a skip. With neither, the item is unanswered."""

    label: str | None = None
    skipped: bool = False


@dataclass(frozen=True)
class Change:
    """An answer, a correction or an undo. was: what the tab that sends it believes to be logged.

    searched: whether the person found the item in a search.
    """

    id: int
    to: Verdict
    was: Verdict = Verdict()
    searched: bool = False


@dataclass(frozen=True)
class Refusal:
    """A change that was not logged, with what the log says `now`, and `by` whom."""

    id: int
    reason: Literal["conflict", "budget", "unknown"]
    now: Verdict
    by: str | None = None


@dataclass(frozen=True)
class Dispute:
    """`owner` answered `yours` for an item, and `other` then answered `theirs`."""

    owner: str | None
    yours: Verdict
    other: str | None
    theirs: Verdict


def verdict(run: RunFolder, id: int) -> Verdict:
    line = run.log.latest.get(id)
    if line is None or line.get("status") == "undone":
        return Verdict()
    return Verdict(line["label"], skipped=line["label"] is None)


def record(
    loop: Loop, changes: Sequence[Change], by: str | None, own: Collection[int] = ()
) -> tuple[list[Refusal], dict[int, Dispute]]:
    """Log each change that fits the budget and starts from the answer that is in the log.

    Repeats do no harm. Nobody can undo another's answer. Whoever is contradicted gets a dispute.
    own: the ids that this person answered before they gave their name.
    """
    store, room, hidden = loop.store, loop.planner.room, loop.store.hidden_from_search
    # Answers from a search may not spend the budget of the held-out items and the checks.
    reserved = len({*store.held_out} - store.closed) + loop.planner.schedule.check
    accepted: dict[int, Change] = {}
    refusals, disputes = [], {}
    for change in changes:
        id = change.id
        to, was = _renamed(store, change.to), _renamed(store, change.was)
        now = accepted[id].to if id in accepted else verdict(store, id)
        line = store.log.latest.get(id, {})
        is_own = id in accepted or now == Verdict() or (id in own and "by" not in line)
        owner = by if is_own else line.get("by")
        in_pool = 0 <= id < len(store.source) and id not in store.left_out
        if to is None or not in_pool or (change.searched and id in hidden):
            refusals.append(Refusal(id, "unknown", now))
            continue
        cost = (to.label is not None) - (now.label is not None)
        if now == to:
            continue
        if owner != by and to != Verdict() and "source" not in line:
            disputes[id] = Dispute(owner, now, by, to)
        undoes_anothers = to == Verdict() and owner != by and "source" not in line
        if now != (was or Verdict()) or undoes_anothers:
            refusals.append(Refusal(id, "conflict", now, owner))
        elif cost > max(room - change.searched * reserved, 0):
            refusals.append(Refusal(id, "budget", now))
        else:
            searched = change.searched or bool(now.label and line.get("searched"))
            accepted[id] = replace(change, to=to, searched=searched)
            room -= cost
    store.append([_as_answer(change, _author(store, change, by)) for change in accepted.values()])
    return refusals, disputes


def taken_back(loop: Loop) -> list[int]:
    """Return the items that are open again, after an undo in this round or a class's removal."""
    store = loop.store
    undone = [
        id
        for id, line in store.log.latest.items()
        if line.get("status") == "undone"
        and line["round"] == store.round
        and not line.get("searched")
        and id not in store.left_out
    ]
    return [*dict.fromkeys([*undone, *store.awaited])][: max(loop.planner.room, 0)]


def pending(loop: Loop) -> list[int]:
    """Return the items to answer before the next training, as far as the budget allows."""
    query = loop.store.open_query()
    wanted = loop.planner.wanted(query).ids.tolist() if query else []
    return list(dict.fromkeys([*taken_back(loop), *wanted]))[: max(loop.planner.room, 0)]


def _renamed(run: RunFolder, answer: Verdict) -> Verdict | None:
    """Apply renames that a tab may not have heard of. None if the class does not exist."""
    if answer.label is None or (answer.label == NONE_OF_THESE and run.takes_none_of_these):
        return answer
    label = run.class_list.present(answer.label)
    return Verdict(label) if label and run.class_list.fits(label) else None


def _author(run: RunFolder, change: Change, by: str | None) -> str | None:
    """Whoever takes back their correction restores the label's earlier author too."""
    earlier, latest = run.log.overruled.get(change.id, {}), run.log.latest.get(change.id, {})
    label = earlier.get("label") and run.class_list.present(earlier["label"])
    is_reversal = label and label == change.to.label and latest.get("label")
    return earlier.get("by") if is_reversal and latest.get("by") == by else by


def _as_answer(change: Change, by: str | None) -> Answer:
    status: Literal["skipped", "undone"] = "skipped" if change.to.skipped else "undone"
    return Answer(change.id, change.to.label, status=status, by=by, searched=change.searched)
