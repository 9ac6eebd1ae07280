import io
import re
import socket
import sys
from threading import Event

import httpx
import pytest
from PIL import Image
from safetensors.torch import load_file

from deepal.learners.round_trainer import RoundTrainer
from deepal.page.answers import Change, Verdict
from deepal.page.assigner import Visitor
from deepal.page.session import Session
from deepal.store import RunFolder
from deepal.store.event_log import EventLog
from tests.page.tab import truth


def test_batches_follow_each_other_until_the_budget_is_spent_and_then_raised(start, serve, logged):
    tab = serve(run := start(budget=6))
    items = tab.label_batch() + tab.label_batch()
    state = tab.settled()
    assert logged() == [(item["key"], truth(item)) for item in items]
    assert ["guess" in item for item in items] == [False] * 4 + [True] * 2
    assert [row["labels"] for row in state["curve"]] == [4, 6]
    assert (state["stopped"], state["needs_budget"]) == ("The budget is spent.", True)

    other = {"id": min(set(range(40)) - {item["id"] for item in items})}
    assert tab.change(other, "red") == ["budget"]
    assert tab.post("/api/budget", json={"budget": 5}).status_code == 400
    tab.post("/api/budget", json={"budget": 9})
    assert RunFolder(run).config.loop.budget == 9
    assert len(tab.settled()["items"]) == 3


def test_a_fresh_tab_would_undo_the_newest_answer_and_the_sheet_marks_it(start):
    with Session(run := start(), {}) as session:
        first, second = (item["id"] for item in session.state["items"][:2])
        red, blue = Verdict("red"), Verdict("blue")
        for change in (Change(first, red), Change(second, red), Change(first, blue, was=red)):
            assert not session.answer([change])
    with Session(run, {}) as session:
        assert session.shown(Visitor())["last"]["id"] == first
    start()
    sheet = (run / "rounds/000/sheet.html").read_text()
    assert re.findall("Answered: (.*?)<", sheet) == ["blue", "red"]


def test_the_state_keeps_the_keys_that_programs_read(start, serve):
    tab = serve(start())
    tab.label_batch()
    state = tab.settled()
    promised = "items classes round left spent budget stopped curve working error"
    assert state.keys() >= set(promised.split())
    assert state["items"][0].keys() >= {"id", "key", "now", "guess", "confidence"}
    assert state["classes"][0].keys() >= {"name", "count"}
    assert state["curve"][0].keys() >= {"labels", "accuracy", "audit_accuracy"}


def test_a_stale_tab_overrules_only_knowingly_and_a_repeat_is_logged_once(start, serve, logged):
    tab = serve(start())
    item = tab.settled()["items"][0]
    assert tab.change(item, "red") == tab.change(item, "red") == []
    assert tab.change(item, "blue") == ["conflict"]
    assert tab.change(item, "green", was="red") == tab.change({"id": 40}, "red") == ["unknown"]
    assert tab.change(item, "blue", was="red") == []
    assert logged() == [(item["key"], "red"), (item["key"], "blue")]


@pytest.mark.parametrize("budget", [4, 8])
def test_undo_during_training_brings_the_item_back(start, serve, logged, monkeypatch, budget):
    tab, begun, train_round = serve(start(budget)), Event(), RoundTrainer.train_round
    monkeypatch.setattr(
        RoundTrainer, "train_round", lambda *a, **k: begun.set() or train_round(*a, **k)
    )
    last = tab.label_batch()[-1]
    assert begun.wait(60)
    assert tab.change(last, None, was=truth(last)) == []
    assert logged()[-1] == (last["key"], "undone")
    assert tab.label_batch()[0]["id"] == last["id"]
    state = tab.settled()
    assert (state["spent"], state["round"], state["items"]) == (budget, budget // 4, [])


def test_an_added_class_is_answered_at_once_and_then_trained_on(start, serve):
    tab = serve(run := start())
    assert tab.post("/api/classes", json={"name": "RED"}).status_code == 400
    tab.post("/api/classes", json={"name": "green"})
    for item in tab.settled()["items"]:
        assert not tab.change(item, "green")
    assert tab.settled()["round"] == 1
    assert load_file(run / "model.safetensors")["head.bias"].argmax() == 2
    assert RunFolder(run).classes == ["red", "blue", "green"]


def test_retraining_early_lets_a_late_answer_count(start, serve, logged):
    tab = serve(start())
    first, *_, late = tab.settled()["items"]
    tab.change(first, "red")
    tab.post("/api/train", json={"proceed": True})
    assert tab.settled()["round"] == 1
    tab.change(late, "blue")
    assert logged() == [(first["key"], "red"), (late["key"], "blue")]


def test_audit_items_have_no_guess_and_draw_the_curve(start, serve):
    run = start()
    tab = serve(run, {"loop.audit": 3, "accept_changes": True})
    tab.label_batch()
    items, audit = tab.label_batch(), RunFolder(run).audit
    assert {item["id"] for item in items if "guess" not in item} == set(audit) != set()
    assert tab.settled()["curve"][-1]["audit_accuracy"] is not None


def test_a_wrong_label_is_the_most_doubted(start, serve):
    tab = serve(start(settings={"loop.initial": 12}))
    wrong = tab.label_batch()[0]
    tab.change(wrong, "red" if truth(wrong) == "blue" else "blue", was=truth(wrong))
    doubt = tab.get("/api/doubts").json()[0]
    assert (doubt["id"], doubt["guess"]) == (wrong["id"], truth(wrong))


def test_a_simulated_labeler_does_not_answer_for_the_person(start, serve, blobs_file):
    tab = serve(start(budget=4, data=blobs_file), {"loop.budget": 8})
    state = tab.settled()
    assert (state["spent"], state["left"]) == (4, 4)
    assert tab.get("/api/images/0").status_code == 404


def test_a_sheet_is_read_and_its_mistake_is_shown_until_a_retry(start, serve):
    run = start()
    first, second, *_ = RunFolder(run).asked(0)
    sheet = run / "rounds" / "000" / "query.csv"
    sheet.write_text(f"id,label\n{first},red\n{second},bleu\n")
    tab = serve(run)
    assert '"bleu" is not a class' in tab.settled()["error"]
    sheet.write_text(f"id,label\n{first},red\n{second},blue\n")
    tab.post("/api/train", json={"proceed": False})
    state = tab.settled()
    assert (state["error"], state["spent"], state["left"]) == (None, 2, 2)


def test_an_answer_that_cannot_be_written_is_not_acknowledged(start, serve, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    tab = serve(start())
    item = tab.settled()["items"][0]
    monkeypatch.setattr(EventLog, "append", full)
    with pytest.raises(httpx.HTTPStatusError) as failure:
        tab.change(item, "red")
    assert "No space" in failure.value.response.text
    assert tab.settled()["spent"] == 0


def test_only_the_holder_of_the_token_on_loopback_is_served(start, serve, tmp_path):
    tab = serve(start())
    item = tab.settled()["items"][0]
    served = Image.open(io.BytesIO(tab.get(f"/api/images/{item['id']}").content))
    assert served.tobytes() == Image.open(tmp_path / "pool" / item["key"]).tobytes()
    assert tab.base_url.host == "127.0.0.1"
    assert "default-src 'none'" in tab.get("/").headers["content-security-policy"]

    for path in ("/", "/api/state", "/api/images/0", "/api/doubts"):
        for token in ("", "sécret"):
            assert tab.get(path, params={"token": token}).status_code == 401
    for headers in ({"host": "localhost.example"}, {"origin": "null"}, {"origin": "http://a.test"}):
        assert tab.post("/api/train", json={"proceed": True}, headers=headers).status_code == 403
    for path in (
        "/docs",
        "/openapi.json",
        "/api/images/40",
        "/api/images/-1",
        "/static/..%2fapp.py",
    ):
        assert tab.get(path).status_code == 404
    assert tab.post("/api/classes", json={"name": "x" * 300_000}).status_code == 413
    assert tab.post("/api/classes", content=iter([b"{}"])).status_code == 411
    assert tab.post("/api/answers", json={"changes": [{"id": "x"}]}).status_code == 422


def test_the_command_explains_what_keeps_it_from_starting(cli, monkeypatch):
    status, _, error = cli("label", "nowhere", "--port", 0, "loop.budget=5")
    assert (status, "not a run folder" in error) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = cli("label", "nowhere", "--port", taken.getsockname()[1])
    assert (status, "another --port" in error) == (2, True)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    status, _, error = cli("label", "nowhere")
    assert (status, '"fastapi>=' in error) == (2, True)
