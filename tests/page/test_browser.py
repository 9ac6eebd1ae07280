"""The straight path through the page, in Chromium."""

import numpy as np
import pytest

pytest.importorskip("playwright", reason="needs Playwright")

from benchmarks.page import labelling
from tests.page.person import Person


@pytest.mark.slow
def test_two_batches_by_keyboard_with_undo_skip_and_a_restart(start, visit, serve, logged):
    run = start(budget=7)
    with labelling(run, "--port", "0") as address:
        ann = visit(address)
        given = [ann.answer()]
        ann.saved()
        ann.reload()
        ann.say("u")
        assert ann.look() == given[0][0]
        given += [(given[0][0], "undone"), ann.answer(), (ann.say("s"), "skipped")]
        given += [ann.answer(), last := ann.answer()]
        ann.keys("u")  # By now the batch is complete, and training has begun.
        ann.saved()
        ann.reads("figcaption", last[0])
        given += [(last[0], "undone"), ann.answer(), ann.answer()]
        ann.saved()
        assert logged() == given
        ann.route("**/api/answers*", lambda route: route.abort())
        given.append(ann.answer())

    ann.reads("#notices", "1 unsaved answer")
    ann.unroute("**/api/answers*")
    again = serve(run, port=int(address.split(":")[2].partition("/")[0]))
    ann.reads("#notices", "was restarted")
    ann.context.new_page().goto(again.address)
    ann.bring_to_front()
    ann.has(".notice", 0)
    given += [ann.answer(), ann.answer()]
    ann.reads("#stage", "The budget is spent.")

    assert logged() == given
    token = address.partition("token=")[2].encode()
    assert not any(token in path.read_bytes() for path in run.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_new_class_a_stale_tab_the_grid_and_a_second_look(start, visit, serve, logged):
    markup, server = "<img src=x>", serve(start(budget=8))
    ann = visit(server)
    first = ann.look()
    stale = Person(ann.context.new_page(), server.address)
    assert stale.look() == first

    ann.say("/")
    ann.keyboard.type(markup)
    ann.keys("ArrowDown", "Enter")
    ann.lists("#classes span", ["red", "blue", markup])
    ann.say("/", *"IMG", "Enter")
    ann.saved()

    stale.reads("#spent", "1 of 8 labels")
    assert stale.say("1") == first
    stale.reads("#notices", f"is now “{markup}”")
    assert logged() == [(first, markup)]
    stale.get_by_text("Make it “red”").click()
    stale.saved()
    assert logged()[1:] == [(first, "red")]
    stale.close()

    # A name is typed from under the zoom, and a slip in it is mended. No key is a command.
    ann.say("z", "/", "s", "u", "x", "Enter", "Backspace", "s")
    assert ann.input_value("#search") == "sus"
    ann.keys("Escape")
    ann.say("z")
    ann.has("#lens[open] img", 1)
    for _ in range(3):
        ann.answer()
    ann.has("#lens[open]", 0)
    ann.saved()
    assert len(logged()) == 5

    ann.say("g", "h")
    ann.lists(".caption", ["?"] * 4)
    ann.keys("h")
    names, guesses = ann.look_over(), ann.locator(".caption b").all_inner_texts()
    ann.keys("ArrowRight", "3")
    ann.look_over()
    ann.keys("Enter")
    ann.saved()
    assert logged()[-4:] == list(zip(names, [markup, *guesses[1:]], strict=True))

    # A class of one image cannot be learnt from the other images, so it is doubted.
    ann.get_by_text("Second look").click()
    ann.click(f'.tile[data-seen][title="{names[0]}"]')
    ann.keys("2")
    ann.saved()
    assert logged()[-1] == (names[0], "blue")

    ann.get_by_text("One by one").click()
    ann.get_by_label("New budget").fill("10")
    ann.get_by_text("Keep labelling").click()
    ann.reads("#hint", "Batch 3 · 2 left")


def test_a_grid_gains_no_unseen_tile_and_unsaved_answers_hold_the_tab(
    start, visit, serve, logged, tmp_path
):
    np.savez(tmp_path / "blank.npz", x_train=np.zeros((110, 4, 4), np.uint8))
    settings = {"loop.initial": 110, "data.classes": ["red", "blue"]}
    ann = visit(serve(start(110, settings, tmp_path / "blank.npz")), width=2000, height=1200)
    ann.say("g")
    assert len(ann.look_over()) == 100
    ann.keys("ArrowRight", "1")
    ann.saved()
    ann.has(".tile:not(.answered)", 99)
    ann.keys("u")
    ann.saved()
    assert len(ann.look_over()) == 100
    ann.keys("Control+a", "2")
    ann.saved()
    assert len(ann.look_over()) == 10 and len(logged()) == 102

    ann.route("**/api/answers*", lambda route: None)
    ann.keys("ArrowRight", "1")
    with ann.expect_event("dialog") as asked:
        ann.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"


def test_classes_are_renamed_merged_and_removed_and_junk_has_a_key(start, visit, serve, logged):
    ann = visit(server := serve(start(classes=["rde", "blue", "navy", "pink"], batch=6)))
    names = [ann.say(key) for key in "1234n"]

    def edit(old, new, button):
        ann.click("#edit")
        ann.select_option("#old", old)
        ann.fill("#new", new)
        ann.click(button)

    edit("rde", "red", "#rename")
    ann.reads("#notices", 'Renamed "rde" to "red", with its 1 labels')
    edit("navy", "blue", "#merge:has-text('cannot be undone')")
    ann.reads("#notices", "Merged")
    edit("pink", "", "#remove")
    ann.click("#removal-confirm")
    ann.lists("#classes span", ["red", "blue", "none of these"])
    assert names[3] in [item["key"] for item in server.settled()["items"]]
    said = ["red", "blue", "blue", "undone", "none of these"]
    assert dict(logged()) == dict(zip(names, said, strict=True))


def test_several_classes_are_ticked_and_confirmed(start, visit, serve, logged):
    ann = visit(serve(start(settings={"data.multilabel": True})))
    given = [(ann.say("2", "1", "Enter"), "blue|red"), (ann.say("n"), "none")]
    given += [(ann.say("1", "2", "1", "Enter"), "blue"), (ann.say("1", "Enter"), "red")]
    ann.say("g")
    names, guesses = ann.look_over(), ann.locator(".caption b").all_inner_texts()
    ann.keys("ArrowRight", "1", "Escape")
    ann.look_over()
    ann.keys("Enter")
    ann.saved()
    guesses[0] = " | ".join(sorted({*guesses[0].split(" | ")} - {"none"} ^ {"red"})) or "none"
    assert logged() == [*given, *zip(names, (g.replace(" ", "") for g in guesses), strict=True)]


def test_labels_are_browsed_and_corrected_and_a_search_is_labelled(
    start, visit, serve, logged, tmp_path
):
    server = serve(start(budget=20))
    items = server.as_person("Bob").label_batch()
    ann = visit(server, "Ann")
    ann.click("#view-labels")
    assert ann.look_over() == [item["key"] for item in reversed(items)]
    ann.get_by_label("Everyone").select_option("=Bob")
    ann.get_by_label("All batches").select_option("=0")
    ann.get_by_label("All classes").select_option("=red")
    ann.has(".tile", sum(item["key"].startswith("red") for item in items))
    wrong = ann.look_over()[0]
    ann.keys("ArrowRight", "2")
    ann.saved()
    assert logged()[-1] == (wrong, "blue")

    ann.keys("ArrowRight", "m")
    ann.has("#toolbar img", 1)
    assert all(name.startswith("red") for name in ann.look_over()[:10])
    ann.set_input_files("input[type=file]", tmp_path / "pool/blue-00.png")
    ann.has("#toolbar img", 0)
    found = ann.look_over()
    ann.keys("ArrowRight", "Shift+ArrowRight", "2")
    ann.reads("#spent", "6 of 20")
    assert logged()[-2:] == [(name, "blue") for name in found[:2]] and "blue" in found[0]
    ann.fill("#words", "blue")
    ann.keys("Enter")
    ann.reads("#notices", "needs an encoder that reads text")


@pytest.mark.parametrize("width", [1280, 375])
def test_long_names_are_whole_with_the_likeliest_first(start, visit, serve, width):
    juices = [f"God-Morgon-Orange-Red-Grapefruit-Juice-With-Bits-No-{n}" for n in range(79)]
    server = serve(start(classes=[*juices, "x" * 100, "Oatly-Oat-Milk"]))
    for item in server.settled()["items"]:
        server.change(item, juices[70])
    ann = visit(server, width=width)
    cut = """() => [...document.querySelectorAll("main *")].filter((x) =>
        !x.matches("#recent, .tools") && x.clientWidth && x.scrollWidth > x.clientWidth + 1
    ).map((x) => x.outerHTML)"""
    ann.look()
    likely = [name for name, _ in server.settled()["items"][0]["likely"]]
    assert ann.locator(".class span").all_inner_texts()[:6] == [*likely, juices[0]]
    assert ann.locator("#classes img").count() == 1 and not ann.evaluate(cut)
    assert ann.evaluate("document.documentElement.scrollWidth") == width
    ann.keys("Alt+g")
    ann.look_over()
    assert not ann.evaluate(cut) and "%" in ann.locator(".caption").first.inner_text()
