"""A browser tab, as far as the routes can tell."""

import time

import httpx


def truth(item):
    return item["key"].partition("-")[0]


class Tab(httpx.Client):
    @property
    def address(self):
        return f"{self.base_url}/?token={self.params['token']}"

    def as_person(self, name, want=4):
        params = self.params.merge({"name": name, "seat": name, "want": want})
        return Tab(base_url=self.base_url, params=params, timeout=60, trust_env=False)

    def settled(self):
        while (state := self.get("/api/state").json())["working"]:
            time.sleep(0.01)
        return state

    def change(self, item, to, was=None, **further):
        """`to` and `was` are class names, or None for no answer. Returns the reasons to refuse."""
        change = {"id": item["id"], "to": {"label": to}, "was": {"label": was}} | further
        reply = self.post("/api/answers", json={"changes": [change]}).raise_for_status()
        return [refusal["reason"] for refusal in reply.json()["refused"]]

    def label_batch(self):
        items = self.settled()["items"]
        assert items
        for item in items:
            assert not self.change(item, truth(item))
        return items
