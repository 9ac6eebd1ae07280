"""A browser tab, as far as the routes can tell."""

import time

import httpx


def truth(item):
    return item["key"].partition("-")[0]


class Tab(httpx.Client):
    def settled(self):
        while (state := self.get("/api/state").json())["working"]:
            time.sleep(0.01)
        return state

    def change(self, item, to, was=None):
        """`to` and `was` are class names, or None for no answer. Returns the reasons to refuse."""
        change = {"id": item["id"], "to": {"label": to}, "was": {"label": was}}
        reply = self.post("/api/answers", json={"changes": [change]}).raise_for_status()
        return [refusal["reason"] for refusal in reply.json()["refused"]]

    def label_batch(self):
        items = self.settled()["items"]
        assert items
        for item in items:
            assert not self.change(item, truth(item))
        return items
