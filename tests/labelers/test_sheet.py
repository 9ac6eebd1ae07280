import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.labelers.sheet import Sheet, read_sheets
from deepal.store.classes import Classes

ITEMS = {3: "a.jpg", 1200: "é, b.jpg", 7: "=c.jpg", 9: "d.jpg"}
CLASSES = ["cat", "Café crème", "007", "-x"]
EXPECTED = {3: "cat", 1200: "Café crème", 7: None}
ROWS = [
    "id;key;score;label",
    "3;a.jpg;0,5;cat",
    "1200;é, b.jpg;0,4;Café crème",
    "7;'=c.jpg;0;skip",
    "9;d.jpg;0;",
]
TEXT = "\n".join(ROWS)


def read(folder, content, classes=CLASSES):
    path = folder / "query.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheets([Sheet(path, ITEMS, Classes(classes), "sheet")])


def labels(answers):
    return {answer.id: answer.label for answer in answers}


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be")),
        *(TEXT.replace(";", separator) for separator in ("\t", "|", " ; ")),
        *(TEXT.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n;;;\n")),
        "sep=;\nMy labels, round 1\n\n" + TEXT,
        TEXT.upper(),
        TEXT.replace("é", "e\u0301").replace("è", "e\u0300"),
        TEXT.replace("1200;é, b.jpg", "1.200;?, b.jpg").replace("3;", "3,00;"),
        "\n".join([ROWS[0], *ROWS[:0:-1]]),
        'label,notes,Key\ncat,"two\nlines",a.jpg\n"café  crème",,"é, b.jpg"\nSkip,,=c.jpg',
    ],
)
def test_every_way_to_save_it_reads_the_same(tmp_path, content):
    assert labels(read(tmp_path, content)) == EXPECTED


def test_classes_that_a_spreadsheet_rewrites_are_still_found(tmp_path):
    assert labels(read(tmp_path, "id,label\n3,7\n7,'-x")) == {3: "007", 7: "-x"}


def test_a_misread_code_page_is_named_as_the_cause(tmp_path):
    with pytest.raises(UserError, match=r"row 2: .* encoding\. Then save it as UTF-8"):
        labels(read(tmp_path, "id,label\n3,café".encode("cp850"), ["café", "thé"]))


@pytest.mark.parametrize("rows", [20, 2000])
@pytest.mark.parametrize(
    ("encoding", "folder", "classes"),
    [
        ("cp1252", "été", ["café", "thé", "pâtisserie"]),
        ("cp1252", "Küche", ["Käse", "Brötchen", "Gemüse", "Soße"]),
        ("cp1252", "jardín", ["piña", "limón", "plátano", "pera"]),
        ("cp1250", "zdjęcia", ["żółw", "łoś", "wąż"]),
        ("cp1251", "фото", ["кошка", "собака"]),
        ("cp932", "写真", ["猫", "犬", "ことり"]),
        ("gbk", "照片", ["猫", "狗", "小鸟"]),
        ("cp949", "사진", ["고양이", "강아지"]),
        ("ascii", "a+AGEAYgBj-", ["cat", "dog"]),  # This is valid UTF-7 too.
        *((name, "été", ["猫", "кошка"]) for name in ("utf-8", "utf-8-sig", "utf-16")),
    ],
)
def test_a_table_as_excel_saves_it_gives_its_labels(tmp_path, encoding, folder, classes, rows):
    keys = {id: f"{folder}/{id}.jpg" for id in range(rows)}
    expected = {id: classes[id % len(classes)] for id in keys}
    lines = ["key;label", *(f"{keys[id]};{expected[id]}" for id in keys)]
    (tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode(encoding))
    assert labels(read_sheets([Sheet(tmp_path / "a.csv", keys, Classes(classes), "")])) == expected


def test_french_that_passes_for_cp1250_is_refused_and_never_guessed(tmp_path, monkeypatch):
    monkeypatch.setattr("deepal.data.csv_format.ENCODINGS", ("ascii", "cp1250"))
    good = []
    with pytest.raises(UserError, match=r'row 3: "crčme" .* likely cause is the file.s encoding'):
        good.extend(read(tmp_path, "id,label\n3,thé\n7,crème".encode("cp1252"), ["thé", "crème"]))
    assert labels(good) == {3: "thé"}


def test_utf_8_may_begin_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("deepal.data.csv_format.SAMPLED_BYTES", 40)
    assert labels(read(tmp_path, TEXT)) == EXPECTED


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("9;d.jpg;0;cta", 'row 6: "cta" is not a class. Did you mean "cat"'),
        ("9;a.jpg;0;cat", "row 6: id 9 .* another item"),
        ("10;e.jpg;0;cat", 'row 6: "e.jpg" is not an item'),
        ("9;d.jpg;0;cat\n9;d.jpg;0;007", "rows 6 and 7"),
    ],
)
def test_a_bad_row_is_named_and_the_good_ones_come_first(tmp_path, row, said):
    good = []
    with pytest.raises(UserError, match=said):
        good.extend(read(tmp_path, f"{TEXT}\n{row}"))
    assert labels(good) == EXPECTED


def test_classes_that_differ_only_in_case_are_never_guessed(tmp_path):
    assert labels(read(tmp_path, "id,label\n3,a\n7,A", ["a", "A"])) == {3: "a", 7: "A"}
    with pytest.raises(UserError, match="not a class"):
        labels(read(tmp_path, "id,label\n3,AB", ["ab", "Ab"]))


@settings(deadline=None, derandomize=True)
@given(st.binary() | st.text('0137,;"\n\0 cat').map(lambda text: f"id,label\n{text}"))
def test_any_file_gives_known_answers_or_a_clear_error(tmp_path_factory, content):
    try:
        found = labels(read(tmp_path_factory.getbasetemp(), content))
    except UserError as error:
        assert "query.csv" in str(error)
    else:
        assert set(found) <= set(ITEMS)
        assert set(found.values()) <= set(CLASSES)


def test_the_label_column_beats_one_that_is_called_class(tmp_path):
    assert labels(read(tmp_path, "key,Class,label\na.jpg,007,cat")) == {3: "cat"}
    assert labels(read(tmp_path, "key,class,label\na.jpg,cat,0")) == {3: "cat"}


@pytest.mark.parametrize(
    "text",
    ["key,label\na.jpg,1,5", "key,label,\na.jpg,1,2", "key,label,note,label\na.jpg,1,,2"],
)
def test_a_label_that_goes_on_in_another_cell_is_named(text, tmp_path):
    with pytest.raises(UserError, match="row 2: the label"):
        labels(read(tmp_path, text, ["1", "1.5", "2"]))
    assert labels(read(tmp_path, "key,label\na.jpg,1,not sure", ["1", "2"])) == {3: "1"}


@pytest.mark.parametrize("header", ["key,class,label", "key,label,class"])
@pytest.mark.parametrize("numbers", [("0", "1"), ("0.0", "1.0"), ("", "")])
def test_one_column_is_chosen_for_the_whole_sheet(header, numbers, tmp_path):
    step = 1 if header.endswith("label") else -1
    cells = [",".join(pair[::step]) for pair in zip("12", numbers, strict=True)]
    text = f"{header}\n{ITEMS[3]},{cells[0]}\n{ITEMS[7]},{cells[1]}"
    assert labels(read(tmp_path, text, ["1", "2"])) == {3: "1", 7: "2"}


def test_a_label_beside_its_column_or_cut_before_a_named_one_is_named(tmp_path):
    with pytest.raises(UserError, match="beside the label column"):
        labels(read(tmp_path, "key,label\na.jpg,,cat"))
    with pytest.raises(UserError, match="goes on in the next cell"):
        labels(read(tmp_path, "key,label,by\na.jpg,1,5,me", ["1", "1.5"]))
    assert labels(read(tmp_path, "key,label,note\na.jpg,cat,big, old")) == {3: "cat"}


@pytest.mark.parametrize("numbers", [("", "", ""), ("0", "1", "-1")])
def test_one_odd_cell_does_not_discard_the_class_column(numbers, tmp_path):
    text = "key,class,label\na.jpg,cat,{}\n=c.jpg,dog,{}\nd.jpg,dgo,{}".format(*numbers)
    (tmp_path / "s.csv").write_text(text)
    sheet = Sheet(tmp_path / "s.csv", ITEMS, Classes(["cat", "dog"]), "")
    assert {one.id: one.label for one in sheet.answers} == {3: "cat", 7: "dog"}
    assert sheet.faults == 1 and "dgo" in sheet.mistakes[0]


def test_a_trailing_separator_does_no_harm(tmp_path):
    text = "key,label,predicted\na.jpg,cat,dog,"
    assert labels(read(tmp_path, text, ["cat", "dog"])) == {3: "cat"}
