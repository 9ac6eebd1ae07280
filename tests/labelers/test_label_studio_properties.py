"""Any export or labelling config gives what it holds, or a clear error."""

import csv
import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.data import ArraySource
from deepal.labelers.label_studio.answers import TaskAnswers, TaskMatcher
from deepal.labelers.label_studio.channels import Online
from deepal.labelers.label_studio.form import Form
from deepal.labelers.label_studio.tasks import read_exports
from deepal.store.classes import Classes
from deepal.store.labels import LabelLog
from tests.damage import altered, spliced

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

names = st.text("aé猫 ,;\t\n\"'<&${", min_size=1, max_size=5).map(str.strip).filter(bool)
RUN = SimpleNamespace(catalog=None, log=LabelLog())
DESK = SimpleNamespace(source=ArraySource(np.zeros((3, 2))), run=RUN)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("exports") / "export"


def task(id, labels):
    annotations = [{"result": [{"value": {"choices": [label]}}]} for label in labels]
    data = {"image": f"deepal-tag-{id}.png"}
    return {"id": id, "data": data, "annotations": annotations, "updated_at": "2026"}


def answers(path):
    reading = TaskAnswers(read_exports(path), TaskMatcher(DESK, "tag"), Classes(["cat", "dog"]))
    return {answer.id: answer.label for answer in reading.answers}, reading.mistakes


@seeded
@given(
    st.lists(st.lists(names, min_size=1, max_size=2), min_size=1, max_size=3),
    st.sampled_from(["full", "min", ",", ";", "\t"]),
)
def test_every_kind_of_export_gives_back_its_annotations(path, tasks, kind):
    rows = [
        {"annotation_id": 1, "id": id, "image": f"{id}.png", "label": label}
        for id, labels in enumerate(tasks)
        for label in labels
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind in ("full", "min"):
            json.dump(rows if kind == "min" else [task(*pair) for pair in enumerate(tasks)], file)
        else:
            csv.writer(file, delimiter=kind).writerows([rows[0], *(row.values() for row in rows)])
    assert [(found.id, found.choices) for found in read_exports(path)] == [
        (str(id), [[label] for label in labels]) for id, labels in enumerate(tasks)
    ]


FULL = [task(0, ["cat"]), task(1, ["dog"])]
MIN = [
    {"id": id, "annotation_id": 1, "image": f"deepal-tag-{id}", "label": label, "updated_at": "1"}
    for id, label in enumerate(["cat", "dog"])
]


@pytest.mark.parametrize("records", [FULL, MIN])
def test_the_unaltered_exports_give_their_answers(path, records):
    path.write_text(json.dumps(records))
    assert answers(path) == ({0: "cat", 1: "dog"}, [])


@settings(seeded, max_examples=100)
@given((altered(FULL) | altered(MIN)).map(json.dumps))
@example("[" * 100_000)
@example(json.dumps([task(3, ["cat"]), task("9" * 5000, ["cat"])]))
@example(json.dumps([task(0, []) | {"updated_at": 1}, task(1, ["dog"])]))
def test_an_altered_export_gives_no_wrong_answer(path, text):
    path.write_text(text)
    try:
        assert answers(path)[0].items() <= {(0, "cat"), (1, "dog")}
    except UserError as error:
        assert str(path) in str(error)


@seeded
@given(spliced(json.dumps(FULL).encode()) | spliced(b"id,annotation_id,image,label\n1,1,x,cat\n"))
def test_a_damaged_export_gives_known_answers_or_is_named(path, raw):
    path.write_bytes(raw)
    try:
        found, _ = answers(path)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert set(found) <= {0, 1, 2} and set(found.values()) <= {"cat", "dog"}


@seeded
@given(st.lists(names | st.text(min_size=1, max_size=3), min_size=1, max_size=4, unique=True))
@example(["a\x01"])
def test_a_form_gives_back_its_classes_and_then_needs_no_change(classes):
    try:
        config = Form(Classes(classes)).config
    except UserError as error:
        assert any(repr(name) in str(error) and not name.isprintable() for name in classes)
        return
    choices = ElementTree.fromstring(config).iter("Choice")
    assert [choice.get("alias", choice.get("value")) for choice in choices] == classes
    assert not Form(Classes(classes), config).changed


@seeded
@given(spliced(Form(Classes(["cat"])).config.encode()))
def test_a_damaged_form_gains_the_classes_or_is_refused(raw):
    try:
        config = Form(Classes(["dog"]), raw.decode(errors="replace")).config
    except UserError as error:
        assert "labelling config" in str(error)
    else:
        assert ElementTree.fromstring(config).find(".//Choices/Choice[@value='dog']") is not None


def test_a_server_that_imports_in_the_background_is_named():
    client = SimpleNamespace(url="the server", call=lambda *_, **__: {"import": 1})
    pictures = SimpleNamespace(link=lambda _: None, copy=lambda _: ("a.png", b"", "image/png"))
    pictures.matcher, pictures.desk = TaskMatcher(DESK, "tag"), DESK
    with pytest.raises(UserError, match=r"labeler\.export"):
        Online(client, pictures, 1)._create_task(0, Form(Classes(["cat"])))
