"""Offline: the files that deepal writes for import, and the exports that it reads."""

import csv
import io
import json
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from PIL import Image

import deepal
from deepal.errors import UserError
from deepal.labelers.label_studio import LabelStudio
from deepal.labelers.label_studio.form import Form
from deepal.store import RunFolder
from deepal.store.classes import Classes

CLASSES = ["cat", "dog", "bird"]
SAMPLES = [
    *("upload.json", "upload.min.json", "upload.csv"),
    *("localfiles.json", "localfiles.min.json", "localfiles.csv"),
    *("localfiles.default.json", "localfiles.tasks-api.json"),
]


@pytest.fixture
def pool(photos, tmp_path):
    return shutil.copytree(photos / "test" / "red", tmp_path / "pool")


@pytest.fixture
def run(tmp_path):
    def call(data, classes=CLASSES, accept_changes=False, **settings):
        sizes = {"initial": 2, "batch": 2, "budget": 8, "settings": {"train.steps": 5}}
        return deepal.run(
            "linear",
            data,
            strategy="random",
            classes=classes,
            labeler=LabelStudio(**settings),
            out=tmp_path / "run",
            accept_changes=accept_changes,
            **sizes,
        )

    return call


def logged(tmp_path):
    return {line["key"]: line["label"] for line in RunFolder(tmp_path / "run").log.latest.values()}


def written_tasks(tmp_path, round):
    return json.loads((tmp_path / f"run/rounds/{round:03d}/label_studio_tasks.json").read_text())


def exported(number, data, *labels, at="2026-01-01"):
    annotations = [{"result": [{"value": {"choices": [label]}}]} for label in labels]
    return {"id": number, "data": data, "annotations": annotations, "updated_at": at}


def save(path, *tasks):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(tasks))
    return path


@pytest.mark.parametrize("name", SAMPLES)
def test_each_real_export_reads_as_its_readme_says(name, shared, run, tmp_path):
    folder = shared / "label_studio"
    images = tmp_path / "images"
    shutil.copytree(folder / "images", images, copy_function=shutil.copyfile)
    with pytest.raises(UserError) as raised:
        run(images, export=folder / name)

    expected = {"猫.png": "cat", "x,y.png": "bird"}
    if name.startswith("localfiles"):
        expected |= {"cats/a.png": "cat", "dogs/a.png": "dog"}
    if not name.endswith((".min.json", ".csv")):  # These two leave skipped tasks out.
        expected["my photo 1.png"] = None
    assert logged(tmp_path) == expected
    *mistakes, _ = str(raised.value).splitlines()
    assert mistakes.pop().endswith("(café.png): the answers conflict: cat, dog.")
    assert len(mistakes) == (2 if name.startswith("upload") else 0)
    assert all(line.endswith("could be cats/a.png or dogs/a.png.") for line in mistakes)


def test_two_rounds_through_files_with_a_rename_between(pool, run, tmp_path, capsys):
    assert run(pool).waiting
    assert "label_studio_tasks.json" in capsys.readouterr().out
    first, second = (task["data"] for task in written_tasks(tmp_path, 0))
    shown = Image.open(io.BytesIO(b64decode(first["image"].partition(",")[2])))
    assert shown.tobytes() == Image.open(pool / first["deepal_id"]).tobytes()

    (pool / first["deepal_id"]).rename(pool / "new.png")
    export = save(tmp_path / "e.json", exported(1, first, "cat"), exported(2, second, "dog"))
    assert len(run(pool, export=export, accept_changes=True).history) == 1
    assert logged(tmp_path) == {"new.png": "cat", second["deepal_id"]: "dog"}
    assert [len(task["predictions"]) for task in written_tasks(tmp_path, 1)] == [1, 1]


def test_an_unknown_class_is_named_and_the_rest_kept(pool, run, tmp_path):
    tasks = exported(1, {"deepal_id": "00.png"}, "dgo"), exported(2, {"deepal_id": "01.png"}, "cat")
    with pytest.raises(UserError, match=r'task 1 \(00.png\): "dgo" is not a class. Did you mean'):
        run(pool, export=save(tmp_path / "e.json", *tasks))
    assert logged(tmp_path) == {"01.png": "cat"}


def test_the_newest_state_in_a_folder_counts(pool, run, tmp_path):
    data = {"image": "/data/local-files/?d=above/pool/00.png"}
    save(tmp_path / "exports/a.json", exported(1, data, "dog", at="2026-01-02"))
    save(tmp_path / "exports/b.json", exported(1, data, "cat", at="2026-01-01"))
    run(pool, export=tmp_path / "exports")
    assert logged(tmp_path) == {"00.png": "dog"}


def test_a_name_that_two_images_have_had_is_not_guessed(pool, run, tmp_path):
    run(pool)
    one, other = (task["data"]["deepal_id"] for task in written_tasks(tmp_path, 0))
    for old, new in ((one, "spare"), (other, one), ("spare", other)):
        (pool / old).rename(pool / new)
    export = save(tmp_path / "e.json", exported(1, {"deepal_id": one}, "cat"))
    with pytest.raises(UserError, match="could be"):
        run(pool, export=export, accept_changes=True)
    assert logged(tmp_path) == {}


@pytest.mark.parametrize("separator", ",;\t")
def test_a_csv_with_a_whole_image_and_two_choices_in_cells(separator, pool, run, tmp_path):
    with (tmp_path / "e.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [
                ["annotation_id", "id", "deepal_id", "image", "choice"],
                [1, 1, "00.png", "data:" + "A" * 200_000, "cat"],
                [2, 2, "01.png", "", json.dumps({"choices": ["cat", "dog"]})],
            ]
        )
    with pytest.raises(UserError, match=r"\(01.png\): the answers conflict"):
        run(pool, export=tmp_path / "e.csv")
    assert logged(tmp_path) == {"00.png": "cat"}


@pytest.mark.parametrize("text", ["", "[1]", "{}", '[{"id": 1', "a,b\n1,2", '[{"data": {}}]'])
def test_other_files_are_refused_by_name(text, pool, run, tmp_path):
    (tmp_path / "e.json").write_text(text)
    with pytest.raises(UserError, match=r"e\.json cannot be read as a Label Studio export"):
        run(pool, export=tmp_path / "e.json")


def test_feature_vectors_are_refused(blobs, run):
    with pytest.raises(UserError, match="shows images"):
        run(blobs[:2], classes=None)


def test_the_config_gives_back_any_class_name():
    names = ['a"/><Choice value="b', "R&D <1>", "$5", "猫"]
    choices = list(ElementTree.fromstring(Form(Classes(names)).config).iter("Choice"))
    assert [choice.get("alias", choice.get("value")) for choice in choices] == names
    assert not any("$" in choice.get("value") for choice in choices)
