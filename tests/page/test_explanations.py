"""The zoom says why the model guesses as it does, but never where a guess is hidden."""

import pytest

from deepal.store import RunFolder


@pytest.fixture
def tab(start, serve, siglip, tmp_path):
    """On a frozen trunk, with one batch labelled, and an audit that has just been drawn."""
    settings = {"data": "folder", "data.path": tmp_path / "pool", "data.classes": ["red", "blue"]}
    settings |= {"model": "siglip2", "model.pretrained": str(siglip[0]), "loop.initial": 4}
    tab = serve(tmp_path / "run", settings | {"loop.audit": 3})
    for item in tab.settled()["items"]:
        assert not tab.change(item, item["key"].partition("-")[0])
    return tab


def test_a_guess_has_reasons_and_an_audit_item_has_none(tab, tmp_path):
    item, run = tab.settled()["items"][0], RunFolder(tmp_path / "run")
    reasons = tab.get(f"/api/explanations/{item['id']}").json()
    assert reasons["heat"] and len(reasons["nearest"]) == 3
    assert all(run.labels_for("train")[one["id"]] == one["label"] for one in reasons["nearest"])
    assert tab.get(f"/api/explanations/{item['id']}/heat").headers["content-type"][:5] == "image"
    for id in (run.audit[0], 999):
        assert tab.get(f"/api/explanations/{id}").json() == {"heat": False, "nearest": []}
        assert tab.get(f"/api/explanations/{id}/heat").status_code == 404


def test_the_zoom_hides_its_reasons_with_the_guess(tab, visit):
    tab.settled()
    ann = visit(tab)
    ann.look()
    ann.keys("z")
    ann.has("#lens-why:visible figure", 4)
    ann.keys("h")
    ann.has("#lens-why:visible figure", 0)
