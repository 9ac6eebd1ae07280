"""What can happen to a run. A new kind of state is one event here, and one case in `RunState`."""

from dataclasses import dataclass
from typing import Any

from deepal.store.schemas import (
    ClassRecord,
    DataRecord,
    DrawnSample,
    FinishRecord,
    Id,
    LabelLine,
    MetricsRow,
    QueryRecord,
    ResumeChange,
)


@dataclass(frozen=True)
class DataRead:
    """The run was started, or resumed on other data or libraries.

    auto_model: whether `model=auto` chose its model.
    """

    data: DataRecord
    auto_model: bool


@dataclass(frozen=True)
class ChangesAccepted:
    """A resume went on with other settings or data."""

    change: ResumeChange


@dataclass(frozen=True)
class ClassesSet:
    classes: ClassRecord


@dataclass(frozen=True)
class ClassUnknown:
    """These items' labels may have been given before that class existed."""

    name: str
    ids: list[Id]


@dataclass(frozen=True)
class ClassKnown:
    """These items' labels were given while that class existed, before it was removed."""

    name: str
    ids: list[Id]


@dataclass(frozen=True)
class ClassesEdited:
    """Who changed the classes on the page, and what was done, in words."""

    seat: str | None
    by: str | None
    said: str


@dataclass(frozen=True)
class ItemsListed:
    """The pool was matched to the ids, whose keys are now on disk. As in `ItemTable`."""

    count: Id
    stamp: str
    encoder: dict[str, Any] | None


@dataclass(frozen=True)
class Identified:
    """The `Identity` of some items, field by field. Their labels belong to these contents."""

    ids: list[Id]
    versions: list[int]
    digests: list[str]
    looks: list[str]


@dataclass(frozen=True)
class LeftOut:
    """why: None puts them back in use. originals: for duplicates, the ids that stand for them."""

    ids: list[Id]
    why: str | None
    originals: list[Id]


@dataclass(frozen=True)
class Asked:
    round: int
    query: QueryRecord


@dataclass(frozen=True)
class Answered:
    lines: list[LabelLine]


@dataclass(frozen=True)
class Dissented:
    """Answers that were refused, since another person had answered otherwise."""

    lines: list[LabelLine]


@dataclass(frozen=True)
class DisputesDismissed:
    """This author has read what others said of these items."""

    author: str
    ids: list[Id]


@dataclass(frozen=True)
class Named:
    """A browser's person gave their name, which also labels their earlier answers."""

    seat: str
    name: str


@dataclass(frozen=True)
class BudgetRaised:
    """On the page, so the command that started the run still names the budget that `was`."""

    was: int
    budget: int


@dataclass(frozen=True)
class RoundEnded:
    metrics: MetricsRow


@dataclass(frozen=True)
class Remeasured:
    """New metrics for a round that has ended, since its model or its held-out labels changed."""

    metrics: MetricsRow


@dataclass(frozen=True)
class AuditDrawn:
    """The whole audit. among: how many items there were to draw from."""

    ids: list[int]
    among: int


@dataclass(frozen=True)
class ValidationDrawn:
    ids: list[int]


@dataclass(frozen=True)
class ChecksDrawn:
    """All the checks so far, of a pool with groups."""

    ids: list[int]


@dataclass(frozen=True)
class Grouped:
    """The code of the group of each of these items, which were asked for or held out."""

    ids: list[Id]
    groups: list[int | None]


@dataclass(frozen=True)
class AddedCompared:
    """The items that were added have been looked at. strange: those unlike the earlier ones."""

    strange: list[Id]


@dataclass(frozen=True)
class CandidatesCounted:
    """How many items a round chooses among, where it does not wait for all to be embedded."""

    round: int
    count: int


@dataclass(frozen=True)
class FinishSet:
    finish: FinishRecord


@dataclass(frozen=True)
class SampleDrawn:
    """A blind sample of a finish."""

    sample: DrawnSample


@dataclass(frozen=True)
class SampleGrown:
    """Further draws for the last sample."""

    ids: list[Id]


@dataclass(frozen=True)
class DoubtsListed:
    """doubts.csv was written anew, so an answer there counts even if an earlier list had it."""


@dataclass(frozen=True)
class Stopped:
    """reason: why nothing more is asked for. None takes an earlier stop back."""

    reason: str | None


@dataclass(frozen=True)
class Outdated:
    """The run was begun with an earlier way of reading images.

    Its next start accepts the data as it now reads, and the model is trained again.
    """


Event = (
    DataRead
    | ChangesAccepted
    | ClassesSet
    | ClassUnknown
    | ClassKnown
    | ClassesEdited
    | ItemsListed
    | Identified
    | LeftOut
    | Asked
    | Answered
    | Dissented
    | DisputesDismissed
    | Named
    | BudgetRaised
    | RoundEnded
    | Remeasured
    | AuditDrawn
    | ValidationDrawn
    | ChecksDrawn
    | Grouped
    | AddedCompared
    | CandidatesCounted
    | FinishSet
    | SampleDrawn
    | SampleGrown
    | DoubtsListed
    | Stopped
    | Outdated
)
KINDS: dict[str, Any] = {kind.__name__: kind for kind in Event.__args__}
