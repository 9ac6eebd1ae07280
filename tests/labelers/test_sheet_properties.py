"""Any sheet gives the labels that were written in it, or names what is wrong."""

import csv
import io
from decimal import Decimal
from types import SimpleNamespace
from unicodedata import normalize

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.labelers.cells import plain
from deepal.labelers.existing import ImportedSheet, existing_labels
from deepal.labelers.sheet import Sheet, read_sheets
from deepal.store.classes import Classes
from deepal.store.labels import LabelLog
from deepal.store.tables import write_csv

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

names = st.text("aAé猫07 .,;|'\"=-@/", min_size=1, max_size=5).map(str.strip).filter(bool)
words = st.text("abcéüß猫ж", min_size=1, max_size=6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("sheets") / "labels.csv"


def save(path, rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))


def gather(answers):
    """The labels, and what was said to be wrong."""
    found = {}
    try:
        for answer in answers:
            found[answer.id] = answer.label
    except UserError as error:
        return found, str(error)
    return found, ""


def imported(path, keys, classes, earlier=()):
    log = LabelLog()
    log.said_by = lambda _: {id: {"key": key, "label": label} for id, key, label in earlier}
    config = SimpleNamespace(data=SimpleNamespace(path=None, first_label=None))
    run = SimpleNamespace(root=path.parent, class_list=Classes(classes), log=log, config=config)
    run.item_table, run.left_out, run.originals = SimpleNamespace(count=0), {}, {}
    source = type("Keys", (list,), {"key": list.__getitem__})(keys)
    return gather(
        existing_labels(
            run,
            source,
            SimpleNamespace(initial_labels={}, truth=None),
            ImportedSheet(path, run, source),
        )
    )


@seeded
@given(st.lists(words, min_size=1, max_size=3), st.sampled_from([" ", "\t", "\xa0 "]))
def test_plain_ignores_case_spacing_and_the_form_of_accents(parts, space):
    typed = normalize("NFD", space + space.join(parts).upper() + space)
    assert plain(typed) == " ".join(parts).casefold()


@seeded
@given(st.from_regex(r"[0-9]{1,6}([.,][0-9]{0,6})?", fullmatch=True))
def test_plain_writes_a_number_as_decimal_does(cell):
    assert plain(cell) == f"{Decimal(cell.replace(',', '.')).normalize():f}"


@seeded
@given(st.dictionaries(names, names, min_size=1, max_size=5))
@example({"a": "'", "b": '"'})
def test_a_sheet_that_we_wrote_reads_back_or_names_the_row(path, written):
    items, expected = dict(enumerate(written)), dict(enumerate(written.values()))
    classes = sorted(set(written.values()))
    write_csv(path, ("id", "key", "label"), ((id, key, written[key]) for id, key in items.items()))
    found, said = gather(read_sheets([Sheet(path, items, Classes(classes), "sheet")]))
    for id, label in expected.items():
        # An apostrophe that guards a formula cannot be told from one that starts a class.
        right = {label, f"'{label}"} & set(classes)
        assert found[id] in right if id in found else f"row {id + 2}:" in said


@seeded
@given(
    st.sampled_from(
        [
            *((name, "é猫ж") for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
            *((name, "éñü") for name in ("cp1252", "mac_roman", "cp850")),
            *(("cp1250", "čłő"), ("cp1251", "жяю"), ("cp932", "猫表ポ"), ("cp949", "개새말")),
        ]
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.permutations(["id", "notes", "label"]),
    st.lists(st.tuples(st.integers(0, 2), st.text('a,;"\n', max_size=4)), min_size=1, max_size=4),
)
def test_a_sheet_reads_right_or_blames_its_code_page(path, form, separator, ending, columns, rows):
    encoding, letters = form
    classes = [f"x{letter}" for letter in letters]
    cells = [{"id": id, "label": classes[c], "notes": note} for id, (c, note) in enumerate(rows)]
    table = [columns, *([row[name] for name in columns] for row in cells)]
    save(path, table, encoding, delimiter=separator, lineterminator=ending, quoting=csv.QUOTE_ALL)
    sheet = Sheet(path, {id: f"{id}.png" for id in range(4)}, Classes(classes), "sheet")
    (found, said), expected = gather(read_sheets([sheet])), {x["id"]: x["label"] for x in cells}
    assert found.items() <= expected.items()
    assert (found, said) == (expected, "") or ("as UTF-8" in said and "utf" not in encoding)


@seeded
@given(st.binary(max_size=30) | st.text('01,;"\r\n\0 cat', max_size=30).map(str.encode))
def test_nothing_that_follows_a_good_row_costs_its_label(path, rest):
    path.write_bytes(b"id,label\n5,cat\n" + rest)
    items = {id: f"{id}.png" for id in (0, 1, 5)}
    found, said = gather(read_sheets([Sheet(path, items, Classes(["cat", "dog"]), "sheet")]))
    assert found[5] == "cat"
    assert not said or path.name in said


keys = st.from_regex(r"([xy]/)?[aAb]\.(png|jpg)", fullmatch=True)


@seeded
@given(st.lists(keys, min_size=1, max_size=6, unique=True), st.integers(0, 6))
@example(["x/a.png", "a.png"], 1)
@example(["A.png", "a.png"], 1)
def test_each_imported_path_labels_its_own_item_whatever_came_before(path, pool, before):
    save(path, [("key", "label"), *((key, "cat") for key in pool)])
    earlier = [(id, key, "cat") for id, key in enumerate(pool[:before])]
    everything = dict.fromkeys(range(len(pool)), "cat")
    assert imported(path, pool, ["cat", "dog"], earlier) == (everything, "")


@seeded
@given(st.lists(keys.map(str.lower), min_size=1, max_size=6, unique=True), st.booleans())
def test_an_imported_file_name_counts_only_if_one_item_has_it(path, pool, with_ending):
    forms = [key.split("/")[-1] if with_ending else key.split("/")[-1][0] for key in pool]
    save(path, [("file", "class"), (forms[0], "dog")])
    found, said = imported(path, pool, ["cat", "dog"])
    if forms[0] in pool or forms.count(forms[0]) == 1:
        assert found == {pool.index(forms[0]) if forms[0] in pool else 0: "dog"}
    else:
        assert (found, "does not name one item" in said) == ({}, True)
