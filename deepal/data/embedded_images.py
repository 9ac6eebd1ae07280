"""The images that `deepal embed` made features of, for the people who label those."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np

from deepal.data import storage
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource
from deepal.data.fetching import RemoteFolderReader
from deepal.data.folder import FolderReader
from deepal.data.reader import Reader, StoredFile
from deepal.data.scanners.index import COLUMNS
from deepal.data.scanners.reader import IndexedReader
from deepal.data.source import spread
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.keys import Columns, PackedKeys, arrow, write_batches

log = logging.getLogger(__name__)

COMPARED = 8


@dataclass
class EmbeddedImages:
    """sample: the contents that an even sample of the rows had when they were embedded."""

    root: str
    keys: Sequence[str]
    sample: list[str]
    decoder: Decoder

    def file(self, id: int) -> StoredFile | None:
        return self._reader.file(id) if self._are_there else None

    @cached_property
    def _reader(self) -> Reader:
        if isinstance(self.keys, PackedKeys):
            return IndexedReader(self.root, self.keys.columns)
        if storage.is_url(self.root):
            return RemoteFolderReader(self.root, [*self.keys], {})
        return FolderReader(Path(self.root), [*self.keys])

    @cached_property
    def _are_there(self) -> bool:
        """Other pictures under the same names would get labels that the features do not have."""
        cause = "they are gone, or are other images"
        try:
            found = ImageSource(self._reader, (8, 8)).contents(spread(len(self.keys), COMPARED))
            if 2 * sum(map(str.__eq__, found, self.sample)) > len(self.sample):
                return True
        except UserError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
        log.warning(
            "The images in %s cannot be shown: %s. Set data.images to their folder.",
            *(self.root, cause),
        )
        return False


def common_root(sources: Sequence[ImageSource]) -> str:
    """Where all their images lie. For a table of absolute paths, that is not its own folder."""
    root = storage.absolute(sources[0].reader.root)
    starts = []
    for keys in (source.keys for source in sources):
        if not isinstance(keys, PackedKeys) or keys.columns.cell("size", 0) >= 0:
            return root
        starts.append(keys.columns.shared_start("key"))
    shared = commonprefix(starts).rpartition("/")[0]  # noqa: RUF071 (URLs too)
    return shared if Path(shared).is_absolute() or re.match(r"\w+://[^?]+$", shared) else root


def describe_images(images: ImageSource, ids: Ids, root: str) -> dict[str, Any]:
    """What finds the `ids` again, beside their keys."""
    return {"root": root, "sample": images.contents(ids[spread(len(ids), COMPARED)])}


def write_index(path: Path, keys: PackedKeys, ids: Ids, root: str) -> None:
    """The rows `ids` of an index. A URL is left as its key has it, without credentials."""
    import pyarrow.compute as pc

    pa, rows = arrow(), keys.columns.rows
    chosen = Columns(keys.columns.files, ids if rows is None else rows[ids])

    def cleaned(batch: Any) -> Any:
        columns = {name: batch[name] for name in COLUMNS}
        columns |= {"key": batch[keys.name], "key_hash": batch[f"{keys.name}_hash"]}
        if len(batch) and np.all(batch["size"].to_numpy() < 0):
            below = pc.utf8_slice_codeunits(batch["key"], len(root) + 1)
            columns["file"] = pc.if_else(pc.starts_with(batch["key"], f"{root}/"), below, None)
        return pa.record_batch(columns, pa.schema(COLUMNS))

    write_batches(path, pa.schema(COLUMNS), map(cleaned, chosen.batches(*COLUMNS)))
