import csv
import zipfile

import pytest

from deepal.errors import SheetError
from deepal.labelers.sheet import Sheet, read_sheets
from deepal.store import RunFolder
from deepal.store.classes import Classes

openpyxl = pytest.importorskip("openpyxl")


def save(path, rows):
    if path.suffix != ".ods":
        book = openpyxl.Workbook()
        book.active.append(["A page of notes"])
        sheet = book.create_sheet("labels")
        for row in rows:
            sheet.append(row)
        return book.save(path)
    pytest.importorskip("odf")
    from odf import opendocument, table, text

    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="labels")
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row:
            kind = (
                {"valuetype": "string"}
                if isinstance(value, str)
                else {"valuetype": "float", "value": value}
            )
            line.addElement(cell := table.TableCell(**kind))
            cell.addElement(text.P(text=str(value)))
    book.spreadsheet.addElement(sheet)
    return book.save(path)


def answers(path, classes):
    sheet = Sheet(path, {0: "α.png", 7: "b.png", 1000: "c.png"}, Classes(classes), "test")
    return {answer.id: answer.label for answer in read_sheets([sheet])}


@pytest.mark.parametrize("ending", [".xlsx", ".ods"])
def test_a_workbook_gives_its_labels_and_names_a_bad_row(tmp_path, ending):
    rows = [["Round 3"], ["ID", "Label"], [0, "γάτα"], [7, 1.1], [1000, 2]]
    save(path := tmp_path / f"a{ending}", rows)
    classes = ["γάτα", "1.10", "2"]
    assert answers(path, classes) == {0: "γάτα", 7: "1.10", 1000: "2"}
    with pytest.raises(SheetError, match='row 5 of labels: "2" is not a class'):
        answers(path, classes[:2])


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [("cp1253", ["γάτα", "σκύλος"]), ("cp1255", ["חתול", "כלב"])],
)
def test_a_csv_in_its_countrys_code_page(tmp_path, encoding, classes):
    (tmp_path / "a.csv").write_text("id;label\n0;{}\n7;{}\n".format(*classes), encoding)
    assert answers(tmp_path / "a.csv", classes) == {0: classes[0], 7: classes[1]}


def test_what_is_too_large_or_damaged_is_refused(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    zipfile.ZipFile(tmp_path / "other.xlsx", "w").writestr("a.txt", "a")
    for name in ("far.xlsx", "other.xlsx"):
        with pytest.raises(SheetError, match="cannot be read as a workbook"):
            answers(tmp_path / name, ["a"])
    monkeypatch.setattr("deepal.data.workbook.MAX_UNPACKED", 100)
    with pytest.raises(SheetError, match="the limit is 100"):
        answers(tmp_path / "far.xlsx", ["a"])


def test_a_run_reads_workbooks_and_absolute_keys(photos, tmp_path, cli):
    pool = photos / "train/red"
    save(
        tmp_path / "mine.ods",
        [["key", "label"], [str(pool / "00.png"), "a"], [(pool / "01.png").as_uri(), "b"]],
    )
    words = ["run", "data=folder", f"data.path={pool}", "data.classes=[a,b]", "model=linear"]
    words += ["train.steps=2", "loop.batch=3", "data.labels=mine.ods", "out=run"]
    assert cli(*words)[0] == 0
    assert RunFolder(tmp_path / "run").log.labels == {0: "a", 1: "b"}

    header, *rows = csv.reader((tmp_path / "run/rounds/001/query.csv").open())
    save(tmp_path / "run/rounds/001/query.xlsx", [header, *([*row[:3], "b"] for row in rows)])
    assert cli(*words)[0] == 0
    assert RunFolder(tmp_path / "run").history[-1]["labels"] == 5


def test_saving_a_sheet_as_a_workbook_undoes_no_correction(photos, tmp_path, cli):
    words = ["run", "data=folder", f"data.path={photos / 'train/red'}", "data.classes=[a,b]"]
    words += ["model=linear", "train.steps=2", "loop.initial=2", "out=run"]
    assert cli(*words)[0] == 0
    sheet = tmp_path / "run/rounds/000/query.csv"
    header, *rows = csv.reader(sheet.open())
    rows = [header, *([*row[:3], "a"] for row in rows)]
    sheet.write_text("\n".join(map(",".join, rows)))
    (tmp_path / "better.csv").write_text(f"key,label\n{rows[1][1]},b\n")
    assert cli(*words)[0] == cli(*words, "data.labels=better.csv")[0] == 0
    save(sheet.with_suffix(".xlsx"), rows)
    assert cli(*words)[0] == 0
    assert RunFolder(tmp_path / "run").log.labels[int(rows[1][0])] == "b"
