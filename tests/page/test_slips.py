"""Nothing is labelled before it was on the screen, and no slip of the hand costs a label."""

from deepal.store import RunFolder


def test_a_double_key_or_click_or_a_held_enter_answers_one_image(start, serve, visit, logged):
    ann = visit(serve(start(batch=12)))
    ann.look()
    ann.twice("1", gap=190)
    ann.reads("#slip", "Not taken")
    ann.look()
    ann.dblclick('#classes [title="blue"]')
    ann.look()
    ann.focus("#skip")
    for _ in range(7):
        ann.keyboard.down("Enter")
        ann.wait_for_timeout(100)
    ann.keyboard.up("Enter")
    ann.saved()
    assert [said for _, said in logged()] == ["red", "blue", "skipped"]


def test_a_fast_deliberate_typist_loses_no_key(start, serve, visit, logged):
    ann = visit(serve(start(batch=12)))
    ann.look()
    for key in "1112221212":
        ann.keys(key)
        ann.wait_for_selector("figure[data-seen]")
        ann.wait_for_timeout(230)
        ann.saved()  # If the tab ran out of images, the next would need a longer look.
    assert "".join(str(1 + (said == "blue")) for _, said in logged()) == "1112221212"


def test_an_image_that_has_not_loaded_takes_no_answer(guessing, visit, logged):
    ann = visit(guessing())
    ann.look()
    ann.route("**/api/images/*", lambda route: None)
    ann.keys("g")
    ann.has(".tile", 4)
    ann.wait_for_timeout(700)
    ann.keys("Enter", "ArrowRight", "1")
    ann.reads("#slip", "Not taken")
    assert len(logged()) == 4


def test_enter_confirms_only_the_tiles_in_view_and_a_second_one_nothing(guessing, visit, logged):
    ann = visit(guessing(batch=30), height=560)
    ann.say("g")
    ann.look_over()
    seen = [tile.get_attribute("title") for tile in ann.locator(".tile[data-seen]").all()]
    ann.twice("Enter", gap=300)
    ann.saved()
    assert 4 < len(seen) < 30 and [key for key, _ in logged()[4:]] == seen


def test_an_enter_as_a_batch_arrives_confirms_nothing(guessing, visit, logged):
    ann = visit(guessing())
    ann.say("g")
    ann.look_over()
    ann.evaluate(
        """() => new MutationObserver(() => document.querySelector(".tile[data-seen]") &&
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}))
        ).observe(document.body, {subtree: true, attributeFilter: ["data-seen"]})"""
    )
    ann.keys("Enter")
    ann.reads("#slip", "Not taken")
    assert len(logged()) == 8


def test_two_undos_show_what_they_took_back_and_enter_labels_only_that(guessing, visit, logged):
    ann = visit(guessing(batch=30))
    names = [ann.answer()[0], ann.answer()[0]]
    ann.lists("#recent li", [name.partition("-")[0] for name in reversed(names)])
    ann.keys("g")
    ann.look_over()
    ann.keys("u", "u")
    ann.saved()
    assert sorted(ann.look_over()) == sorted(names)
    ann.has("#recent .undone img", 2)
    ann.keys("Enter")
    ann.saved()
    assert sorted(key for key, _ in logged()[8:]) == sorted(names)


def test_the_class_search_forgives(start, serve, visit, logged):
    classes = ["Oatly-Natural-Oatghurt", "Oatly-Oat-Milk", "Arla-Sour-Milk", "SeaLake"]
    ann = visit(serve(run := start(classes=classes, batch=8)))
    ann.say("/", *"mlik", "Enter", "Enter", "Escape")
    ann.say("/", *"oat milk")
    ann.twice("Enter")
    ann.say("/", *"milk", "ArrowDown", "ArrowUp", "ArrowDown", "ArrowDown", "Enter")
    ann.say("/", *"lake sea", "Enter")
    ann.say("/", *"sour mlik", "Enter", "ArrowDown", "Enter")
    ann.saved()
    assert [said for _, said in logged()] == [classes[n] for n in (1, 2, 3, 2)]
    assert RunFolder(run).classes == classes


def test_a_second_enter_does_not_go_on_to_what_the_first_uncovered(guessing, visit, logged):
    ann = visit(guessing())
    ann.say("g")
    ann.look_over()
    ann.click("#person")
    ann.fill("#your-name", "Ann")
    ann.evaluate(
        """() => {
            document.getElementById("welcome-form").requestSubmit();
            document.activeElement.blur();
            document.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
        }"""
    )
    ann.reads("#slip", "Not taken")
    ann.wait_for_timeout(300)
    ann.look_over()
    ann.keys("ArrowRight")
    ann.twice("Enter", gap=300)
    ann.saved()
    assert len(logged()) == 5


def test_a_double_click_does_not_go_on_to_what_moved_under_it(start, serve, visit, logged):
    ann = visit(serve(run := start()))
    ann.say("/", *"green")
    ann.dblclick("#classes .add")
    ann.has('#classes [title="green"]', 1)
    ann.reads("#slip", "double click")
    assert not logged() and RunFolder(run).classes[-1] == "green"


def test_typing_on_after_a_search_or_in_a_filter_is_no_command(start, serve, visit, logged):
    ann = visit(serve(start()))
    answered = [ann.answer()]
    ann.click("#view-search")
    ann.keys(*"lemno", "Enter", "Backspace", "Backspace", *"on juice")
    assert ann.input_value("#words") == "lemon juice"
    ann.click("#view-labels")
    ann.focus("#toolbar select")
    ann.keyboard.type("blue", delay=150)
    ann.saved()
    assert logged() == answered


def test_someone_who_gives_their_name_late_can_still_undo(start, serve, visit, logged):
    ann = visit(serve(start()))
    name, _ = ann.answer()
    ann.saved()
    ann.click("#person")
    ann.fill("#your-name", "Ann")
    ann.keys("Enter", "u")
    ann.saved()
    assert logged()[-1] == (name, "undone")


def test_enter_in_a_search_leaves_ones_own_answers(guessing, visit, logged):
    ann = visit(guessing())
    ann.say("m")
    skipped = ann.look_over()[0]
    ann.keys("ArrowRight", "s")
    ann.keys("Control+a", "Enter")
    ann.saved()
    assert len(logged()) > 6 and dict(logged())[skipped] == "skipped"


def test_a_word_goes_on_after_the_server_was_away(start, serve, visit, logged):
    ann = visit(serve(start()))
    ann.say("/", *"gr")
    ann.route("**/api/state*", lambda route: route.abort())
    ann.has("main[inert]", 1)
    ann.wait_for_function("() => document.activeElement === document.body")
    ann.unroute("**/api/state*")
    ann.say(*"een")
    assert ann.input_value("#search") == "green" and not logged()


def test_tiles_that_were_in_view_only_at_another_size_are_not_confirmed(guessing, visit, logged):
    ann = visit(guessing(batch=30), height=560)
    ann.say("g")
    ann.look_over()
    in_view = ann.locator(".tile[data-seen]").count()
    ann.fill("#size", "48")
    ann.look_over()
    ann.has(".tile[data-seen]", 30)
    name = ann.locator(".caption b").first  # It may be cut short at this size.
    assert name.get_attribute("title") == name.inner_text()
    ann.click("#fit")
    ann.look_over()
    ann.keys("Enter")
    ann.saved()
    assert len(logged()) - 4 == in_view < 30


def test_tiles_that_flashed_past_are_not_confirmed(guessing, visit):
    ann = visit(guessing(batch=30), height=480)
    ann.say("g")
    ann.look_over()
    seen = ann.locator(".tile[data-seen]").count()
    ann.evaluate(
        """() => {
            const [stage, now] = [document.getElementById("stage"), performance.now()];
            performance.now = () => now;
            stage.addEventListener("seen", () => (stage.scrollTop = 0, window.flashed = true));
            stage.scrollTop = stage.scrollHeight;
        }"""
    )
    ann.wait_for_function("() => window.flashed")
    ann.has(".tile[data-seen]", seen)
