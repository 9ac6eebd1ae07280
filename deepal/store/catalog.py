"""items.json: which file each permanent id stands for, in a run on a folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deepal.runtime import atomic
from deepal.store.reading import checked
from deepal.store.schemas import Items

CATALOG = "items.json"
MEDDLED = ("gone", "replaced")  # While the run was open. The next start matches these again.
_BY_ID = ("contents", "looks", "left_out", "originals")


@dataclass
class Catalog:
    """keys: each id's path, or its last one. stamp: of the files when they were last matched.

    contents: a digest of each file that was asked for, by which it is known after a rename.
    looks: a digest of its pixels, by which it is known after its metadata is edited.
    left_out: why an id is not in use: `missing`, `damaged`, `duplicate`, or one of `MEDDLED`.
    originals: for each duplicate, the id that stands for it.
    """

    keys: list[str]
    stamp: str
    contents: dict[int, str]
    looks: dict[int, str]
    left_out: dict[int, str]
    originals: dict[int, int]

    @classmethod
    def parse(cls, text: str) -> Self:
        saved = checked(json.loads(text), Items)
        by_id = ({int(id): v for id, v in saved[name].items()} for name in _BY_ID)
        return cls(saved["keys"], saved["stamp"], *by_id)

    def save(self, root: Path) -> None:
        atomic.write_text(root / CATALOG, json.dumps(vars(self)))
