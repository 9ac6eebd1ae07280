"""Which of the images of a shard's sample is its item, and which are masks or further views."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from deepal.data import images
from deepal.data.storage import ending
from deepal.errors import UserError

MOST_MEMBERS = 16
# As a word of a file's or a folder's name, these mark what goes with a photo.
_COMPANION = r"masks?|seg(ment\w*|s|map)?|labels?|annot\w*|depths?|normals|flow|thumb(nail)?s?|gt"
_PHOTO = r"\b(image|img|rgb|photo|input)\b"


def is_companion(name: str) -> bool:
    return any(re.fullmatch(_COMPANION, word, re.I) for word in re.split(r"[\W\d_]", name))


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
    """One image of each sample. described: the names that have a label file. wanted: a member."""
    samples: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        sample, member = sample_and_member(key)
        samples[sample][member] = key
    if wanted:
        pairs = (pair for some in samples.values() for pair in some.items())
        found = {key for member, key in pairs if wanted in (member, member.rpartition(".")[0])}
        for first in samples.values() if not found else ():
            raise UserError(
                f'data.image_column is "{wanted}", but {place} has: {", ".join(first)}.'
            )
        return found
    if _are_samples(samples, described):
        photos = ({m: key for m, key in x.items() if not is_companion(m)} for x in samples.values())
        return {members[_photo(members, place)] for members in photos if members}
    stems = {key.rpartition(".")[0] for key in keys if ending(key) in images.SUFFIXES}
    return {key for key in keys if not _goes_with(key, stems)}


def _are_samples(samples: dict[str, dict[str, str]], described: Collection[str]) -> bool:
    """Whether the same members recur. In a tar of a folder, two files share a name by chance."""
    several = Counter(frozenset(members) for members in samples.values() if len(members) > 1)
    if not several:
        return False
    members, count = several.most_common(1)[0]
    is_described = any(len(samples.get(name, ())) > 1 for name in described)
    are_numbered = all(re.search(r"(^|\.)\d+\.", member) for member in members)  # As cat.1.jpg
    recur = count >= max(len(samples) / 2, 2) and not are_numbered
    return len(members) <= MOST_MEMBERS and (is_described or recur)


def _goes_with(key: str, stems: Collection[str]) -> bool:
    """As 1.mask and 1.mask.png go with 1.png."""
    stem = key.rpartition(".")[0]
    if ending(key) not in images.SUFFIXES:
        return stem in stems
    photo, _, word = stem.rpartition(".")
    return photo in stems and "/" not in word and not word.isdecimal()


def _photo(members: Collection[str], place: str) -> str:
    def rank(member: str) -> tuple[bool, ...]:
        suffix, is_plain = ending(f".{member}"), "." not in member
        is_jpeg = is_plain and suffix in (".jpg", ".jpeg")
        return suffix in images.SUFFIXES, is_plain, bool(re.search(_PHOTO, member, re.I)), is_jpeg

    best, *rest = sorted(members, key=rank, reverse=True)
    if rest and rank(rest[0]) == rank(best):
        raise UserError(
            f"The samples of {place} have several images: {', '.join(members)}. "
            f"Name the one to label, as in data.image_column={best}"
        )
    return best
