"""Someone at a browser, who looks at an image before they answer it."""

from playwright.sync_api import expect

KEYS = {"red": "1", "blue": "2"}


class Person:
    def __init__(self, page, address):
        self.page = page
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)

    def __getattr__(self, name):
        return getattr(self.page, name)

    def look(self):
        """The name of the single image, once they have seen it."""
        self.wait_for_selector("main:not([inert]) figure[data-seen]")
        self.wait_for_timeout(320)
        return self.inner_text("figcaption")

    def look_over(self):
        """The names of the tiles, once they have seen those in view."""
        self.wait_for_selector(".tile[data-seen]")
        self.wait_for_function(
            "() => [...document.images].every(x => x.complete || x.loading == 'lazy')"
        )
        self.wait_for_timeout(600)
        return [tile.get_attribute("title") for tile in self.locator(".tile").all()]

    def keys(self, *keys):
        for key in keys:
            self.keyboard.press(key)

    def say(self, *keys):
        """Returns the image that was on show."""
        name = self.look()
        self.keys(*keys)
        return name

    def answer(self):
        name = self.look()
        self.keys(KEYS[colour := name.partition("-")[0]])
        return name, colour

    def twice(self, key, gap=90):
        """By the browser's own clock, so that a busy machine cannot stretch the gap."""
        self.evaluate(
            """async ([key, gap]) => {
                const press = () => new KeyboardEvent("keydown", {key, bubbles: true});
                const [first, second] = [press(), press()];
                Object.defineProperty(second, "timeStamp", {value: first.timeStamp + gap});
                document.activeElement.dispatchEvent(first);
                await new Promise((resolve) => setTimeout(resolve, gap));
                document.activeElement.dispatchEvent(second);
            }""",
            [key, gap],
        )

    def at_once(self, *keys):
        """With no time between them, however busy the machine is."""
        press = "document.dispatchEvent(new KeyboardEvent('keydown', {key}))"
        self.evaluate(f"(keys) => keys.map((key) => {press})", keys)

    def point_at(self, name):
        self.tile(name).locator("img").hover()

    def tile(self, name):
        return self.locator(f'.tile[title="{name}"]')

    def give_name(self, name):
        self.fill("#your-name", name)
        self.keys("Enter")

    def saved(self):
        self.reads("#saved", "Saved")

    def reads(self, selector, text):
        expect(self.locator(selector)).to_contain_text(text)

    def lists(self, selector, texts):
        """Just these. `to_contain_text` would be content with a longer list."""
        expect(self.locator(selector)).to_have_text(texts)

    def has(self, selector, count):
        expect(self.locator(selector)).to_have_count(count)
