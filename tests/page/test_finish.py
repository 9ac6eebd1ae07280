"""A pool is finished through the page."""

import csv

import numpy as np
from PIL import Image

import deepal
from deepal.store import RunFolder


def test_a_pool_is_finished_in_the_browser_with_a_restart(start, serve, visit, tmp_path):
    rng = np.random.default_rng(1)
    for number in range(40):
        for name, colour in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
            pixels = (rng.integers(100, size=(16, 16, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "pool" / f"{name}-more-{number}.png")
    run = start(budget=4)
    ann = visit(server := serve(run), "Ann")
    for _ in range(4):
        ann.answer()
    ann.reads("#stage", f"deepal finish {run} --error 0.05 --out labelled")
    ann.reads("#curve", f"deepal label {run} loop.audit=50 loop.budget=54 accept_changes=true")
    serve.stop()
    assert deepal.finish(run, error=0.2, out=tmp_path / "out", verbose=False) is None

    port, blind = server.base_url.port, []
    server = serve(run, port=port)
    ann.reads("#hint", "Finishing within an error of 20% · about ")
    assert ann.locator("#curve").locator("..").is_hidden()  # It has nothing to say.
    while items := server.settled()["items"]:
        if len(blind) == 5:
            serve.stop()
            server = serve(run, port=port)
        if items[0].get("blind"):
            ann.reads("#why", "A blind sample measures")
        ann.look()
        blind.append(ann.inner_text("#accept-text") == "No guess")
        ann.answer()
        ann.saved()
    ann.reads("#stage", "The whole pool is labelled, within an error of 20%")
    ann.lists(".command", [f"deepal export {run} --format onnx --out model"])  # and no audit
    table = list(csv.DictReader((tmp_path / "out/labels.csv").read_text().splitlines()))
    assert len(table) == 120 and all(row["key"].startswith(row["label"]) for row in table)
    after = RunFolder(run)  # It ends as soon as the bound is met, also in mid-batch.
    assert sum(blind) == len(after.log.labels.keys() & {*after.samples[0]["ids"]}) > 10
    assert sum(row["source"] == "human" for row in table) == 4 + len(blind)


def test_a_class_is_split_on_the_page_during_a_finish(serve, tmp_path):
    y = np.arange(300) % 3
    x = np.random.default_rng(0).normal(size=(300, 6)) + 9 * np.eye(6)[y]
    np.savez(tmp_path / "x.npz", x_train=x.astype("f"))
    options = {"classes": ["red", "cool"], "initial": 12, "budget": 12, "out": tmp_path / "run"}
    run = deepal.run("linear", tmp_path / "x.npz", **options).out

    def answer(tab, names):
        while items := tab.settled()["items"]:
            assert not any(tab.change(item, names[y[item["id"]]]) for item in items)

    answer(serve(run), ["red", "cool", "cool"])
    serve.stop()
    assert deepal.finish(run, error=0.2, out=tmp_path / "out") is None
    tab, names = serve(run), ["red", "blue", "green"]
    for route, name in (("", "blue"), ("", "green"), ("/remove", "cool")):
        assert tab.settled()["items"]
        tab.post(f"/api/classes{route}", json={"name": name}).raise_for_status()
    answer(tab, names)
    table = list(csv.DictReader((tmp_path / "out/labels.csv").read_text().splitlines()))
    assert [row["label"] for row in table] == [names[n] for n in y]
    assert sum(row["source"] == "human" for row in table) < 100
