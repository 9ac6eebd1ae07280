"""Labels that need no asking: from class folders, from `data.labels`, and from doubts.csv."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from deepal.data import Source
from deepal.errors import UserError
from deepal.labelers.sheet import Sheet, read_sheets
from deepal.records import Answer
from deepal.store import RunFolder

DOUBTS = "doubts.csv"


def labels_file(setting: object) -> Path | None:
    if setting is None:
        return None
    if not (path := Path(str(setting)).expanduser().absolute()).is_file():
        raise UserError(f"{path} does not exist. Set data.labels to a CSV of key and label.")
    return path


def existing_labels(
    run: RunFolder, source: Source, given: Mapping[int, str], file: Path | None
) -> Iterator[Answer]:
    """They are read whenever a run is opened, and count from the moment that they change."""
    left_out = run.left_out
    yield from (
        Answer(id, name, source="folder") for id, name in given.items() if id not in left_out
    )
    sheets = []
    if file is not None:
        items = {id: source.key(id) for id in range(len(source))}
        sheets.append(Sheet(file, items, run.classes, source="data.labels", by_id=False))
    if (run.root / DOUBTS).exists():
        items = {id: source.key(id) for id in run.log.latest}
        sheets.append(Sheet(run.root / DOUBTS, items, run.classes, source="doubts"))
    yield from read_sheets(sheets)
