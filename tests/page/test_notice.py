"""Nobody's answer changes without notice."""

import numpy as np

from deepal.page.answers import Change, Verdict
from deepal.page.assigner import Visitor
from deepal.page.session import Session
from deepal.store import RunFolder
from tests.page.proxy import tls_proxy

ANN, BOB, CY = Visitor("Ann", "a"), Visitor("Bob", "b"), Visitor("Cy", "c")
RED, BLUE, PINK, SKIP = Verdict("red"), Verdict("blue"), Verdict("pink"), Verdict(skipped=True)
COLOURS = ["red", "blue", "pink"]


def bob_sees_anns_label(server, visit):
    ann, bob = visit(server, "Ann"), visit(server, "Bob")
    hers = ann.say("1")
    ann.saved()
    bob.click("#view-labels")
    bob.look_over()
    return ann, bob, hers


def test_nameless_people_differ_and_disagreements_outlast_a_restart(
    start, serve, visit, logged, tmp_path
):
    with tls_proxy(tmp_path) as proxy:
        server = serve(run := start(batch=12, classes=COLOURS), origin=proxy.origin)
        proxy.target = port = server.base_url.port
        ann = visit(server)
        hers = ann.say("1")
        ann.saved()
        bob = visit(f"{proxy.origin}/?token=secret", ignore_https_errors=True)
        bob.wait_for_selector("#welcome[open]")
        bob.keys("Escape")
        bob.look()
        assert bob.is_disabled("#undo") and ann.is_enabled("#undo")

        ann.click("#person")
        ann.give_name("Ann")
        bob.click("#view-labels")
        bob.look_over()
        bob.keys("ArrowRight", "2")
        bob.saved()
        (item,) = server.get("/api/labels").json()["items"]
        assert not server.as_person("Cy", 0).change(item, "pink", was="blue")
        serve.stop()
        server = serve(run, port=port, origin=proxy.origin)
        ann.reload()
        ann.reads("#notices", f"{hers}: you said “red”, and Someone said “blue”, and Cy said")
        bob.reads("#notices", f"{hers}: you said “blue”, and Cy said “pink”")
    newcomer = visit(server)
    newcomer.reads("#spent", "1 of 12")
    newcomer.has("#notices img", 0)

    ann.click("#view-disputes")
    ann.lists(".opinion", ["You: red", "Someone: blue", "Cy: pink"])
    ann.set_viewport_size({"width": 390, "height": 844})
    tab = ann.locator("#view-disputes").bounding_box()
    assert tab["x"] + tab["width"] <= 390
    ann.get_by_text("Dismiss", exact=True).click()
    ann.has("#notices img", 0)
    ann.reads("#stage", "no open disagreements")
    assert len(RunFolder(run).people.unread) == 1
    assert logged() == [(hers, colour) for colour in COLOURS]


def test_an_undo_gives_the_credit_back_and_a_refused_one_is_no_opinion(start):
    with Session(run := start(classes=COLOURS), {}) as session:
        id = session.state["items"][0]["id"]
        assert not session.answer([Change(id, RED)], Visitor(seat="a"))
        session.take_name(ANN)
        assert not session.answer([Change(id, SKIP, RED)], BOB)
        assert not session.answer([Change(id, RED, SKIP, undo=True)], BOB)
        assert RunFolder(run).log.latest[id]["by"] == "Ann"
        assert not session.answer([Change(id, BLUE, RED)], BOB)
        assert not session.answer([Change(id, PINK, BLUE)], CY)
        assert session.answer([Change(id, RED, BLUE, undo=True)], BOB)
        assert session.answer([Change(id, Verdict(), PINK)], Visitor("Cy", "another browser"))
    with Session(run, {}) as session:
        told = [
            [(name, said["label"]) for one in shown["disputes"] for name, said in one["others"]]
            for shown in map(session.shown, (ANN, BOB, CY))
        ]
    assert told == [[("Bob", "blue"), ("Cy", "pink")], [("Cy", "pink")], []]


def test_skipping_anothers_label_and_undoing_that_leaves_it_theirs(start, serve, visit):
    server = serve(run := start(batch=12))
    ann, bob, hers = bob_sees_anns_label(server, visit)
    bob.keys("ArrowRight", "s")
    ann.reads("#notices", f"{hers}: you said “red”, and Bob skipped it.")
    bob.keys("u")
    bob.lists(".caption small", ["Batch 1 · Ann"])
    ann.has(".notice", 0)
    serve.stop()
    serve(run, port=server.base_url.port)
    bob.reload()
    bob.click("#view-labels")
    bob.lists(".caption small", ["Batch 1 · Ann"])
    assert bob.is_disabled("#undo")


def test_a_refused_undo_is_shown_to_nobody_as_an_opinion(start, serve, visit, logged):
    server = serve(run := start(batch=12, classes=COLOURS))
    ann, bob, hers = bob_sees_anns_label(server, visit)
    bob.keys("ArrowRight", "2")
    bob.saved()
    ann.keys("u")
    ann.reads("#notices", f"Your undo for {hers} is not saved: it was changed by Bob")
    serve.stop()
    serve(run, port=server.base_url.port)
    ann.click("#view-disputes")
    ann.lists(".opinion", ["You: red", "Bob: blue"])
    bob.reload()
    bob.look()
    bob.has(".notice", 0)
    assert logged() == [(hers, "red"), (hers, "blue")]


def test_a_merge_moves_no_key_after_a_reload(start, serve, visit, logged):
    ann = visit(server := serve(start(classes=COLOURS)))
    server.post("/api/classes/rename", json={"old": "red", "new": "blue"}).raise_for_status()
    server.settled()
    ann.reload()
    name = ann.say("1", "3")
    ann.saved()
    assert logged() == [(name, "pink")]


def test_a_removal_asks_first_is_told_and_undone_and_moves_no_key(start, serve, visit, logged):
    server = serve(run := start(batch=12, classes=COLOURS))
    ann, bob = visit(server, "Ann"), visit(server, "Bob")
    his = bob.say("2")
    ann.reads("#spent", "1 of")
    ann.click("#edit")
    ann.select_option("#old", "blue")
    ann.click("#remove")
    ann.reads("#removal", "Remove “blue” and its 1 label?")
    assert RunFolder(run).classes == COLOURS
    ann.click("#removal-confirm")
    bob.reads("#notices", 'Ann changed the classes: Removed "blue"')
    serve.stop()
    server = serve(run, port=server.base_url.port)
    ann.reload()
    ann.lists("#classes kbd", ["1", "3"])
    ann.keys("u")
    bob.reads("#notices", 'Restored "blue", with its 1 labels')
    assert logged() == [(his, "blue"), (his, "undone"), (his, "blue")]
    state = server.as_person("Cy", 0).settled()
    assert {x["name"]: x["key"] for x in state["classes"]} == {"red": "1", "blue": "2", "pink": "3"}
    late = server.post("/api/classes/remove", json={"name": "blue", "most_labels": 0})
    assert "has 1 labels by now" in late.text


def test_a_restored_class_is_known_for_the_labels_from_before_its_removal(start):
    with Session(run := start(classes=COLOURS, settings={"data.multilabel": True}), {}) as session:
        both, red, later = (item["id"] for item in session.state["items"][:3])
        session.answer([Change(both, Verdict("blue|red")), Change(red, RED)])
        session.remove_class("blue", None, ANN)
        session.answer([Change(later, RED)])
        session.restore_class("blue", ANN)
    done = RunFolder(run)
    assert done.log.labels == {both: "blue|red", red: "red", later: "red"}
    assert done.unknown == {later: {"blue"}} and not done.awaited


def test_ticks_go_to_one_image_and_outlast_a_reload(start, serve, visit, logged):
    server = serve(start(classes=COLOURS, settings={"data.multilabel": True}))
    for item in server.settled()["items"][:2]:
        server.change(item, "red")
    ann = visit(server, "Ann")
    ann.click("#view-labels")
    names = ann.look_over()
    for name, key in zip(names, "23", strict=True):
        ann.tile(name).locator("img").click()
        ann.keys(key)
    ann.lists(".caption b", ["blue | red", "pink | red"])
    ann.click("#view-one")
    ann.reload()
    ann.reads("#saved", "2 images to confirm")
    ann.get_by_text("Confirm them").click()
    ann.saved()
    assert logged()[2:] == list(zip(names, ["blue|red", "pink|red"], strict=True))


def test_after_a_tick_the_next_key_goes_to_the_pointed_tile(start, serve, visit):
    ann = visit(serve(start(classes=COLOURS, settings={"data.multilabel": True})))
    ann.say("g")
    names = ann.look_over()
    ann.tile(names[0]).locator("img").click()
    ann.keys("1")
    ann.point_at(names[1])
    ann.click('#classes [title="blue"]')  # The mouse only passed over the second tile.
    ann.point_at(names[2])
    ann.keys("3")
    ann.has(".tile[aria-pressed=true]", 0)
    for word in ("red", "blue"):  # A search stays with its tile, wherever the mouse goes.
        ann.wait_for_timeout(350)
        ann.keys("/", *word)
        ann.point_at(names[3])
        ann.click(f'#classes [title="{word}"]')
    ann.lists(".caption b", ["blue | red", "blue | pink | red"])


def test_older_skips_no_label_after_corrections(start, serve, visit, tmp_path):
    np.savez(tmp_path / "blank.npz", x_train=np.zeros((70, 4, 4), np.uint8))
    settings = {"loop.initial": 70, "data.classes": ["red", "blue"]}
    server = serve(start(70, settings, tmp_path / "blank.npz"))
    changes = [{"id": id, "to": {"label": "red"}} for id in range(65)]
    server.post("/api/answers", json={"changes": changes}).raise_for_status()
    ann = visit(server, "Ann")
    ann.click("#view-labels")
    with ann.expect_response("**/api/labels*label=red*"):
        ann.get_by_label("All classes").select_option("=red")
    ann.look_over()
    ann.keys("ArrowRight", "Shift+ArrowRight", "2")
    ann.saved()
    ann.get_by_text("Older").click()
    ann.reads("#pager", "59–63 of 63")
    assert ann.look_over() == [str(id) for id in range(4, -1, -1)]


def test_search_raises_a_spent_budget_and_the_same_command_keeps_it(start, serve, visit):
    server = serve(run := start(budget=4))
    server.label_batch()
    ann = visit(server)
    ann.click("#view-search")
    ann.reads("#notices", "The budget is spent")
    ann.get_by_label("New budget").fill("8")
    ann.get_by_text("Keep labelling").click()
    ann.reads("#spent", "4 of 8")
    server.post("/api/budget", json={"budget": 9}).raise_for_status()
    serve.stop()
    serve(run, {"loop.budget": 4}, port=server.base_url.port)
    ann.reload()
    ann.reads("#spent", "4 of 9")
    serve.stop()
    assert RunFolder(start(budget=4)).config.loop.budget == 9
    assert RunFolder(start(budget=6)).config.loop.budget == 6
