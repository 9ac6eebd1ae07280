"""Online, against a mock server."""

import json
import re
import shutil

import httpx
import numpy as np
import pytest
from PIL import Image

import deepal
from deepal.errors import UserError
from deepal.labelers.label_studio import LabelStudio, client, labeler
from tests.mocks.label_studio import LEGACY, PERSONAL, URL, Server


@pytest.fixture(autouse=True)
def server(monkeypatch):
    server, real = Server(), httpx.Client
    transport = httpx.MockTransport(server)
    monkeypatch.setattr(httpx, "Client", lambda **options: real(transport=transport, **options))
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", LEGACY)
    return server


@pytest.fixture
def pool(photos, tmp_path):
    folder = shutil.copytree(photos / "train" / "red", tmp_path / "pool")
    for file in list(folder.iterdir()):
        file.rename(folder / f"é + {file.name}")
    return folder


@pytest.fixture
def run(pool, tmp_path):
    def call(data=pool, classes=("cat", "dog"), settings=(), **options):
        sizes = {"loop.initial": 3, "loop.batch": 3, "loop.budget": 6, "train.steps": 5}
        return deepal.run(
            "linear",
            data,
            strategy="random",
            classes=classes,
            labeler=LabelStudio(URL, **options),
            out=tmp_path / "run",
            settings=sizes | dict(settings),
            accept_changes=True,
        )

    return call


def log_lines(tmp_path):
    return [json.loads(line) for line in (tmp_path / "run/labels.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("token", [LEGACY, PERSONAL])
def test_two_rounds_by_the_command(token, server, pool, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
    command = f"run data=folder data.path={pool} data.classes=[cat,dog] model=linear train.steps=5"
    command += " strategy=random loop.initial=3 loop.batch=3 loop.budget=6 out=run"
    command += f" labeler=label_studio labeler.url={URL}"
    said = ""
    for tasks, predictions in ((3, 0), (6, 3), (6, 3)):
        status, out, err = cli(*command.split())
        assert (status, len(server.tasks), len(server.predictions())) == (0, tasks, predictions)
        said += out + err
        server.answer_all()

    assert f"{URL}/projects/1/data" in said
    assert server.projects[0]["model_version"] == server.predictions()[0]["model_version"]
    lines = log_lines(tmp_path)
    assert [line["label"] for line in lines] == ["cat", "dog"] * 3
    for line, upload in zip(lines, server.uploads, strict=True):
        assert upload.tobytes() == Image.open(pool / line["key"]).tobytes()
    saved = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*.*"))
    assert token not in said and token.encode() not in saved


@pytest.mark.parametrize("lost", ["/projects/", "/import"])
def test_a_lost_reply_makes_no_duplicate(lost, server, run):
    server.loses = lost
    with pytest.raises(UserError, match=r"does not answer \(ReadTimeout\)"):
        run()
    assert run().waiting and run().waiting
    assert (len(server.projects), len(server.tasks)) == (1, 3)


def test_skips_blanks_and_corrections(server, run, tmp_path, caplog):
    run()
    server.answer(1, "cat")
    server.answer(2, "cat", skip=True)
    server.answer(3)
    assert not run().history
    assert re.search(r"task 3 .* submitted with no class", caplog.text)
    server.answer(1, "dog")
    run()
    assert [line["label"] for line in log_lines(tmp_path)] == ["cat", None, "dog"]


def test_waiting_outlasts_an_access_token(server, run, monkeypatch):
    def sleep(seconds):
        server.access += "+"
        server.answer_all()

    monkeypatch.setenv("LABEL_STUDIO_API_KEY", PERSONAL)
    monkeypatch.setattr(labeler, "sleep", sleep)
    result = run(wait=True)
    assert (result.waiting, len(result.labels), server.access) == (False, 6, "first++")


def test_a_given_project_keeps_its_config_and_gains_new_classes(server, run):
    config = """<View><Header value="Pets"/><Image name="i" value="$photo"/>
        <Choices name="kind" toName="i"><Choice value="Cat" alias="cat"/></Choices></View>"""
    server.projects.append({"id": 1, "label_config": config, "model_version": ""})
    run(project=1)
    server.answer_all()
    run(project=1, classes=["cat", "dog", "fox"])
    values = re.findall(r'value="(.*?)"', server.projects[0]["label_config"])
    assert values == ["Pets", "$photo", "Cat", "dog", "fox"]
    assert server.predictions()[0]["result"][0]["from_name"] == "kind"


def test_local_files_are_served_and_followed_through_a_rename(server, run, pool, tmp_path):
    with pytest.raises(UserError, match="not above"):
        run(document_root=pool)
    with pytest.raises(UserError, match="LOCAL_FILES_SERVING_ENABLED"):
        run(document_root=tmp_path)
    server.root = tmp_path
    run(document_root=tmp_path)
    (pool / server.tasks[0]["data"]["deepal_id"]).rename(pool / "100%.png")
    run(document_root=tmp_path)
    assert [server.serves(task["data"]["image"]) for task in server.tasks] == [200] * 3
    assert (len(server.storages), server.uploads) == (1, [])


def test_what_browsers_cannot_show_is_uploaded(server, run, pool, tmp_path):
    for file in list(pool.iterdir()):
        Image.open(file).resize((300, 300)).save(file.with_suffix(".tif"))
        file.unlink()
    run(document_root=tmp_path, settings={"data.size": 8})
    assert [(image.format, image.size) for image in server.uploads] == [("JPEG", (300, 300))] * 3


def test_arrays_are_uploaded(server, run, tmp_path):
    np.savez(tmp_path / "x.npz", x_train=np.random.default_rng(0).random((9, 8, 8)))
    run(tmp_path / "x.npz")
    assert [(image.format, image.size) for image in server.uploads] == [("PNG", (8, 8))] * 3


def test_refusals_say_what_to_do(run, monkeypatch):
    with pytest.raises(UserError, match=r"404 .* No Project matches"):
        run(project=7)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "wrong")
    with pytest.raises(UserError, match=r"401 .* Invalid token.\n.*LABEL_STUDIO_API_KEY"):
        run()
    monkeypatch.delenv("LABEL_STUDIO_API_KEY")
    with pytest.raises(UserError, match="LABEL_STUDIO_API_KEY is not set"):
        run()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "http://me:secret@studio.test"}, "credentials"),
        ({"url": f"{URL}?token=secret"}, "credentials"),
        ({"url": "studio.test:8080"}, "not a web address"),
        ({"url": f"{URL}/projects/3/data"}, "labeler.project"),
        ({"url": URL, "export": "."}, "without a server"),
        ({"url": URL, "project": "pets"}, "whole number"),
        ({"project": 3}, "Set labeler.url"),
        ({"wait": True}, "nothing to watch"),
        ({"export": "nowhere.json"}, "does not exist"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, complaint):
    with pytest.raises(UserError, match=complaint) as raised:
        LabelStudio(**settings)
    assert "secret" not in str(raised.value)


def test_a_late_audit_gets_new_tasks_with_no_guess(run, server, tmp_path):
    for _ in range(3):
        run()
        server.answer_all()
    guesses, more = len(server.predictions()), {"loop.audit": 19, "loop.budget": 20}
    assert run(settings=more).waiting
    again = [line["id"] for line in log_lines(tmp_path) if line["label"] is None]
    assert len(again) >= 2 and len(server.predictions()) <= guesses + 1
    assert run(settings=more).waiting
    server.answer_all()
    assert set(again) <= run(settings=more).labels.keys()


def choose(server, *choices):
    for task, names in zip(server.tasks[-len(choices) :], choices, strict=True):
        task["annotations"] = [{"result": [{"value": {"choices": names}}]}]


def test_several_choices_make_one_label_and_a_guess_has_them_too(run, server):
    several = {"data.multilabel": True}
    run(settings=several)
    assert 'choice="multiple"' in server.projects[0]["label_config"]
    choose(server, ["dog", "cat"], ["none"], ["cat", "dog"])
    assert sorted(run(settings=several).labels.values()) == ["cat|dog", "cat|dog", "none"]
    said = [p["result"][0]["value"]["choices"] for p in server.predictions()]
    assert len(said) == 3 and all({*names} <= {"cat", "dog", "none"} for names in said)


def test_old_annotations_follow_a_rename_and_a_removed_class_gets_a_new_task(run, server, tmp_path):
    classes = ("cat", "dgo", "eel")
    run(classes=classes)
    choose(server, ["cat"], ["dgo"], ["eel"])
    run(classes=classes)
    deepal.classes(tmp_path / "run", rename={"dgo": "dog"}, remove="eel")
    choose(server, ["dgo"], ["cat"], ["cat"])
    assert len(run(classes=classes).labels) == 5 and len(server.tasks) == 7
    choose(server, ["dog"])
    assert sorted(run(classes=classes).labels.values()) == ["cat"] * 3 + ["dog"] * 3
