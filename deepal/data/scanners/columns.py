"""Which column of a table holds what."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from deepal.data.groups import GROUP
from deepal.data.scanners.table_files import NoSuchColumn

# For each role, the names that are clear, and then those that count where there is none of them.
_USUAL = {
    "image": (
        "image img path file filename filepath imagepath imgpath imagefile imgfilename "
        "imagefilename url imageurl uri imageuri imagebytes bytes jpg jpeg png photo picture",
        "imageid imagename imgid imgname fname fileid imageindex isicid idcode key",
        "id name",
    ),
    "label": (
        "label labels class classes classname category target tags",
        "dx diagnosis classid classlabel labelid labelname categoryid findinglabels breed "
        "species disease",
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
    """What the user has said of the columns. `label` may be "false", for none.

    may_guess: whether a table's only other column gives the labels, whatever its name.
    """

    image: str | None = None
    label: str | None = None
    group: str | None = None
    classes: tuple[str, ...] = ()
    may_guess: bool = True

    def is_header(self, cells: list[str]) -> int:
        """0 if the row is none, and more the surer that is."""
        names = [cell.lstrip("\ufeff").strip() for cell in cells]
        if self.image:
            return 2 * (self.image in names)
        return 2 if _usual("image", names, tiers=2) else int(bool(_usual("image", names)))


@dataclass
class Roles:
    """flags: by class, a column of 1 and 0, where those stand in place of `label`.

    splits: in their order of precedence. others: all the columns but `image`.
    is_guessed: whether no more speaks for `label` than that it is the only other column.
    categories: the classes in their order, where the table gives them.
    """

    image: str
    label: str | None = None
    flags: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    group: str | None = None
    splits: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    is_guessed: bool = False
    categories: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        used = self.image, self.label, self.name, self.group, *self.splits, *self.flags.values()
        return [*dict.fromkeys(filter(None, used))]

    @property
    def unused(self) -> list[str]:
        return [column for column in self.others if column not in self.columns]

    def depend_on(self, classes: Sequence[str]) -> bool:
        """Whether knowing the classes might give other roles."""
        are_columns = {*map(_plain, classes)} <= {*map(_plain, self.others)}
        return are_columns or self.is_guessed or bool(self.unused and not self.label)


def roles_of(
    columns: list[str], named: Named, sample: Callable[[str], list[str]], place: str
) -> Roles:
    """sample: the text of a column's first cells."""
    image = _choose("image", named.image, columns, place)
    assert image
    roles, sample = Roles(image, others=[x for x in columns if x != image]), cache(sample)
    if named.label is None:
        roles.flags = _flag_columns([*filter(None, roles.others)], named.classes, sample)
    others = roles.unused
    if not roles.flags:
        roles.label = _choose("label", named.label, others, place)
    roles.splits = sorted(_usual("split", others), key=lambda column: column.lower() != "split")
    roles.name = next(iter(_usual("name", others)), None)
    grouping = (named.group or GROUP).casefold()
    roles.group = next((x for x in others if x.casefold() == grouping and x != roles.label), None)
    if roles.label or roles.flags or named.label is not None:
        return roles
    rest, lower = roles.unused, [*map(str.lower, others)]
    if "y" in lower and "x" not in lower:  # Beside x, y is a coordinate.
        roles.label = others[lower.index("y")]
    elif named.classes:
        fitting = [column for column in rest if _holds(sample(column), named.classes)]
        roles.label = fitting[0] if len(fitting) == 1 else None
    elif named.may_guess and len(rest) == 1 and not _NO_CLASS.search(rest[0]):
        roles.is_guessed = _are_classes(sample(rest[0]))
        roles.label = rest[0] if roles.is_guessed else None
    return roles


def _flag_columns(
    columns: list[str], classes: Sequence[str], sample: Callable[[str], list[str]]
) -> dict[str, str]:
    """A column for each class. A class may be called target, key or Y, so this is asked first."""
    by_name = {_plain(column): column for column in columns}
    if classes:
        are_all_there = {*map(_plain, classes)} <= by_name.keys()
        return {name: by_name[_plain(name)] for name in classes} if are_all_there else {}
    if len(columns) < 2 or by_name.keys() & {"label", "labels", "class"}:
        return {}
    described = {*_usual("split", columns), *_usual("name", columns), by_name.get(GROUP)}
    if not all(column in described or _are_flags(sample(column)) for column in columns):
        return {}
    flags = [column for column in columns if _are_flags(sample(column))]
    return {x: x for x in flags} if len(flags) > 1 + bool(_usual("label", flags)) else {}


def _holds(cells: list[str], classes: Sequence[str]) -> bool:
    """Whether most cells name classes. A slip among the others is then an error."""
    known, filled = {*map(str.casefold, classes)}, [cell.casefold() for cell in cells if cell]
    fitting = (
        cell in known or {*filter(None, re.split("[|;, ]", cell))} <= known for cell in filled
    )
    return sum(fitting) > len(filled) / 2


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
    no_header = " A list without a header needs a path and its class on each line."
    raise NoSuchColumn(
        f"{place} has {trouble}. Its columns are: {shown}.\n"
        f"Set data.{role}_column, or call one of them {role}.{no_header * (len(columns) == 1)}"
    )
