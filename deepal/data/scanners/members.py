"""Which of the images of a shard's sample is its item, and which are masks or further views."""

import re
from collections import defaultdict
from collections.abc import Collection

from deepal.data import images
from deepal.data.storage import ending
from deepal.errors import UserError

_BESIDE = re.compile(r"mask|seg|label|annot|depth|normal|flow|thumb|alpha|\bgt\b", re.I)
_PHOTO = re.compile(r"\b(image|img|rgb|photo|input)\b", re.I)


def sample_and_member(key: str) -> tuple[str, str]:
    """
    >>> sample_and_member("a.b/c.left.png")
    ('a.b/c', 'left.png')
    """
    folder, slash, last = key.rpartition("/")
    name, _, member = last.partition(".")
    return folder + slash + name, member


def items_among(
    keys: Collection[str], described: Collection[str], wanted: str | None, place: str
) -> set[str]:
    """One image of each sample. described: the names that have a label file. wanted: a member.

    Names such as cat.1.jpg and cat.2.jpg are no sample, unless a cat.cls goes with them.
    """
    samples: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        sample, member = sample_and_member(key)
        is_numbered = re.search(r"\d", member.rpartition(".")[0]) and not _BESIDE.search(member)
        if not wanted and is_numbered and sample not in described:
            sample, member = key.rpartition(".")[::2]
        elif not wanted and (apart := re.fullmatch(r"(.*\d.*)\.([^.]+\.[^.]+)", member)):
            sample, member = f"{sample}.{apart[1]}", apart[2]
        samples[sample][member] = key
    if not wanted:
        return {members[_photo(members, place)] for members in samples.values()}
    members = (pair for some in samples.values() for pair in some.items())
    found = {key for member, key in members if wanted in (member, member.rpartition(".")[0])}
    if keys and not found:
        first = ", ".join(next(iter(samples.values())))
        raise UserError(
            f'data.image_column is "{wanted}", but the samples of {place} have: {first}.'
        )
    return found


def _photo(members: Collection[str], place: str) -> str:
    def rank(member: str) -> tuple[bool, ...]:
        suffix, is_beside = ending(f".{member}"), bool(_BESIDE.search(member))
        is_plain, is_named = "." not in member, bool(_PHOTO.search(member))
        is_jpeg = is_plain and suffix in (".jpg", ".jpeg")
        return not is_beside, suffix in images.SUFFIXES, is_plain, is_named, is_jpeg

    best, *rest = sorted(members, key=rank, reverse=True)
    if rest and rank(rest[0]) == rank(best):
        raise UserError(
            f"The samples of {place} have several images: {', '.join(members)}. "
            f"Name the one to label, as in data.image_column={best}"
        )
    return best
