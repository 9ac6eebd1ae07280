import json
from contextlib import ExitStack
from threading import Thread

import pytest

import deepal

pytest.importorskip("fastapi", reason="needs the page extra")


@pytest.fixture
def start(photos, tmp_path):
    """Starts a run on 40 unlabelled images, in batches of 4. Returns its folder."""
    pool = tmp_path / "pool"
    pool.mkdir()
    for path in photos.glob("train/*/*.png"):
        path.rename(pool / f"{path.parent.name}-{path.name}")

    def call(budget=12, settings=None, data=pool):
        return deepal.run(
            "linear",
            data,
            classes=["red", "blue"] if data is pool else None,
            strategy="margin",
            initial=4,
            batch=4,
            budget=budget,
            out=tmp_path / "run",
            settings={"train.steps": 10} | (settings or {}),
            verbose=False,
        ).out

    return call


@pytest.fixture
def logged(tmp_path):
    """Reads labels.jsonl as (key, class or status), a line at a time."""

    def call():
        path = tmp_path / "run" / "labels.jsonl"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [(line["key"], line["label"] or line["status"]) for line in lines]

    return call


@pytest.fixture
def serve():
    from deepal.page.app import create_app
    from deepal.page.server import listen, serving
    from deepal.page.session import Session
    from tests.page.tab import Tab

    with ExitStack() as stack:

        def call(run, settings=None):
            session = stack.enter_context(Session(run, settings or {}))
            listener = stack.enter_context(listen(0))
            stack.enter_context(serving(create_app(session, "secret"), listener))
            (worker := Thread(target=session.work)).start()
            stack.callback(worker.join)
            stack.callback(session.stop)
            address = "http://{}:{}".format(*listener.getsockname())
            tab = Tab(base_url=address, params={"token": "secret"}, timeout=60, trust_env=False)
            return stack.enter_context(tab)

        yield call
