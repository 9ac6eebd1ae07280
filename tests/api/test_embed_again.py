"""A run on the output of `deepal embed`, whose pool is then changed and embedded again."""

import csv
import json
import os
import shutil
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import deepal
from deepal.errors import UserError
from deepal.runtime.paths import cache_folder
from deepal.store import RunFolder
from tests.packing import served

RUN = "run", "data=arrays", "data.path=f", "data.classes=[red,blue]", "loop.initial=12", "out=r"


def picture(path, colour, seed):
    coarse = np.random.default_rng(seed).integers(120, size=(4, 4, 3))
    coarse[..., 0 if colour == "red" else 2] += 130
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(coarse.astype(np.uint8)).resize((32, 32)).save(path)


def rows(path):
    return [*csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())]


def answer(sheet, truth):
    said = {row["key"]: truth[row["key"]] for row in rows(sheet)}
    sheet.write_text("key,label\n" + "\n".join(map(",".join, said.items())))
    return said


def labels(root):
    run = RunFolder(root)
    return {run.key(id): label for id, label in run.labels_for("train").items()}


@pytest.fixture
def embed(vit, tmp_path):
    def call(data="p", out="f", **settings):
        settings = {"model.name": str(vit)} | settings
        return deepal.embed("hf", tmp_path / data, out=tmp_path / out, settings=settings)

    return call


@pytest.fixture
def truth(tmp_path):
    found = {f"{n}.png": ("red", "blue")[n % 2] for n in range(10, 40)}
    for seed, (key, colour) in enumerate(found.items()):
        picture(tmp_path / "p" / key, colour, seed)
    return found


def test_labels_follow_additions_renames_and_replacements(embed, truth, cli, tmp_path):
    embed()
    cli(*RUN)
    said = answer(tmp_path / "r/rounds/000/query.csv", truth)
    assert cli(*RUN)[0] == 0
    renamed, replaced, removed = [*said][:3]
    (tmp_path / "p" / renamed).rename(tmp_path / "p/z.png")
    (tmp_path / "p" / removed).unlink()
    picture(tmp_path / "p" / replaced, "red" if said[replaced] == "blue" else "blue", 98)
    picture(tmp_path / "p/00.png", "red", 99)
    embed()
    assert "2 added, 2 removed, 1 renamed" in cli(*RUN)[2]
    said["z.png"] = said.pop(renamed)
    del said[replaced], said[removed]
    for words in (("accept_changes=true",), ()):
        assert cli(*RUN, *words)[0] == 0 and labels(tmp_path / "r") == said

    assert cli("finish", "r", "--error", "0.9", "--out", "o")[0] == 0
    done = rows(tmp_path / "o/labels.csv")
    assert sorted(row["key"] for row in done) == sorted(f.name for f in tmp_path.glob("p/*"))
    assert {row["key"]: row["label"] for row in done if row["source"] == "human"} == said


def test_nameless_rows_are_followed_through_rounding(embed, truth, cli, tmp_path):
    def embedded(keys, precision):
        images = [(tmp_path / "p" / key).read_bytes() for key in keys]
        pq.write_table(pa.table({"image": images}), tmp_path / "t.parquet")
        embed("t.parquet", **{"train.precision": precision})
        return {f"t.parquet#{row}": key for row, key in enumerate(keys)}

    before = embedded([*truth], "32")
    cli(*RUN)
    said = answer(tmp_path / "r/rounds/000/query.csv", {k: truth[v] for k, v in before.items()})
    assert cli(*RUN)[0] == cli(*RUN)[0] == 0
    after = embedded([*truth][::-1], "bf16")
    assert cli(*RUN, "accept_changes=true")[0] == 0
    now = {after[key]: label for key, label in labels(tmp_path / "r").items()}
    assert now == {before[key]: label for key, label in said.items()}


def test_another_encoders_features_are_not_mistaken_for_the_runs(embed, truth, cli, tmp_path):
    embed()
    cli(*RUN)
    said = answer(tmp_path / "r/rounds/000/query.csv", truth)
    cli(*RUN)
    with pytest.raises(UserError, match="another encoder, size or fit"):
        deepal.predict("r", embed(out="g", **{"data.fit": "pad"}))
    picture(tmp_path / "p/00.png", "red", 99)
    embed(**{"data.fit": "pad"})
    assert cli(*RUN, "accept_changes=true")[0] == 0 and labels(tmp_path / "r") == said


@pytest.mark.parametrize("cache", ["whole", "torn", "in parts"])
def test_renumbered_copies_keep_their_labels_under_another_encoder(
    cache, embed, truth, cli, tmp_path, monkeypatch
):
    def digests():
        return np.load(tmp_path / "f/digests_train.npy").tolist()

    for n in range(10, 40):
        shutil.copy(tmp_path / f"p/{n}.png", tmp_path / f"p/{n + 30}.png")
        truth[f"{n + 30}.png"] = truth[f"{n}.png"]
    if cache == "in parts":
        monkeypatch.setattr("deepal.data.cache.own_share", lambda: (0, 2))
    embed()
    for file in cache_folder(None).glob("*/*/*.small") if cache == "torn" else ():
        file.write_bytes(file.read_bytes()[:500])
    embed()
    files = sorted(tmp_path.glob("p/*"))
    assert digests() == [int(sha256(f.read_bytes() + b"\0").hexdigest()[:16], 16) for f in files]
    cli(*RUN, "loop.initial=40")
    said = answer(tmp_path / "r/rounds/000/query.csv", truth)
    cli(*RUN, "loop.initial=40")
    for n in reversed(range(10, 70)):
        (tmp_path / f"p/{n}.png").rename(tmp_path / f"p/{n + 1}.png")
    embed(**{"data.fit": "pad"})
    assert cli(*RUN, "loop.initial=40", "accept_changes=true")[0] == 0
    now = labels(tmp_path / "r")
    assert len(now) == len(said) and all(truth[f"{int(k[:2]) - 1}.png"] == now[k] for k in now)


def test_a_label_survives_edited_tags_and_goes_to_no_lookalike(embed, truth, cli, tmp_path):
    embed()
    cli(*RUN)
    said = answer(tmp_path / "r/rounds/000/query.csv", truth)
    cli(*RUN)
    tagged, removed = (tmp_path / "p" / key for key in [*said][:2])
    Image.open(tagged).copy().save(tagged, dpi=(300, 300))
    lookalike = Image.open(removed).copy()
    lookalike.putpixel((5, 5), (0, 0, 0))
    lookalike.save(tmp_path / "p/defect.png")
    removed.unlink()
    embed()
    del said[removed.name]
    assert cli(*RUN, "accept_changes=true")[0] == 0 and labels(tmp_path / "r") == said


def test_training_images_are_not_evaluated_at_another_precision(embed, photos, cli, tmp_path):
    shutil.rmtree(photos / "test")
    cli(*RUN[:2], f"data.path={embed(photos)}", "loop.budget=20", "out=r")
    other = embed(photos, "g", **{"train.precision": "bf16"})
    assert deepal.evaluate("r", other).figures["items"] == 40 - 20


def test_features_and_labels_may_lie_behind_a_url(embed, truth, cli, tmp_path):
    pytest.importorskip("aiohttp")
    embed()
    (tmp_path / "mine.csv").write_text("key,label\n10.png,red\n11.png,blue")
    with served(tmp_path) as server:
        given = f"data.path={server.url}/f/x_train.npy", f"data.labels={server.url}/mine.csv"
        assert "a single array" in cli(*RUN, *given)[2]
        assert cli(*RUN, f"data.path={server.url}/f", given[1])[0] == 0
        assert labels(tmp_path / "r") == {"10.png": "red", "11.png": "blue"}
        assert RunFolder(tmp_path / "r").config.data.labels == f"{server.url}/mine.csv"


@pytest.mark.parametrize("moved", [False, True])
def test_plain_rows_that_may_have_moved_are_warned_of(moved, blobs, tmp_path, caplog):
    x, y = blobs[:2]
    options = {"budget": 20, "out": tmp_path / "r", "accept_changes": True, "verbose": False}
    deepal.run("linear", (x[moved:150], y[moved:150]), **options)
    deepal.run("linear", (x, y), **options)
    assert ("only if no item has moved" in caplog.text) == moved


def test_an_output_behind_a_url_is_refused(blobs_file, cli, tmp_path):
    words = "run", "data=arrays", f"data.path={blobs_file}", "loop.budget=20"
    assert "cannot write to s3://" in cli(*words, "out=s3://bucket/run")[2]
    assert cli(*words, "out=r")[0] == 0
    for command in (["predict", "r", blobs_file], ["export", "r"], ["finish", "r", "--error", 0.1]):
        assert "cannot write to s3://" in cli(*command, "--out", "s3://bucket/x")[2]
    assert not (tmp_path / "s3:").exists()
    with pytest.raises(UserError, match="this is a ndarray"):
        deepal.predict("r", np.zeros((2, 6)))


def test_any_path_like_object_names_a_folder(vit, photos, tmp_path):
    for name in "fr":
        (tmp_path / name).mkdir()
    entry = {entry.name: entry for entry in os.scandir(tmp_path)}
    deepal.embed("hf", entry["photos"], out=entry["f"], settings={"model.name": str(vit)})
    assert deepal.run("linear", entry["f"], budget=20, out=entry["r"]).out == tmp_path / "r"


def test_digests_that_are_out_of_step_are_refused_and_may_be_deleted(embed, truth, cli, tmp_path):
    out = embed()
    cli(*RUN)
    said = answer(tmp_path / "r/rounds/000/query.csv", truth)
    cli(*RUN)
    np.save(out / "x_train.npy", np.load(out / "x_train.npy")[::-1])
    (out / "keys_train.json").write_text(json.dumps([*truth][::-1]))
    assert "in step" in cli(*RUN, "accept_changes=true")[2]
    (out / "digests_train.npy").unlink()
    assert cli(*RUN, "accept_changes=true")[0] == 0 and labels(tmp_path / "r") == said
    for key in truth:
        (tmp_path / "p" / key).rename(tmp_path / f"p/x{key}")
    embed()
    cli(*RUN, "accept_changes=true")
    assert labels(tmp_path / "r") == {f"x{key}": label for key, label in said.items()}


def test_a_row_of_data_labels_means_the_image_that_has_its_key_now(truth, cli, tmp_path):
    words = "run", "data=folder", "data.path=p", "data.classes=[red,blue]", "model=linear", "out=r"
    words += "data.labels=mine.csv", "train.steps=2", "loop.batch=1", "accept_changes=true"
    (tmp_path / "mine.csv").write_text("key,label\n10.png,red\n11.png,blue")
    cli(*words)
    (tmp_path / "p/10.png").rename(tmp_path / "p/39.png")
    (tmp_path / "mine.csv").write_text("key,label\n39.png,blue\n11.png,blue")
    assert cli(*words)[0] == 0
    assert RunFolder(tmp_path / "r").log.labels == {0: "blue", 1: "blue"}
