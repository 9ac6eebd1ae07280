"""Whatever happens to a run's files, reading them works or names the file."""

import csv
import json

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.reporting.status import describe
from deepal.store import RunFolder
from deepal.store.classes import Classes
from deepal.store.tables import as_text, write_csv
from tests.damage import alterations, spliced

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],
)

CHOICES = {"data": "folder", "model": "linear", "strategy": "margin", "labeler": "files"}
RECORDS = {
    "manifest.json": {
        "format": 1,
        "classes": ["cat", "dog"],
        "items": 3,
        "fingerprint": {},
        "changes": [],
    },
    "config.yaml": {
        "strategy": {"score": "margin"},
        "loop": {"budget": 3},
        "choices": CHOICES,
    },
    "audit.json": {"ids": [2], "of": 3},
    "items.json": {
        "keys": ["a.png", "b.png", "c.png"],
        "stamp": "",
        **{"contents": {"0": "1-a"}, "looks": {}, "left_out": {"2": "missing"}, "originals": {}},
    },
    "rounds/001/query.json": {
        "query": {"ids": [1], "scores": [0.5]},
        "keys": ["b.png"],
        "select_s": 0.1,
    },
}
LINE = {"id": 0, "key": "a.png", "label": "cat", "round": 0}
FILES = {name: json.dumps(record).encode() for name, record in RECORDS.items()} | {
    "config.yaml": yaml.safe_dump(RECORDS["config.yaml"]).encode(),
    "metrics.csv": b"round,labels,accuracy,train_s,select_s\r\n0,1,0.5,1.0,1.0\r\n",
    "labels.jsonl": json.dumps(LINE).encode() + b"\n",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "run"


def read_all(root, files):
    (root / "rounds/001").mkdir(parents=True, exist_ok=True)
    for name, raw in files.items():
        if not (root / name).exists() or (root / name).read_bytes() != raw:
            (root / name).write_bytes(raw)
    run = RunFolder(root)
    return describe(run), run.asked(1), run.importance, run.taken, run.open_items, run.key(0)


def test_the_undamaged_files_are_a_run(root):
    said, *rest = read_all(root, FILES)
    assert "Waiting for 1 labels" in said
    assert rest == [{1: "b.png"}, {}, {0, 2}, 1, "a.png"]


def fault(root, name, raw, others=()):
    """What reading the run raises with `raw` in that file, unless it is an error that names it."""
    try:
        read_all(root, FILES | dict(others) | {name: raw})
    except Exception as error:
        if not (isinstance(error, UserError) and str(root / name) in str(error)):
            return f"{raw!r}: {error!r}"
    return None


@pytest.mark.parametrize("name", FILES)
@settings(seeded, max_examples=30)
@given(data=st.data())
def test_a_file_with_damaged_bytes_is_read_or_named(root, name, data):
    assert fault(root, name, data.draw(spliced(FILES[name]))) is None


@pytest.mark.parametrize(
    ("name", "record"), [*RECORDS.items(), ("labels.jsonl", LINE)], ids=[*RECORDS, "log"]
)
def test_a_file_with_a_wrong_or_missing_value_is_read_or_named(root, name, record):
    texts = (json.dumps(value).encode() + b"\n" for value in alterations(record))
    assert [said for raw in texts if (said := fault(root, name, raw))] == []


COMMIT = [
    {
        "event": "DataRead",
        "data": {"items": 3, "fingerprint": {}, "images": None, "versions": {}},
        "auto_model": False,
    },
    {"event": "ClassesSet", "classes": Classes(["cat", "dog"]).record()},
    {"event": "Answered", "lines": [LINE]},
    {"event": "RoundEnded", "metrics": {"round": 0, "labels": 1}},
]
ASKED = {
    "event": "Asked",
    "round": 1,
    "query": {"ids": [1], "scores": [0.5], "keys": ["b.png"], "select_s": 0.1},
}


@pytest.mark.parametrize("event", [ASKED, {"event": "AuditDrawn", "ids": [2], "among": 3}])
def test_an_event_with_a_wrong_or_missing_value_is_read_or_named(root, event):
    def read(value):
        lines = f"{json.dumps(COMMIT)}\n{json.dumps([value])}\n".encode()
        return fault(root, "events.jsonl", lines, {"manifest.json": b'{"format": 3}'})

    assert [said for value in alterations(event) if (said := read(value))] == []


@seeded
@given(st.text("a=+-@' \t\r\n\xa0,\"", max_size=4))
def test_no_written_cell_is_a_formula_and_only_an_apostrophe_is_added(root, cell):
    write_csv(path := root.with_name("table.csv"), ["id", "key"], [[0, cell]])
    with path.open(encoding="utf-8", newline="") as file:
        _, (_, written) = csv.reader(file)
    assert written == as_text(cell) and written in (cell, f"'{cell}")
    assert written[:1] not in ("\t", "\r") and written.strip()[:1] not in ("=", "+", "-", "@")
