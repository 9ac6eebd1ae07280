"""items.json: which file each permanent id stands for, in a run on images or their features."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from deepal.runtime import atomic
from deepal.runtime.keys import Columns, PackedKeys, key_batches, write_keys
from deepal.store.reading import checked, read
from deepal.store.schemas import CatalogRecord

CATALOG = "items.json"
# While the run was open. The next start matches these again.
CHANGED_WHILE_OPEN = "gone", "replaced"
_BY_ID = ("contents", "looks", "left_out", "originals")


@dataclass
class Catalog:
    """keys: each id's path, or its last one. Those of a table lie in a file beside items.json.

    stamp: of the files when they were last matched.
    contents: a digest of each file that was asked for, by which it is known after a rename.
    looks: a digest of its pixels, by which it is known after its metadata is edited.
    left_out: why an id is not in use: `missing`, `damaged`, `duplicate`, `gone` or `replaced`.
    originals: for each duplicate, the id that stands for it.
    encoder: for ready features, what made them. `looks` then holds their sketches.
    """

    keys: Sequence[str]
    stamp: str
    contents: dict[int, str]
    looks: dict[int, str]
    left_out: dict[int, str]
    originals: dict[int, int]
    encoder: dict[str, Any] | None = None

    @classmethod
    def read(cls, root: Path) -> Self | None:
        file = root / CATALOG
        return read(file, lambda text: cls.parse(text, root)) if file.exists() else None

    @classmethod
    def parse(cls, text: str, root: Path) -> Self:
        saved = checked(json.loads(text), CatalogRecord)
        by_id: Any = {name: {int(id): v for id, v in saved[name].items()} for name in _BY_ID}
        keys = saved["keys"]
        if tag := saved.get("packed"):
            keys = PackedKeys(Columns([root / f"keys-{tag}.arrow"]))
            keys.digest = tag
        return cls(keys, saved["stamp"], encoder=saved.get("encoder"), **by_id)

    def save(self, root: Path) -> None:
        saved, file = {name: x for name, x in vars(self).items() if x is not None}, None
        if isinstance(keys := self.keys, PackedKeys):
            if not (file := root / f"keys-{keys.digest}.arrow").exists():
                write_keys(file, key_batches(keys))
            saved |= {"keys": [], "packed": keys.digest}
        atomic.write_text(root / CATALOG, json.dumps(saved))
        for old in (old for old in root.glob("keys-*.arrow") if old != file):
            old.unlink()
