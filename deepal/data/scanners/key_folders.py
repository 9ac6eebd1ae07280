"""The splits and the classes that the folders in a table's or a shard's keys stand for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from deepal.data.index import by_value
from deepal.data.scanners.splits import MENTION, Splits, paired, split_mentioned, split_named
from deepal.runtime.keys import Columns


class KeyFolders:
    """A split is one of the first two folders below those that all the keys share."""

    def __init__(self, index: Columns, classes: Sequence[str]) -> None:
        self.index, self._layout = index, Splits(classes)

    @property
    def remarks(self) -> list[str]:
        return self._layout.doubts(self._mentions - self.named.keys())

    @cached_property
    def named(self) -> dict[str, str]:
        """The folders that are splits, and which split each is."""
        clear = {*filter(split_named, self._mentions), *paired(self._mentions)}
        found = {folder: split_mentioned(folder) for folder in clear}
        is_within_one = split_named(self._start.rstrip("/").rpartition("/")[2])
        return {} if is_within_one and len({*found.values()}) < 2 else found

    def splits(self, keys: Any, labels: Any) -> Any:
        """A folder that has the name of its images' class is no split."""
        folders = self._leading(keys, 3)
        innermost = pc.struct_field(pc.extract_regex(folders, "(?P<at>[^/]+)/$"), "at")
        is_label = pc.equal(innermost, labels).fill_null(False)
        above = pc.replace_substring_regex(folders, "[^/]+/$", "")
        return by_value(pc.if_else(is_label, above, folders), lambda at: self._read(at)[0])

    def labels(self, keys: Any, _: Any) -> Any:
        return by_value(self._leading(keys, 3 if self.named else 1), lambda at: self._read(at)[1])

    def _read(self, path: str) -> tuple[str, str]:
        """The split and the class of the images in a folder."""
        folders = path.split("/")[:-1]
        for depth, folder in enumerate(folders[:2], start=1):
            is_class = depth == len(folders) and self._layout.class_of(f"{folder}/")
            if (split := self.named.get(folder)) and not is_class:
                return split, "" if split == "val" else "".join(folders[depth : depth + 1])
        return "", self._layout.class_of(path.partition("/")[0] + "/")

    @cached_property
    def _mentions(self) -> set[str]:
        """Folders whose names contain a word such as train or test."""
        found: set[str] = set()
        for batch in self.index.batches("key"):
            paths = self._leading(batch[0], 2).drop_null().unique()
            likely = paths.filter(pc.match_substring_regex(paths, MENTION, ignore_case=True))
            found.update(filter(split_mentioned, "".join(likely.to_pylist()).split("/")))
        return found

    @cached_property
    def _start(self) -> str:
        """The folders that all the keys begin with, except a last one that is a class."""
        folders = self.index.shared_start("key").split("/")[:-1]
        is_class = folders and self._layout.class_of(f"{folders[-1]}/")
        return "".join(f"{folder}/" for folder in (folders[:-1] if is_class else folders))

    def _leading(self, keys: Any, depth: int) -> Any:
        """Up to `depth` folders of each key, with a slash after each."""
        rest = pc.utf8_slice_codeunits(keys, len(self._start)) if self._start else keys
        if not pc.any(pc.match_substring(rest, "/")).as_py():
            return pa.nulls(len(keys), pa.string())
        return pc.struct_field(pc.extract_regex(rest, f"^(?P<at>(?:[^/]+/){{1,{depth}}})"), "at")
