"""Serving the page on loopback. The main thread trains, so that Ctrl-C can interrupt it."""

import mimetypes
import re
import secrets
import socket
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

import uvicorn
from fastapi import FastAPI

from deepal.errors import UserError
from deepal.page.app import create_app
from deepal.page.session import Session

HOST = "127.0.0.1"
# A fixed port lets a tab that was left open carry on after a restart.
DEFAULT_PORT = 8765


def serve(
    root: Path, settings: dict[str, Any], port: int | None, browser: bool, proxy: str | None = None
) -> None:
    """Serve until interrupted. proxy: the address of a TLS proxy that forwards to this port."""
    proxy = proxy and proxy.lower().removesuffix("/").removesuffix(":443")
    if proxy is not None and not re.fullmatch(r"https://[a-z0-9.-]+(:\d+)?", proxy):
        raise UserError(
            "Give --proxy as https://HOST or https://HOST:PORT. "
            "Without TLS, the token and the images would cross the network in the clear."
        )
    flags = ["--port", str(port)] if port else []
    flags += ["--proxy", proxy] if proxy else []
    flags += [] if browser else ["--no-browser"]
    token = secrets.token_urlsafe(24)
    # Windows' registry can give scripts a type under which browsers refuse to run them.
    mimetypes.add_type("text/javascript", ".js")
    with (
        listen(port) as listener,
        Session(root, settings, flags) as session,
        serving(create_app(session, token, proxy), listener),
    ):
        address = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"
        shared = f"Colleagues open\n  {proxy}/?token={token}\n" if proxy else ""
        print(
            f"Label {root} at\n  {address}\n{shared}Answers are saved as you go. Ctrl-C stops.",
            flush=True,
        )
        if browser:  # Some browsers do not return until they are closed.
            Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        session.work()


def listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return socket.create_server((HOST, 0))
        raise UserError(
            f"Port {port} cannot be used: {error}.\nGive another --port, or leave it out."
        ) from error


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    # No access log, as each line would hold the token.
    config = uvicorn.Config(app, log_level="error", access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(timeout=1)  # A request that still waits for a job would never end.
