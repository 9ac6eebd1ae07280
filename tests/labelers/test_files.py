"""Old sheets are not parsed again and again, and still no edit to one is missed."""

import os

import pytest

from deepal import UserError
from deepal.api.options import compose
from deepal.data import csv_format
from deepal.labelers import sheet
from deepal.store import RunFolder
from deepal.store.reclassing import adding


@pytest.fixture
def loop(blobs, tmp_path):
    """Two rounds whose sheets say 0 for every item, and an open query."""
    options = {"labeler": "files", "initial": 3, "batch": 3, "settings": {"train.steps": 1}}
    with compose("linear", blobs[:2], "run", "random", options).open(tmp_path / "run") as loop:
        for round in range(2):
            loop.run()
            path = loop.store.round_folder(round) / "query.csv"
            path.write_bytes(path.read_bytes().replace(b",\r\n", b",0\r\n"))
        loop.run()
        loop.run()
        yield loop


def relabel(loop, old, new):
    """The first row of the first sheet, with the file's size and time kept. Returns its id."""
    path = loop.store.round_folder(0) / "query.csv"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(f",{old}\r\n".encode(), f",{new}\r\n".encode(), 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    return int(loop.store.query(0).ids[0])


def test_only_an_edited_sheet_and_its_query_are_parsed(loop, monkeypatch):
    sheets, queries = [], []
    read_rows, asked = sheet.read_rows, RunFolder.asked
    monkeypatch.setattr(sheet, "read_rows", lambda p: sheets.append(p) or read_rows(p))
    monkeypatch.setattr(RunFolder, "asked", lambda run, r: queries.append(r) or asked(run, r))
    assert (list(loop.labeler.poll()), sheets, queries) == ([], [], [])
    id = relabel(loop, 0, 1)
    loop.store.append(loop.labeler.poll())
    assert (sheets, queries) == ([loop.store.round_folder(0) / "query.csv"], [0])
    assert loop.store.log.labels[id] == "1"


def test_an_edit_that_is_taken_back_counts_both_times(loop):
    for old, new in ((0, 1), (1, 0)):
        id = relabel(loop, old, new)
        loop.run()
        assert loop.store.log.labels[id] == str(new)


def test_answers_come_again_until_they_are_logged(loop):
    id = relabel(loop, 0, 2)
    for _ in range(2):
        assert (id, "2") in [(answer.id, answer.label) for answer in loop.labeler.poll()]


def test_a_mistake_is_told_until_it_is_mended_or_becomes_a_class(loop):
    id = relabel(loop, 0, "x")
    for _ in range(2):
        with pytest.raises(UserError, match='"x" is not a class'):
            loop.run()
    loop.store.commit(*adding(loop.store, "x")[0])
    loop.store.append(loop.labeler.poll())
    assert loop.store.log.labels[id] == "x"


def log_in_code_page(loop, monkeypatch, encoding="cp1252"):
    """Log "piña" from the first sheet, and then make the detector choose another code page."""
    loop.store.commit(*adding(loop.store, "piña")[0])
    path = loop.store.round_folder(0) / "query.csv"
    path.write_bytes(path.read_bytes().replace(b",0\r\n", ",piña\r\n".encode(encoding), 1))
    monkeypatch.setattr(csv_format, "ENCODINGS", ("ascii", "utf-8", "cp1252"))
    loop.store.append(loop.labeler.poll())
    monkeypatch.setattr(csv_format, "ENCODINGS", ("ascii", "utf-8", "cp1250"))
    loop.labeler.attach(loop.labeler.desk)  # As on a resume.
    return path


def test_a_logged_sheet_that_now_decodes_otherwise_only_warns(loop, monkeypatch, caplog):
    log_in_code_page(loop, monkeypatch)
    loop.store.append(loop.labeler.poll())
    assert loop.store.log.labels[int(loop.store.query(0).ids[0])] == "piña"
    assert '"pińa" is not a class' in caplog.text and "encoding" in caplog.text


@pytest.mark.parametrize("cell", ["x", "piña"])
def test_a_new_unreadable_cell_in_that_sheet_is_refused(loop, monkeypatch, cell):
    path = log_in_code_page(loop, monkeypatch)
    path.write_bytes(path.read_bytes().replace(b",0\r\n", f",{cell}\r\n".encode("cp1252"), 1))
    with pytest.raises(UserError, match=r"row 3: .* is not a class"):
        loop.store.append(loop.labeler.poll())


def test_a_typo_in_a_logged_unicode_sheet_is_refused(loop, monkeypatch):
    path = log_in_code_page(loop, monkeypatch, "utf-8")
    path.write_bytes(path.read_bytes().replace("piña".encode(), "piñá".encode()))
    with pytest.raises(UserError, match='"piñá" is not a class'):
        loop.store.append(loop.labeler.poll())
