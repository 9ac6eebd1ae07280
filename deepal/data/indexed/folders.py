"""The splits and the classes that the folders in a table's or a shard's keys stand for."""

from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from deepal.data.indexed.index import by_value
from deepal.data.splits import MENTION, Splits
from deepal.runtime.keys import Columns


class KeyFolders:
    """As in an image folder, which starts below the folders that all the keys share."""

    def __init__(self, index: Columns, classes: Sequence[str]) -> None:
        self.index, self.classes = index, classes

    @property
    def remarks(self) -> list[str]:
        return self._splits.doubts(self._tops)

    @property
    def has_splits(self) -> bool:
        """Below a shared folder such as train/, a lone `test` is more likely a class."""
        kinds = {self._splits.of(f"{top}/") for top in self._tops} - {""}
        return len(kinds) > bool(self._start)

    def splits(self, keys: Any, labels: Any) -> Any:
        """A folder that has the name of its images' class is no split."""
        folders = self._leading(keys, 2)
        is_class = pc.equal(folders, pc.binary_join_element_wise(labels, "/", ""))
        folders = pc.if_else(is_class.fill_null(False), None, folders)
        return by_value(folders, lambda at: "" if self._is_class(at) else self._splits.of(at))

    def labels(self, keys: Any) -> Any:
        splits, folders = self._splits, self._leading(keys, 1 + self.has_splits)
        return by_value(folders, lambda at: splits.test_class(at) or splits.class_of(at))

    def _is_class(self, folder: str) -> bool:
        return folder.removesuffix("/").casefold() in map(str.casefold, self.classes)

    @cached_property
    def _splits(self) -> Splits:
        return Splits(self.classes).among(f"{top}/" for top in self._tops)

    @cached_property
    def _tops(self) -> set[str]:
        """Those that may be splits."""
        found: set[str] = set()
        for batch in self.index.batches("key"):
            tops = self._leading(batch[0], 1).drop_null().unique()
            named = tops.filter(pc.match_substring_regex(tops, MENTION, ignore_case=True))
            found.update(top.removesuffix("/") for top in named.to_pylist())
        return found

    @cached_property
    def _start(self) -> str:
        batches = filter(len, self.index.batches("key"))
        ends = [end for batch in batches for end in pc.min_max(batch[0]).as_py().values()]
        shared = commonprefix(ends)  # noqa: RUF071 (URLs too)
        return shared[: shared.rfind("/") + 1]

    def _leading(self, keys: Any, depth: int) -> Any:
        """Up to `depth` folders of each key, with a slash after each."""
        rest = pc.utf8_slice_codeunits(keys, len(self._start)) if self._start else keys
        if not pc.any(pc.match_substring(rest, "/")).as_py():
            return pa.nulls(len(keys), pa.string())
        return pc.struct_field(pc.extract_regex(rest, f"^(?P<at>(?:[^/]+/){{1,{depth}}})"), "at")
