"""Which answers the page waits for, and which of those that arrive may be logged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deepal.loop import Loop
from deepal.page.assigner import Visitor
from deepal.records import NONE_OF_THESE, Answer
from deepal.store import RunFolder
from deepal.store.events import Dissented
from deepal.store.labels import Line
from deepal.store.people import author_of


@dataclass(frozen=True)
class Verdict:
    """An item's answer: a class or a skip. With neither, the item is unanswered."""

    label: str | None = None
    skipped: bool = False


@dataclass(frozen=True)
class Change:
    """An answer, a correction or an undo. was: what the tab that sends it believes to be logged.

    searched: whether the person found the item in a search. undo: whether it takes a change back.
    """

    id: int
    to: Verdict
    was: Verdict = Verdict()
    searched: bool = False
    undo: bool = False


@dataclass(frozen=True)
class Refusal:
    """A change that was not logged, with what the log says `now`, and `by` whom."""

    id: int
    reason: Literal["conflict", "budget", "unknown"]
    now: Verdict
    by: str | None = None


@dataclass(frozen=True)
class Dispute:
    """`owner` answered `yours` for an item, and `others` then answered otherwise, by name."""

    id: int
    owner: str
    yours: Verdict
    others: list[tuple[str | None, Verdict]]


def verdict(run: RunFolder, id: int) -> Verdict:
    return _verdict_of(run.log.latest.get(id))


def record(loop: Loop, changes: Sequence[Change], visitor: Visitor) -> list[Refusal]:
    """Log each change that fits the budget and starts from the answer that is in the log.

    Repeats do no harm. Nobody can undo another's answer. An answer that is refused because
    another's came first is logged as a dissent.
    """
    store, room, hidden = loop.store, loop.planner.room, loop.store.hidden_from_search
    # Answers from a search may not spend the budget of the held-out items and the checks.
    reserved = len({*store.held_out} - store.closed) + loop.planner.schedule.check
    accepted: dict[int, Change] = {}
    refusals, dissents = [], []
    for change in changes:
        id = change.id
        to, was = _renamed(store, change.to), _renamed(store, change.was)
        now = accepted[id].to if id in accepted else verdict(store, id)
        line = store.log.latest.get(id, {})
        is_own = id in accepted or now == Verdict() or author_of(line) in visitor.authors
        in_pool = 0 <= id < len(store.source) and id not in store.left_out
        if to is None or not in_pool or (change.searched and id in hidden):
            refusals.append(Refusal(id, "unknown", now))
            continue
        cost = (to.label is not None) - (now.label is not None)
        if now == to:
            continue
        is_undo, is_anothers = change.undo or to == Verdict(), not (is_own or "source" in line)
        if now != (was or Verdict()) or (is_undo and is_anothers):
            by = visitor.name if is_own else store.people.name_of(line)
            refusals.append(Refusal(id, "conflict", now, by))
            if is_anothers and not is_undo:
                dissents.append(_dissent(line, to, visitor))
        elif cost > max(room - change.searched * reserved, 0):
            refusals.append(Refusal(id, "budget", now))
        else:
            searched = change.searched or bool(now.label and line.get("searched"))
            accepted[id] = replace(change, to=to, searched=searched)
            room -= cost
    store.append([_as_answer(store, change, visitor) for change in accepted.values()])
    store.commit(*[Dissented(dissents)] * bool(dissents))
    return refusals


def disputes(run: RunFolder) -> Iterator[Dispute]:
    """Yield everyone's open disagreements. An answer of a removed class counts for nothing."""
    people = run.people
    for (owner, id), later in people.unread.items():
        lines = people.opinions[id]
        said = {who: _renamed(run, _verdict_of(line)) for who, line in lines.items()}
        others = [
            (people.name_of(lines[who]), theirs)
            for who, theirs in said.items()
            if who in later and theirs and theirs != said[owner]
        ]
        if others and (yours := said[owner]) and id not in run.left_out:
            yield Dispute(id, owner, yours, others)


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


def _verdict_of(line: Line | None) -> Verdict:
    if line is None or line.get("status") == "undone":
        return Verdict()
    return Verdict(line["label"], skipped=line["label"] is None)


def _dissent(standing: Line, to: Verdict, visitor: Visitor) -> Line:
    who = {"by": visitor.name, "seat": visitor.seat}
    line = {name: standing[name] for name in ("id", "key", "round")} | {"label": to.label}
    return line | {name: value for name, value in who.items() if value}


def _as_answer(run: RunFolder, change: Change, visitor: Visitor) -> Answer:
    """Whoever takes back their correction restores the answer's earlier author too."""
    status: Literal["skipped", "undone"] = "skipped" if change.to.skipped else "undone"
    answer = Answer(change.id, change.to.label, status=status, searched=change.searched)
    latest = run.log.latest.get(change.id)
    if latest and (me := author_of(latest)) in visitor.authors:
        for line in run.people.overruled(latest):
            if _renamed(run, _verdict_of(line)) == change.to:
                by = run.people.name_of(line)
                return replace(answer, by=by, seat=line.get("seat"), undone_by=me)
        if change.to == Verdict():
            return replace(answer, by=visitor.name, seat=latest.get("seat"))
    return replace(answer, by=visitor.name, seat=visitor.seat)
