"""The grid takes few presses, many classes cause no slips, and the page says why it is blind."""

import shlex

import pytest

from deepal.cli.overrides import parse_settings
from deepal.page.keys import class_keys
from deepal.store import RunFolder
from deepal.store.classes import Classes
from tests.page.proxy import tls_proxy

MANY = ["Oatly-Oat-Milk", "Kiwi", "Satsumas", "Pomegranate"]
MANY += [f"HerbaceousVegetation{n}" for n in range(77)]
# The words of the captions that lie on more than one line.
BROKEN_WORDS = """() => [...document.querySelectorAll(".caption b, .caption small")]
    .flatMap((x) => [...x.childNodes].filter((node) => node.data))
    .flatMap((node) => [...node.data.matchAll(/[A-Z]?[a-z]+/g)].filter((word) => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }))"""


def test_a_class_keeps_its_key_through_every_change():
    history = [Classes(["a1", "b1", "3", "c1"])]
    for old, new in (("a1", "b1"), ("c1", "d1"), ("3", "three")):
        history.append(history[-1].changing(old, new))
    history.append(history[-1].adding("1"))
    assert class_keys(history) == {"b1": "2", "three": "3", "d1": "4", "1": "5"}


def test_a_key_goes_to_the_pointed_tile_and_no_tile_moves(guessing, visit, logged):
    ann = visit(guessing(batch=30), height=800)
    ann.say("g")
    names = ann.look_over()
    ann.has(".tile[data-seen]", 30)
    guesses = ann.locator(".caption b").all_inner_texts()
    last = ann.tile(names[-1]).bounding_box()
    ann.point_at(names[3])
    ann.at_once("2", "Enter")
    ann.reads("#slip", "right after another press")
    offered = ann.tile(names[0]).locator(".other")
    said = {names[3]: "blue", names[0]: offered.inner_text()}
    offered.click()
    ann.tile(names[5]).locator("img").click()
    ann.tile(names[7]).locator("img").click(modifiers=["Shift"])
    ann.keys("1", "ArrowRight", "s")
    said |= dict.fromkeys(names[5:8], "red") | {names[8]: "skipped"}
    ann.saved()
    assert dict(logged()[4:]) == said and said[names[0]] != guesses[0]
    assert ann.look_over() == names and ann.tile(names[-1]).bounding_box() == last

    width = ann.tile(names[0]).bounding_box()["width"]
    ann.fill("#size", "200")
    assert ann.tile(names[0]).bounding_box()["width"] >= 200 > width
    ann.click("#fit")
    ann.look_over()
    ann.keys("Enter")
    ann.saved()
    assert dict(logged()[4:]) == dict(zip(names, guesses, strict=True)) | said


def test_a_search_or_a_zoom_holds_the_pointed_tile_only_while_it_is_open(guessing, visit, logged):
    ann = visit(guessing(batch=8))
    ann.say("g")
    names = ann.look_over()
    ann.point_at(names[0])
    ann.keys("/", "b", "Escape")
    ann.point_at(names[1])
    ann.keys("z")
    ann.mouse.move(600, 400, steps=3)
    ann.has("#lens[open]", 1)
    ann.keys("z")
    ann.has(".tile[aria-pressed=true]", 0)
    ann.point_at(names[2])
    ann.keys("1")
    ann.point_at(names[3])
    ann.keys("z", "/", "b")
    ann.point_at(names[4])
    ann.keys("Enter")
    ann.saved()
    assert logged()[4:] == [(names[2], "red"), (names[3], "blue")]


def test_an_enter_right_after_a_key_that_missed_confirms_nothing(guessing, visit, logged):
    ann = visit(guessing())
    ann.say("g")
    for key in "1s":
        ann.look_over()
        ann.at_once(key, "Enter")
        ann.reads("#slip", "right after another press")
    assert len(logged()) == 4


def test_a_group_lies_together_and_takes_one_answer(start, serve, visit, logged):
    ann = visit(serve(start(batch=12, settings={"data.group": "^(red|blue)-"})))
    ann.say("g")
    colours = [name.partition("-")[0] for name in ann.look_over()]
    count = colours.count(colours[0])
    assert 1 < count < 12 and colours[:count] == colours[:1] * count
    ann.locator(".group").first.click()
    ann.keys("1")
    ann.saved()
    assert [key.partition("-")[0] for key, _ in logged()] == colours[:count]


def test_a_steady_key_is_no_double_press(start, serve, visit, logged):
    ann = visit(serve(start(batch=12)))
    ann.say("g")
    ann.look_over()
    ann.evaluate(
        """() => [0, 200, 400, 590, 700].map((ms) => ["ArrowRight", "1"].map((key) => {
            const press = new KeyboardEvent("keydown", {key});
            window.first ??= Math.ceil(press.timeStamp);
            document.dispatchEvent(Object.defineProperty(press, "timeStamp", {value: first + ms}));
            (window.slips ??= new Set()).add(document.getElementById("slip").textContent);
        }))"""
    )
    ann.saved()
    assert len(logged()) == 5 and ann.evaluate("[...slips]") == [""]


def test_with_81_classes_letters_search_and_no_slip_adds_a_class(start, serve, visit, logged):
    server = serve(run := start(classes=MANY, batch=8))
    ann = visit(server)
    ann.say("/", *"oat milk", "ArrowDown", "Enter")
    ann.say(*"kiwi", "Enter")
    ann.say(*"sats", "Enter")
    ann.look()
    ann.evaluate("document.querySelector('.lists').scrollTop = 900")
    ann.keys("Alt+s")
    ann.saved()
    assert [said for _, said in logged()] == [*MANY[:3], "skipped"]
    assert ann.evaluate("document.querySelector('.lists').scrollTop") == 0

    ann.set_viewport_size({"width": 375, "height": 667})
    assert ann.locator(".frame").bounding_box()["height"] > 240
    ann.say(*"oat", "Shift+Enter")
    ann.reads("#notices", 'Added "oat"')
    ann.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert ann.evaluate("scrollY") > 200 and ann.locator(".notice").bounding_box()["y"] >= 0
    ann.keys("Control+z")
    ann.reads("#notices", 'Removed "oat"')
    assert RunFolder(run).classes == MANY

    for item, name in zip(server.settled()["items"], ["Pomegranate", MANY[-1]], strict=False):
        server.change(item, name)
    ann.set_viewport_size({"width": 1280, "height": 800})
    ann.click("#view-labels")
    ann.has(".tile", 6)
    ann.fill("#size", "92")  # The least that is ever chosen for them.
    assert not ann.evaluate(BROKEN_WORDS)


def test_the_advised_audit_is_asked_for_and_says_why_it_is_blind(start, serve, visit):
    server = serve(run := start(budget=4))
    server.label_batch()
    _, _, folder, *settings = shlex.split(server.settled()["audit_command"])
    serve.stop()
    server = serve(run, parse_settings(settings))
    blind = {item["id"] for item in server.settled()["items"] if item.get("blind") == "audit"}
    saved = RunFolder(run)
    assert folder == str(run) and blind == set(saved.audit) - saved.closed != set()
    ann = visit(server)
    ann.click("#view-grid")
    ann.reads("#why", "An audit measures the model's accuracy, so it shows no guess")
    ann.has(".caption:has-text('No guess')", len(blind))
    ann.keys("h")
    ann.reads("#hint", "tap an image")  # With no guess on show, none can be wrong.

    def with_range(route):
        route.fulfill(json=route.fetch().json() | {"budget_range": [24, 54]})

    ann.route("**/api/state*", with_range)
    ann.reads("#hint", "about 20 to 50 left")
    ann.reads("#spent", "4 of 24–54 labels")
    ann.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
def test_the_end_screen_repeats_the_flags_that_colleagues_need(start, serve, visit, tmp_path):
    from benchmarks.page import labelling

    (server := serve(run := start(budget=4))).label_batch()
    serve.stop()
    with tls_proxy(tmp_path) as proxy:
        proxy.target = server.base_url.port
        flags = f"--port {proxy.target} --proxy {proxy.origin}"
        with labelling(run, *flags.split()) as address:
            address = f"{proxy.origin}/?{address.partition('?')[2]}"
            bob = visit(address, width=390, ignore_https_errors=True)
            bob.reads("#stage", f"deepal label {run} {flags} --no-browser")
            bob.reads("#curve", f"accept_changes=true {flags} --no-browser")
            assert bob.is_hidden("#accept")
            lines = "(words) => words.map((word) => word.getClientRects().length)"
            assert {*bob.locator(".command span").evaluate_all(lines)} == {1}
