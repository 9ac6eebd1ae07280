"""Which column of a table holds what."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from deepal.data.groups import GROUP
from deepal.data.scanners.table_files import NoSuchColumn
from deepal.records import classes_in

# For each role, the names that are clear, and then those that count where there is none of them.
_USUAL = {
    "image": (
        "image img path file filename filepath imagepath imgpath imagefile url imageurl uri "
        "imageuri imagebytes bytes jpg jpeg png photo picture",
        "imageid imagename imgid imgname fname fileid imageindex isicid idcode key",
        "id name",
    ),
    "label": (
        "label labels class classes classname category target tags y",
        "dx diagnosis classid classlabel labelid labelname categoryid findinglabels breed species",
    ),
    "split": ("split subset set partition dataset phase usage",),
    "name": ("key id imageid name filename path imagepath",),
}
# A sole further column of such a name describes the image, and is no class.
_NO_CLASS = re.compile(
    r"(^|_)id$|width|height|size|date|time|caption|text|descr|note|comment|source|licen[cs]e|author"
    r"|patient|site|camera|fold|score|weight|mask|index|unnamed|^.?$",
    re.I,
)
YES, NO = frozenset(["1", "1.0", "true"]), frozenset(["0", "0.0", "false"])


@dataclass(frozen=True)
class Named:
    """What the user has said of the columns. `label` may be "false", for none."""

    image: str | None = None
    label: str | None = None
    group: str | None = None
    classes: tuple[str, ...] = ()

    def is_header(self, cells: list[str]) -> int:
        """0 if the row is none, and more the surer that is."""
        names = [cell.lstrip("\ufeff").strip() for cell in cells]
        if self.image:
            return 2 * (self.image in names)
        return 2 if _usual("image", names, tiers=2) else int(bool(_usual("image", names)))


@dataclass
class Roles:
    """flags: by class, a column of 1 and 0, where those stand in place of `label`.

    splits: in their order of precedence. unused: the columns with no role.
    categories: the classes in their order, where the table gives them.
    """

    image: str
    label: str | None = None
    flags: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    group: str | None = None
    splits: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        used = self.image, self.label, self.name, self.group, *self.splits, *self.flags.values()
        return [*dict.fromkeys(filter(None, used))]


def roles_of(
    columns: list[str], named: Named, sample: Callable[[str], list[str]], place: str
) -> Roles:
    """sample: the text of a column's first cells."""
    image = _choose("image", named.image, columns, place)
    assert image
    others = [column for column in columns if column != image]
    if named.label is None and "x" in map(str.lower, others):  # Beside x, y is a coordinate.
        others = [column for column in others if column.lower() != "y"]
    roles = Roles(image, _choose("label", named.label, others, place))
    roles.splits = sorted(_usual("split", others), key=lambda column: column.lower() != "split")
    roles.name = next(iter(_usual("name", others)), None)
    grouping = (named.group or GROUP).casefold()
    roles.group = next((x for x in others if x.casefold() == grouping and x != roles.label), None)
    roles.unused = [column for column in others if column not in roles.columns]
    if roles.label is None and named.label is None:
        _find_labels(roles, named.classes, cache(sample))
    return roles


def _find_labels(roles: Roles, classes: Sequence[str], sample: Callable[[str], list[str]]) -> None:
    """By the columns' contents, where no name tells."""
    rest = roles.unused
    by_name = {_plain(column): column for column in rest}
    if classes and {*map(_plain, classes)} <= by_name.keys():
        roles.flags = {name: by_name[_plain(name)] for name in classes}
    elif not classes and len(rest) > 1 and all(_are_flags(sample(column)) for column in rest):
        roles.flags = {column: column for column in rest}
    elif len(rest) == 1 and not _NO_CLASS.search(rest[0]) and _are_classes(sample(rest[0])):
        roles.label = rest[0]
    elif classes:
        known = {name.casefold() for name in classes}
        said = {x: {n for cell in sample(x) for n in classes_in(cell.casefold())} for x in rest}
        fitting = [x for x in rest if said[x] - {""} and said[x] - {""} <= known]
        roles.label = fitting[0] if len(fitting) == 1 and not _are_flags([*known]) else None


def _are_flags(cells: list[str]) -> bool:
    return {cell.lower() for cell in cells} <= {*YES, *NO, ""}


def _are_classes(cells: list[str]) -> bool:
    """Classes repeat, unlike captions, and are no fractions."""
    filled = [*filter(None, cells)]
    is_measure = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", cell) for cell in filled)
    return 0 < len({*filled}) <= len(filled) / 2 and not is_measure


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _usual(role: str, columns: Sequence[str], tiers: int = 3) -> list[str]:
    found = ([x for x in columns if _plain(x) in tier.split()] for tier in _USUAL[role][:tiers])
    return next(filter(None, found), [])


def _choose(role: str, given: str | None, columns: list[str], place: str) -> str | None:
    """A column that is simply called image, or label, is a clear choice among several."""
    if given is False or given == "false":
        return None
    found = _usual(role, columns) if given is None else [c for c in columns if c == str(given)]
    found = [name for name in found if name.lower() == role] or found
    if len(found) == 1 or (not found and given is None and role == "label"):
        return next(iter(found), None)
    trouble = f'no column "{given}"' if given and not found else f"no clear {role} column"
    shown = ", ".join(name[:60] for name in columns[:40]) or "none"
    raise NoSuchColumn(
        f"{place} has {trouble}. Its columns are: {shown}.\n"
        f"Set data.{role}_column, or call one of them {role}."
    )
