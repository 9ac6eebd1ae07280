import json
import shutil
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

    def call(budget=12, settings=None, data=pool, classes=("red", "blue"), batch=4):
        return deepal.run(
            "linear",
            data,
            classes=classes if data is pool else None,
            strategy="margin",
            initial=batch,
            batch=batch,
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

        def call(run, settings=None, port=0, token="secret", origin=None):
            session = call.session = stack.enter_context(Session(run, settings or {}))
            listener = stack.enter_context(listen(port))
            stack.enter_context(serving(create_app(session, token, origin), listener))
            (worker := Thread(target=session.work)).start()
            stack.callback(worker.join)
            stack.callback(session.stop)
            address = "http://{}:{}".format(*listener.getsockname())
            tab = Tab(base_url=address, params={"token": token}, timeout=60, trust_env=False)
            return stack.enter_context(tab)

        call.stop = stack.close
        yield call


@pytest.fixture
def guessing(start, serve):
    """A server whose open batch has guesses, and 4 labels from before."""

    def call(batch=4):
        server = serve(start(budget=40, settings={"loop.batch": batch}))
        server.label_batch()
        server.settled()
        return server

    return call


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        flags = ["--disable-background-networking"]
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(chromium):
    """Opens the page in a browser of its own: `visit(tab or address, name)`."""
    from tests.page.person import Person

    contexts, errors = [], []

    def call(server, name=None, width=1280, height=760, **options):
        contexts.append(
            context := chromium.new_context(viewport={"width": width, "height": height}, **options)
        )
        context.on("weberror", lambda error: errors.append(error.error))
        context.set_default_timeout(60_000)
        if name:
            context.add_init_script(f"if (location.host) localStorage.setItem('name', {name!r})")
        return Person(context.new_page(), getattr(server, "address", server))

    yield call
    for context in contexts:
        context.close()
    assert not errors
