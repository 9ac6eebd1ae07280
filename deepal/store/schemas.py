"""The records in a run's files. Each may have further keys."""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, BeforeValidator, Field
from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11.

from deepal.store.reading import checked

Id = Annotated[int, Field(ge=0, lt=2**63)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Pair = Annotated[list[str | None], Field(min_length=2, max_length=2)]


def _with_keys(schema: Any) -> BeforeValidator:
    """For a plain dict that must hold at least the keys of `schema`."""
    return BeforeValidator(lambda record: checked(record, schema))


class DataRecord(TypedDict):
    """images: for image files, their usual `size`, and whether they may be mirrored."""

    items: Id
    fingerprint: dict[str, str | None]
    images: dict[str, Any] | None
    versions: dict[str, str]


class ResumeChange(TypedDict):
    round: int
    changed: list[str]


class ClassRecord(TypedDict):
    """The fields of `Classes`."""

    names: list[str]
    multilabel: bool
    added: list[str]
    changes: list[Pair]
    original: list[str]
    reclaimed: list[int]


class FinishRecord(TypedDict):
    """since: the first round that its model has not trained on.

    budget: the run's, when it began. expected: labels, by the end.
    owner: where the run lay when it was given `out`. A copy of it does not write there.
    written: a digest of what `out` was last written from.
    recall: the least for each class, by its name after the first `class_changes` changes.
    """

    error: float
    out: str
    owner: str | None
    since: int
    budget: int
    expected: int
    written: int | None
    expected_range: NotRequired[list[int]]
    recall: NotRequired[dict[str, float]]
    class_changes: NotRequired[int]


class DrawnSample(TypedDict):
    """The fields of `Sample`, by id. class_changes: how many preceded the names in `recalled`."""

    ids: list[Id]
    outside: list[Id]
    rate: NotRequired[Rate]
    recalled: NotRequired[dict[str, Rate]]
    class_changes: NotRequired[int]


class _Query(TypedDict):
    """The fields of `Query`, each item's key at the time, and how long the choice took."""

    ids: list[Id]
    scores: list[float]
    probabilities: NotRequired[list[float]]
    importance: NotRequired[list[float]]
    population: NotRequired[int]
    finishing: NotRequired[bool]
    keys: list[str]
    select_s: float


def _equally_long(query: dict[str, Any]) -> dict[str, Any]:
    if len({len(column) for column in query.values() if isinstance(column, list)}) > 1:
        raise ValueError("its columns differ in length")
    return query


class _Line(TypedDict):
    id: Id
    key: str
    round: int
    label: str | None
    source: NotRequired[str | None]
    by: NotRequired[str]


class _Row(TypedDict):
    round: Id
    labels: int


QueryRecord = Annotated[dict[str, Any], _with_keys(_Query), AfterValidator(_equally_long)]
LabelLine = Annotated[dict[str, Any], _with_keys(_Line)]
MetricsRow = Annotated[dict[str, Any], _with_keys(_Row), _with_keys(dict[str, float | None])]


class Rounds(TypedDict):
    rounds: int  # That a logger has been sent.


class Tag(TypedDict):
    tag: str  # Marks a run's tasks in Label Studio.
