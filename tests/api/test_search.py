import csv

import numpy as np
import pytest
import torch
from PIL import Image

import deepal
from deepal import UserError
from deepal.store import RunFolder


def test_words_and_an_example_rank_by_the_encoders_own_cosine(oblong, siglip, tmp_path, cli):
    transformers = pytest.importorskip("transformers")
    (folder, model), files = siglip, sorted((oblong / "train").glob("*/*"))
    settings = {"model.pretrained": str(folder), "loop.audit": 5, "train.precision": "32"}
    settings["model.layers"] = "last"  # An example is otherwise sought in the inner layers too.
    deepal.run("siglip2", oblong, budget=10, out=tmp_path / "run", settings=settings)
    audit = RunFolder(tmp_path / "run").audit
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)([*map(Image.open, files)])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(["a red thing"], padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        images = model.vision_model(torch.tensor(np.array(pixels["pixel_values"]))).pooler_output
        text = model.text_model(tokens["input_ids"]).pooler_output

    for words, sought in ((["A red thing"], text), (["--like", files[7]], images[7:8])):
        assert cli("search", "run", "--top", 99, *words, "--out", "found.csv")[0] == 0
        rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
        ids, scores = [int(row["id"]) for row in rows], [float(row["score"]) for row in rows]
        assert sorted(ids + audit) == [*range(60)] and scores == sorted(scores, reverse=True)
        assert [oblong / row["key"] for row in rows] == [files[id] for id in ids]
        np.testing.assert_allclose(scores, torch.cosine_similarity(images[ids], sought), atol=5e-3)
    assert len(deepal.search(tmp_path / "run", "red", like=files[0], top=3)) == 3

    deepal.embed("siglip2", oblong, out=tmp_path / "x", settings={"model.pretrained": str(folder)})
    deepal.run("linear", tmp_path / "x", budget=4, out=tmp_path / "ready")
    for like in (files[7], "train/blue/07.png"):
        ((id, key, score),) = deepal.search(tmp_path / "ready", like=like, top=1)
        assert (id, key) == (7, "train/blue/07.png") and score == pytest.approx(1, abs=1e-3)


def test_what_cannot_be_searched_is_said(blobs_file, tmp_path, cli):
    out = deepal.run("linear", blobs_file, budget=4, out=tmp_path / "run").out
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    for given, said in (
        ({}, "nothing to look for"),
        ({"text": "cat"}, "reads text"),
        ({"like": "nowhere.png"}, "no file"),
        ({"like": blobs_file}, "cannot be read as an image"),
        ({"like": tmp_path / "a.png"}, "which encoder"),
        ({"like": "3", "top": 0}, "top is 0"),
    ):
        with pytest.raises(UserError, match=said):
            deepal.search(out, **given)
    status, _, said = cli("search", "run", "--like", "3", "--out", "run/metrics.csv")
    assert status == 2 and "holds something else" in said
