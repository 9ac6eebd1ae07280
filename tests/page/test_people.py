"""Several people label one run."""

import json
import time
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from deepal.page import assigner
from deepal.page.assigner import Assigner, Visitor
from deepal.store import RunFolder
from tests.page.tab import truth


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(assigner, "monotonic", lambda: now[0])
    return now


def test_images_are_shared_out_return_when_someone_goes_and_outlast_a_restart(tmp_path, clock):
    ann, bob, ids = Visitor("Ann", "a", 4), Visitor("Bob", "b", 40), list(range(10))
    first = Assigner(tmp_path / "page.json")
    assert first.assign(ann, ids).ids == [0, 1, 2, 3]
    assert first.assign(bob, ids).ids == [4, 5, 6, 7, 8]
    again = Assigner(tmp_path / "page.json")
    assert again.assign(bob, ids).ids == [4, 5, 6, 7, 8, 9]
    assert again.assign(ann, ids).ids == [0, 1, 2, 3]

    clock[0] += assigner.GONE_S + 1
    idle = Visitor("Ann", "a", 4, idle=True)
    assert again.assign(idle, ids).ids == [0, 1, 2, 3]
    assert again.assign(bob, ids).ids == ids
    hand = again.assign(idle, ids)
    assert (hand.ids, hand.lost, hand.others) == ([], [0, 1, 2, 3], [("Bob", 10)])
    again.leave(bob)
    clock[0] += assigner.LEAVING_S + 1
    assert again.assign(ann, ids).ids == [0, 1, 2, 3]


def test_undo_is_for_ones_own_answers_and_both_hear_of_a_conflict(start, serve):
    server = serve(run := start(batch=8))
    ann, bob = server.as_person("Ann"), server.as_person("Bob")
    mine, theirs = ann.settled()["items"][0], bob.settled()["items"][0]
    assert not ann.change(mine, "red") and not bob.change(theirs, "blue")
    assert ann.settled()["last"]["id"] == mine["id"] and server.settled()["last"] is None
    assert (
        ann.change(theirs, None, was="blue") == server.change(theirs, None, "blue") == ["conflict"]
    )

    assert bob.change(mine, "blue") == ["conflict"]
    (told,) = ann.settled()["disputes"]
    assert told["others"] == [["Bob", {"label": "blue", "skipped": False}]]
    assert told["now"]["label"] == "red"
    assert not bob.change(mine, "blue", was="red")
    assert ann.settled()["disputes"][0]["now"]["label"] == "blue" and not bob.settled()["disputes"]
    assert not ann.post("/api/disputes", json={"ids": [mine["id"]]}).json()["disputes"]
    lines = map(json.loads, (run / "labels.jsonl").read_text().splitlines())
    assert [line["by"] for line in lines] == ["Ann", "Bob", "Bob"]


def test_a_searched_label_costs_budget_and_never_enters_the_audit(start, serve):
    server = serve(run := start(budget=9, settings={"loop.audit": 3}))
    audit = RunFolder(run).audit
    found = server.post("/api/search", json={"like": audit[0]}).json()["items"]
    assert len(found) == 37 and not {item["id"] for item in found} & set(audit)
    assert server.change({"id": audit[0]}, "red", searched=True) == ["unknown"]
    said = [server.change(item, truth(item), searched=True) for item in found[:7]]
    assert said == [[]] * 6 + [["budget"]]

    serve.stop()
    server = serve(run, {"loop.audit": 36, "loop.budget": 40, "accept_changes": True})
    while not server.settled()["stopped"]:
        server.label_batch()
    done = RunFolder(run)
    drawn = {item["id"] for item in found[:6]} & set(done.audit)
    assert drawn and all(done.log.latest[id]["purpose"] == "audit" for id in drawn)


def test_a_proxy_is_served_only_when_it_is_named(start, serve, cli):
    server, name = serve(start(), origin="https://label.test"), {"host": "label.test"}
    assert server.get("/api/state", headers=name | {"origin": "https://label.test"}).is_success
    assert server.get("/api/state", headers=name, params={"token": ""}).status_code == 401
    for headers in ({"host": "other.test"}, name | {"origin": "http://label.test"}):
        assert server.get("/api/state", headers=headers).status_code == 403
    status, _, said = cli("label", "run", "--proxy", "http://label.test")
    assert status == 2 and "TLS" in said


@pytest.mark.slow
def test_a_newcomer_gives_a_name_and_gets_the_images_of_one_who_leaves(start, serve, visit, logged):
    ann = visit(server := serve(start()), "Ann")
    ann.say("g")
    held = ann.look_over()
    bob = visit(server)
    bob.fill("#your-name", "Bob")
    bob.keys("Enter")
    bob.reads("#stage", "The rest of this batch is with Ann")

    # An image that she has selected stays on her screen, though he has answered it.
    ann.keys("ArrowRight")
    (item,) = (item for item in server.settled()["items"] if item["key"] == held[0])
    server.as_person("Cy", want=0).change(item, "blue")
    ann.reads("#spent", "1 of 12")
    ann.keys("1")
    ann.reads("#notices", "it was changed by Cy, and is now “blue”")
    ann.goto("about:blank")
    assert bob.answer()[0] in held[1:]
    bob.saved()
    (his,) = server.get("/api/labels", params={"token": "secret", "by": "Bob"}).json()["items"]
    server.as_person("Cy", want=0).change(his, "none of these")
    bob.reads("#notices", f"and Cy said “none of these”. It is now “{logged()[-1][1]}”")


@pytest.mark.slow
def test_four_browsers_give_200_answers_with_undos_and_a_restart(start, serve, visit, tmp_path):
    for number in range(100):
        for name, colour in (("red", (200, number, 0)), ("blue", (0, number, 200))):
            Image.new("RGB", (16, 16), colour).save(tmp_path / f"pool/{name}-more{number}.png")
    server = serve(run := start(budget=200, batch=50))
    people = {name: visit(server, name, 800, 600) for name in ("Ann", "Bob", "Cy", "Di")}
    shown, pressed, ready = defaultdict(set), 0, dict.fromkeys(people, (None, 0.0))
    on_show = "document.querySelector('main:not([inert]) figure[data-seen]')?.textContent"
    rng, deadline, undos = np.random.default_rng(0), time.monotonic() + 600, 0

    while not all(person.get_by_text("The budget is spent.").count() for person in people.values()):
        assert time.monotonic() < deadline
        for name, person in people.items():
            if (key := person.evaluate(on_show)) != ready[name][0]:
                ready[name] = key, time.monotonic() + 0.3
            if key is None or time.monotonic() < ready[name][1]:
                continue
            shown[key].add(name)
            person.keys("1" if key.startswith("red") else "2")
            pressed, ready[name] = pressed + 1, (None, 0.0)
            if rng.random() < 0.1:
                person.keys("u")
                undos += 1
            if pressed == 90:
                serve.stop()
                server = serve(run, port=server.base_url.port, token="new")
                for other in people.values():
                    other.goto(server.address)

    done = RunFolder(run)
    assert len(done.log.labels) == 200 == len(shown) and undos > 10
    for line in done.log.latest.values():
        assert shown[line["key"]] == {line["by"]} and line["label"] == truth(line)
    assert not any(person.locator(".notice").count() for person in people.values())


def test_undoing_a_correction_gives_the_label_back_to_its_owner(start, serve):
    server = serve(start(batch=8))
    ann, bob = server.as_person("Ann"), server.as_person("Bob")
    hers = ann.settled()["items"][0]
    assert not ann.change(hers, "red")
    assert not bob.change(hers, "blue", was="red") and not bob.change(hers, "red", was="blue")
    assert bob.settled()["last"] is None and bob.change(hers, None, was="red") == ["conflict"]
    assert not ann.change(hers, None, was="red")


def test_what_a_grid_held_goes_to_others_once_it_is_closed(tmp_path, clock):
    assign, ids = (shared := Assigner(tmp_path / "page.json")).assign, list(range(40))
    assign(Visitor("Ann", "a", 40), ids)
    assert not assign(Visitor("Bob", "b", 4), ids).ids
    clock[0] += assigner.WANTED_S + 1
    assign(Visitor("Ann", "a", 4), ids)
    assert assign(Visitor("Bob", "b", 4), ids).ids == [4, 5, 6, 7]
    shared.give(Visitor("Ann", "a", 4), ids[8:])
    assert assign(Visitor("Bob", "b", 40), ids).ids == [4, 5, 6, 7]


def test_a_rename_does_not_become_a_merge_unasked(start, serve):
    sent = {"old": "red", "new": "green", "merge": False}
    server = serve(start(classes=["red", "blue", "green"]))
    assert "become a class" in server.post("/api/classes/rename", json=sent).text
    assert server.post("/api/classes/rename", json=sent | {"merge": True}).is_success


def test_a_new_tab_undoes_no_correction(start, serve):
    server = serve(start(batch=8))
    hers, his = server.settled()["items"][:2]
    ann, bob = server.as_person("Ann", 0), server.as_person("Bob", 0)
    assert not (ann.change(hers, "red") or bob.change(his, "red"))
    assert not bob.change(hers, "blue", was="red") and bob.settled()["last"]["id"] == his["id"]


def test_ticks_follow_a_rename_and_overrule_no_later_answer(start, serve, visit, logged):
    server = serve(start(classes=["red", "blue", "pink"], settings={"data.multilabel": True}))
    item, bob = server.settled()["items"][0], server.as_person("Bob", 0)
    bob.change(item, "red")
    ann = visit(server, "Ann")
    ann.click("#view-labels")
    ann.look_over()
    ann.keys("ArrowRight", "2")
    bob.change(item, "pink", was="red")
    bob.post("/api/classes/rename", json={"old": "blue", "new": "navy"})
    ann.lists(".caption b", ["navy | red"])
    ann.keys("Enter")
    ann.reads("#notices", "it was changed by Bob")
    ann.lists(".caption b", ["pink"])
    assert logged()[-1] == (item["key"], "pink")
