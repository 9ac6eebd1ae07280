"""Which top folder of a data set is which split, and the class that an image's folder gives it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from unicodedata import normalize

_WORDS = {"train": "train(ing)?", "test": "test(ing|s)?", "val": "val|valid|validation|dev|eval"}
_FILLER = r"(?:(?:data|set|split|images?|imgs?|seg)|[\W\d_])*"
_FORMER = {"train": "train", "test": "test", "val": "val", "valid": "val", "validation": "val"}


@lru_cache(4096)
def split_named(folder: str) -> str:
    """
    >>> [split_named(name) for name in ("Train", "testing", "seg_test", "val2017", "testudo")]
    ['train', 'test', 'test', 'val', '']
    """
    fits = (
        s for s, word in _WORDS.items() if re.fullmatch(f"{_FILLER}({word}){_FILLER}", folder, re.I)
    )
    return next(fits, "")


@dataclass(frozen=True)
class Splits:
    """classes: those that the user named. A folder with such a name is that class, and no split.

    former: only the first release's spellings count.
    """

    classes: Sequence[str] = ()
    former: bool = False

    def of(self, key: str) -> str:
        """`train`, `test`, `val` or nothing."""
        folder, inside, _ = key.partition("/")
        if not inside or folder in _FORMER or self.former:
            return _FORMER.get(folder, "") if inside else ""
        return "" if not (split := split_named(folder)) or self._top(key) else split

    def test_class(self, key: str) -> str:
        return self._class_in("test", key)

    def class_of(self, key: str) -> str:
        return self._class_in("train", key) or self._top(key)

    def pool(self, keys: Iterable[str]) -> list[str]:
        """All but the test set and, beside a training folder, the other splits."""
        keys = [key for key in keys if not self.test_class(key)]
        if not any(self.of(key) == "train" for key in keys):
            return keys
        if self.former:
            return [key for key in keys if self.of(key) != "val"]
        return [key for key in keys if self.of(key) in ("", "train") or self._top(key)]

    def _class_in(self, split: str, key: str) -> str:
        """`cat` in `train/cat/a.jpg`, and nothing in `train/a.jpg`."""
        parts = key.split("/", 2)
        return normalize("NFC", parts[1]) if len(parts) == 3 and self.of(key) == split else ""

    def _top(self, key: str) -> str:
        folder, inside, _ = key.partition("/")
        name = normalize("NFC", folder) if inside else ""
        alike = (known for known in self.classes if known.lower() == name.lower())
        return name if name in self.classes else next(alike, "")
