"""What deepal relies on in a run's JSON files."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11.

Pair = Annotated[list[str | None], Field(min_length=2, max_length=2)]


class Finish(TypedDict):
    """since: its first round. budget: the run's, at that time. expected: labels, by the end."""

    error: float
    out: str
    since: int
    budget: int
    expected: int


class DrawnSample(TypedDict):
    ids: list[int]
    outside: list[int]


class Manifest(TypedDict):
    classes: list[str]
    items: int
    fingerprint: dict
    changes: list
    multilabel: NotRequired[bool]
    added_classes: NotRequired[list[str]]
    reclaimed_classes: NotRequired[list[int]]
    original_classes: NotRequired[list[str]]
    changed_classes: NotRequired[list[Pair]]
    finish: NotRequired[Finish]


class HeldOut(TypedDict):
    ids: list[int]
    of: int


class Columns(TypedDict):
    ids: list[int]
    scores: list[float]


class SavedQuery(TypedDict):
    query: Columns
    keys: list[str]
    select_s: float


class Items(TypedDict):
    keys: list[str]
    packed: NotRequired[Annotated[str, Field(pattern=r"^[0-9a-f]+$")]]
    stamp: str
    contents: dict[str, str]
    looks: dict[str, str]
    left_out: dict[str, str]
    originals: dict[str, int]
    encoder: NotRequired[dict]


class LogLine(TypedDict):
    id: int
    key: str
    round: int
    label: str | None
    source: NotRequired[str | None]
    by: NotRequired[str]


Format = TypedDict("Format", {"format": int})  # noqa: UP013
Labels = TypedDict("Labels", {"labels": int})  # noqa: UP013
Rounds = TypedDict("Rounds", {"rounds": int})  # noqa: UP013
Tag = TypedDict("Tag", {"tag": str})  # noqa: UP013
