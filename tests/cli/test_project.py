"""A project as one person lives it: sheets, a folder that changes, and the finished model."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from deepal.store import RunFolder


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save(path, table):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)


def colour(path):
    red, _, blue = np.asarray(Image.open(path)).mean(axis=(0, 1))
    return "red" if red > blue else "blue"


class Project:
    def __init__(self, cli, photos, tmp_path):
        self.cli, self.out, self.images = cli, tmp_path / "run", tmp_path / "flat"
        self.images.mkdir()
        for number, path in enumerate(sorted((photos / "train").rglob("*.png"))):
            shutil.copy(path, self.images / f"{number:02d}.png")

    def run(self, *more):
        settings = "model=linear strategy=margin loop.initial=6 loop.batch=6 loop.budget=12"
        words = f"data=folder data.classes=[red,blue] out=run train.steps=30 {settings}".split()
        return self.cli("run", f"data.path={self.images}", *words, *more)

    def sheet(self, round):
        return self.out / f"rounds/{round:03d}/query.csv"

    def fill(self, round, **otherwise):
        """True answers, but for `row0="…"` and the like."""
        table = rows(self.sheet(round))
        for number, row in enumerate(table):
            truth = colour(self.images / row["key"].lstrip("'"))
            row["label"] = otherwise.get(f"row{number}", truth)
        save(self.sheet(round), table)
        return table

    def finish(self, *more):
        while "Waiting" in (said := self.run(*more))[1]:
            self.fill(RunFolder(self.out).round)
        assert said[0] == 0, said
        return said

    def labels(self):
        run = RunFolder(self.out)
        return {run.key(id): label for id, label in run.labels_for("train").items()}


@pytest.fixture
def project(cli, photos, tmp_path):
    return Project(cli, photos, tmp_path)


def test_sheets_are_filled_in_part_with_a_skip_and_a_typo(project, cli):
    status, out, _ = project.run()
    assert status == 0
    assert "query.csv" in out
    assert (project.out / "rounds/000/sheet.html").read_text().count("<img") == 6
    project.fill(0, row1="", row2="skip", row3="bleu")
    status, _, error = project.run()
    assert status == 2
    assert 'row 5: "bleu" is not a class. Did you mean "blue"?' in error
    assert len(project.labels()) == 3
    assert "Waiting for 2 labels" in cli("status", "run")[1]
    project.fill(0, row2="skip")
    project.finish()
    assert len(project.labels()) == 12
    assert len((project.out / "labels.jsonl").read_text().splitlines()) == 13
    assert "Done" in cli("status", "run")[1]


def test_an_old_sheet_corrects_a_label_and_the_model_follows(project):
    project.finish()
    before = (project.out / "model.safetensors").read_bytes()
    row = rows(project.sheet(0))[0]
    other = {"red": "blue", "blue": "red"}[row["label"]]
    project.fill(0, row0=other)
    project.run()
    assert project.labels()[row["key"]] == other
    assert (project.out / "model.safetensors").read_bytes() != before


def test_a_wrong_label_is_doubted_and_corrected_for_good(project, cli):
    project.run()
    row = project.fill(0)[0]
    project.fill(0, row0={"red": "blue", "blue": "red"}[row["label"]])
    project.finish("loop.budget=30")
    assert row["key"] in cli("status", "run", "--doubts")[1]
    table = rows(project.out / "doubts.csv")
    assert table[0]["key"] == row["key"]
    table[0]["label"] = table[0]["guess"]
    save(project.out / "doubts.csv", table)
    for _ in range(2):  # The first sheet still holds the wrong label.
        project.run("loop.budget=30")
        assert project.labels()[row["key"]] == row["label"]


@pytest.mark.slow
def test_a_correction_that_was_overruled_counts_again_in_a_new_list_of_doubts(project, cli):
    project.run()
    row = project.fill(0)[0]
    wrong = {"red": "blue", "blue": "red"}[row["label"]]
    project.finish("loop.budget=30")
    for _ in range(2):
        for label in (row["label"], wrong):
            project.fill(0, row0=label)
            project.run("loop.budget=30")
        assert project.labels()[row["key"]] == wrong
        cli("status", "run", "--doubts")
        table = rows(project.out / "doubts.csv")
        save(project.out / "doubts.csv", [table[0] | {"label": row["label"]}])
        project.run("loop.budget=30")
        assert project.labels()[row["key"]] == row["label"]


def test_labels_follow_their_images_through_renames_swaps_removals_and_additions(project, photos):
    project.finish()
    before, images = project.labels(), project.images
    red, blue = ([key for key in before if before[key] == name] for name in ("red", "blue"))
    (images / red[0]).rename(images / "swap")
    (images / blue[0]).rename(images / red[0])
    (images / "swap").rename(images / blue[0])
    (images / "moved").mkdir()
    (images / red[1]).rename(images / "moved" / "猫.PNG")
    gone = (images / blue[1]).rename(photos / "gone.png")
    shutil.copy(photos / "test/red/00.png", images / "!new.png")
    status, _, error = project.run()
    assert status == 2
    assert "1 added, 1 removed, 3 renamed" in error
    project.finish("accept_changes=true", "loop.budget=100")
    assert project.labels() == {
        p.relative_to(images).as_posix(): colour(p) for p in images.rglob("*.*")
    }
    assert len(RunFolder(project.out).log.labels) == 41

    gone.rename(images / "back.png")
    assert "Waiting" not in project.run("accept_changes=true", "loop.budget=100")[1]
    assert project.labels()["back.png"] == "blue"


def test_copies_are_bought_once_and_damaged_files_are_named_and_left_out(project):
    for number in range(10):
        shutil.copy(project.images / f"{number:02d}.png", project.images / f"copy{number}.png")
    (project.images / "broken.jpg").write_bytes(b"not an image")
    assert "broken.jpg is damaged" in project.run()[2]
    project.finish("loop.budget=100")
    assert sorted(project.labels()) == [f"{number:02d}.png" for number in range(40)]


def test_a_run_starts_from_class_folders_and_a_csv(project, tmp_path):
    for name, key in (("blue", "00.png"), ("red", "39.png")):
        (project.images / name).mkdir()
        (project.images / key).rename(project.images / name / key)
    (tmp_path / "mine.csv").write_text("id;filename;class\n1;05.png;Blue\n2;30.png;red\n")
    assert project.run("data.labels=mine.csv")[0] == 0
    expected = {"blue/00.png": "blue", "red/39.png": "red", "05.png": "blue", "30.png": "red"}
    assert project.labels() == expected
    assert [row["labels"] for row in rows(project.out / "metrics.csv")] == ["4"]
    assert not {row["key"] for row in rows(project.sheet(1))} & set(expected)


def test_an_imported_csv_names_files_and_follows_them(project, tmp_path):
    shutil.copy(project.images / "30.png", project.images / "copy.png")
    (tmp_path / "mine.csv").write_text("id,label\n05,blue\ncopy.png,red\n")
    project.run("data.labels=mine.csv")
    assert project.labels() == {"05.png": "blue", "30.png": "red"}
    (project.images / "05.png").rename(project.images / "sky.png")
    (project.images / "39.png").rename(project.images / "05.png")
    assert project.run("data.labels=mine.csv", "accept_changes=true")[0] == 0
    assert project.labels() == {"sky.png": "blue", "30.png": "red"}


def test_a_label_outlives_new_tags_but_not_new_pixels(project):
    project.finish()
    tagged, painted = (project.images / key for key in list(project.labels())[:2])
    Image.open(tagged).copy().save(tagged, dpi=(300, 300))
    Image.open(painted).rotate(90).save(painted)
    assert "1 labelled images are gone or altered" in project.run("accept_changes=true")[2]
    assert tagged.name in project.labels()
    assert painted.name not in project.labels()


def test_the_audit_covers_labels_that_came_first_and_images_that_came_later(
    project, photos, tmp_path
):
    lines = [f"{number:02d}.png,{'blue' if number < 20 else 'red'}" for number in range(0, 40, 2)]
    (tmp_path / "mine.csv").write_text("\n".join(["key,label", *lines]))
    words = ("data.labels=mine.csv", "loop.audit=8", "loop.budget=30")
    project.run(*words)
    assert not (project.out / "metrics.csv").exists()
    project.finish(*words)
    shutil.copytree(photos / "test", project.images / "later")
    project.finish(*words, "loop.budget=40", "accept_changes=true")
    run = RunFolder(project.out)
    assert (len(run.audit), sum(id >= 40 for id in run.audit)) == (10, 2)
    assert run.history[-1]["audit_items"] == 10


def test_a_class_is_added_and_the_model_changed_on_purpose(project, cli, photos):
    project.finish()
    more = ("data.classes=[green,red,blue]", "model=mlp", "loop.budget=18")
    assert project.run(*more)[0] == 2
    project.finish(*more, "accept_changes=true")
    cli("predict", "run", photos / "test", "--out", "found.csv")
    assert all(r["key"].startswith(r["label"]) for r in rows(photos.parent / "found.csv"))


def test_no_name_becomes_a_formula_or_markup(project, cli, tmp_path):
    for path in list(project.images.iterdir()):
        path.rename(path.with_name(f"=<b>{path.name}"))
    classes = "data.classes=[red,blue,'@x']"
    project.run(classes)
    project.fill(0, row0="@x")
    project.finish(classes)
    cli("predict", "run", project.images, "--out", "found.csv")
    cli("export", "run", "--out", "model")
    assert "@x" in project.labels().values()
    for path in (project.sheet(1), tmp_path / "found.csv", tmp_path / "model/labels.csv"):
        assert not [
            cell for row in rows(path) for cell in row.values() if cell.startswith(("=", "@"))
        ]
    assert "=<b>" not in (project.out / "rounds/000/sheet.html").read_text()


@pytest.mark.parametrize("model", ["model=cnn", "model=resnet18 data.size=24"])
@pytest.mark.slow
def test_the_export_runs_without_deepal_and_agrees_with_predict(
    project, cli, photos, tmp_path, model
):
    project.finish(*model.split(), "loop.budget=6", "train.steps=10")
    shutil.rmtree(project.images)
    assert cli("predict", "run", photos / "test", "--out", "found.csv")[0] == 0
    assert cli("export", "run", "--out", "model")[0] == 0
    found = rows(tmp_path / "found.csv")
    assert list(found[0]) == ["key", "label", "confidence"]
    assert {
        row["key"]: row["label"] for row in rows(tmp_path / "model/labels.csv")
    } == project.labels()

    program = torch.export.load(tmp_path / "model/model.pt2").module()
    classes = json.loads((tmp_path / "model/model.json").read_text())["classes"]
    files = [photos / "test" / row["key"] for row in found]
    images = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    for count in (1, 2, 10):
        confidence, guess = program(images[:count]).max(1)
        assert [classes[n] for n in guess] == [row["label"] for row in found[:count]]
        assert confidence.tolist() == pytest.approx(
            [float(r["confidence"]) for r in found[:count]], abs=1e-4
        )
    stretched = images.repeat_interleave(3, dim=2)
    assert program(stretched).argmax(1).equal(guess)

    script = "import runpy, sys; sys.modules['deepal'] = None\n"
    script += "runpy.run_path('model/predict.py', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, files[0]], capture_output=True, text=True, check=True
    )
    assert done.stdout.split("\t")[1] == found[0]["label"]


def test_predict_and_export_serve_arrays_too(cli, blobs, blobs_file, tmp_path, device):
    words = "data=arrays", f"data.path={blobs_file}", "loop.budget=20", f"device={device}"
    cli("run", *words, "out=run")
    cli("predict", "run", blobs_file, "--out", "found.csv")
    cli("export", "run", "--out", "model")
    guesses = [int(row["label"]) for row in rows(tmp_path / "found.csv")]
    assert np.mean(guesses == blobs[3]) == RunFolder(tmp_path / "run").history[-1]["accuracy"]
    program = torch.export.load(tmp_path / "model/model.pt2").module()
    assert program(torch.from_numpy(blobs[2])).argmax(1).tolist() == guesses


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("status flat", "not a run folder"),
        ("predict run flat --out x.csv", "no trained model"),
        ("export run --out model", "no trained model"),
        ("predict run flat --out run/rounds/000/query.csv", "holds something else"),
    ],
)
def test_mistakes_are_explained(project, cli, words, said):
    project.run()
    status, _, error = cli(*words.split())
    assert status == 2
    assert said in error
