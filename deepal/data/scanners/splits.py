"""Which top folder of a data set is which split, and the class that an image's folder gives it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self
from unicodedata import normalize

_WORDS = {
    "train": "train(ing)?|train.?val(id(ation)?)?",
    "test": "test(ing|s)?|test.?dev|hold.?out|held.?out",
    "val": "val|valid(at(e|ion))?|dev|eval(uation)?",
}
MENTION = "|".join(_WORDS.values())
_FILLER = r"(?:(?:data|set|split|images?|imgs?|seg)|[\W\d_])*"
_ALWAYS_SPLITS = "train", "test", "val", "valid", "validation"  # Even if a class has the name.


@lru_cache(4096)
def split_named(folder: str) -> str:
    """The split, if the name means nothing else.

    >>> [split_named(name) for name in ("Train", "testing", "seg_test", "val2017", "testudo")]
    ['train', 'test', 'test', 'val', '']
    """
    fits = (
        s for s, word in _WORDS.items() if re.fullmatch(f"{_FILLER}({word}){_FILLER}", folder, re.I)
    )
    return next(fits, "")


@lru_cache(4096)
def split_mentioned(folder: str) -> str:
    """The split, if any word of the name is one.

    >>> [split_mentioned(name) for name in ("cars_test", "PublicTest", "testA", "contest")]
    ['test', 'test', 'test', '']
    """
    words = _words_of(folder)
    found = {*map(split_named, words)} - {""}
    found = found - {"val"} or found  # As in test_eval.
    is_clear = len(found) == 1 and not {"not", "non"} & {*words}
    return split_named(folder) or (found.pop() if is_clear else "")


def paired(folders: Iterable[str]) -> set[str]:
    """Those whose names differ from a training folder's only in the split.

    >>> sorted(paired(["cars_train", "cars_val", "train_station", "test_track"]))
    ['cars_train', 'cars_val']
    """
    alike = defaultdict(list)
    for folder in filter(split_mentioned, folders):
        alike[*(word for word in _words_of(folder) if not split_named(word))].append(folder)
    sets = (some for some in alike.values() if {*map(split_mentioned, some)} > {"train"})
    return {folder for some in sets for folder in some}


def _adds_nothing(inner: str, top: str) -> bool:
    is_generic = re.fullmatch(r"images?|imgs?|data|files|photos|unlabell?ed", inner, re.I)
    return bool(
        split_mentioned(top) and (is_generic or split_mentioned(inner) == split_mentioned(top))
    )


def _words_of(folder: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", folder)]


def split_of_file(path: str) -> str:
    """
    >>> [*map(split_of_file, ["data/test-00000-of-00001.parquet", "train/0.tar", "a.csv"])]
    ['test', 'train', '']
    """
    return next(filter(None, map(split_mentioned, reversed(path.split("/")))), "")


@dataclass(frozen=True)
class Splits:
    """classes: those that the user named. A folder with such a name is that class, and no split.

    loose: whether a name such as cars_test is a split too, as the data clearly has splits.
    doubled: the splits whose images all lie one folder deeper, as in train/train/ or test/images/.
    """

    classes: Sequence[str] = ()
    loose: bool = False
    doubled: frozenset[str] = frozenset()

    def among(self, keys: Iterable[str]) -> Self:
        below = defaultdict(set)
        for top, *rest in (key.split("/", 2) for key in keys if "/" in key):
            below[top].add(rest[0] if len(rest) > 1 else "")
        tops, sole = [*below], {top: min(x) for top, x in below.items() if len(x) == 1}
        doubled = {top for top, inner in sole.items() if _adds_nothing(inner, top)}
        has_both = {"train", "test"} <= {*map(split_mentioned, tops)} or bool(paired(tops))
        return replace(
            self, loose=has_both or "train" in map(split_named, tops), doubled=frozenset(doubled)
        )

    def doubts(self, tops: Iterable[str]) -> list[str]:
        """A remark on a folder in the pool that may have been meant as a test set."""
        others = sorted(
            top for top in tops if not (self.of(f"{top}/") or self._class_of_top(f"{top}/"))
        )
        tests = [top for top in others if split_mentioned(top) == "test"]
        return [f"{top}/ is in the pool. If it is a test set, call it test/." for top in tests[:1]]

    def of(self, key: str) -> str:
        """`train`, `test`, `val` or nothing."""
        folder, inside, _ = key.partition("/")
        if not inside:
            return ""
        split = split_mentioned(folder) if self.loose else split_named(folder)
        return split if folder in _ALWAYS_SPLITS or (split and not self._class_of_top(key)) else ""

    def test_class(self, key: str) -> str:
        return self._class_in("test", key)

    def class_of(self, key: str) -> str:
        return self._class_in("train", key) or self._class_of_top(key)

    def label_and_split(self, key: str) -> tuple[str | None, str | None]:
        """Of an image, or of its folder. In a folder that is a class, it has no split."""
        split = self.of(key)
        if name := self.test_class(key):
            return name, split
        is_split = split == "train" or (split and not self._class_of_top(key))
        return self.class_of(key) or None, split if is_split else None

    def _class_in(self, split: str, key: str) -> str:
        """`cat` in `train/cat/a.jpg`, and nothing in `train/a.jpg`."""
        folders = key.split("/")[:-1]
        inside = folders[2:] if self.doubled.intersection(folders[:1]) else folders[1:]
        return normalize("NFC", inside[0]) if inside and self.of(key) == split else ""

    def _class_of_top(self, key: str) -> str:
        folder, inside, _ = key.partition("/")
        name = normalize("NFC", folder) if inside else ""
        alike = (known for known in self.classes if known.lower() == name.lower())
        return name if name in self.classes else next(alike, "")
