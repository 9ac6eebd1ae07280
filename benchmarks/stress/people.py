"""Stand-ins for whoever gives the labels. Each always says the same of an item."""

import csv
import re
import signal
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

from benchmarks.stress.process import Command
from benchmarks.stress.runs import CLASSES
from deepal.store import RunFolder
from tests.mocks.label_studio import Server


def verdict(id: int) -> str:
    return CLASSES[id % len(CLASSES)]


class Nobody:
    """For the labelers that answer by themselves."""

    def __init__(self, out: Path) -> None:
        self.out = out

    def command(self, words: list[str]) -> list[str]:
        """The next command to give, where `words` is the run's own."""
        return words

    def attend(self, command: Command) -> None:
        """Called again and again while the command runs."""
        time.sleep(0.005)

    def afterwards(self) -> None:
        """Called when it has ended, however it did."""


class AtSheets(Nobody):
    """Fills in half of what is open at a time."""

    def afterwards(self) -> None:
        for sheet in self.out.glob("rounds/*/query.csv"):
            rows = list(csv.reader(sheet.read_text().splitlines()))
            for row in [row for row in rows if not row[-1]][:3]:
                row[-1] = verdict(int(row[0]))
            with sheet.open("w", newline="") as file:
                csv.writer(file).writerows(rows)


class AtStudio(Nobody):
    """Serves a mock of Label Studio on loopback, and answers each task as it comes."""

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        self.studio = studio = Server()

        class Handler(BaseHTTPRequestHandler):
            def respond(self) -> None:
                length = int(self.headers.get("content-length", 0))
                if len(body := self.rfile.read(length)) < length:
                    return
                url, headers = f"http://studio{self.path}", list(self.headers.items())
                reply = studio(httpx.Request(self.command, url, headers=headers, content=body))
                with suppress(OSError):
                    self.send_response_only(reply.status_code)
                    self.end_headers()
                    self.wfile.write(reply.content)

            do_GET = do_POST = do_PATCH = respond

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.server.timeout = 0.005

    def command(self, words: list[str]) -> list[str]:
        return [*words, f"labeler.url=http://127.0.0.1:{self.server.server_port}"]

    def attend(self, command: Command) -> None:
        self.server.handle_request()

    def afterwards(self) -> None:
        self.server.handle_request()  # One that a killed process had already sent.
        tasks = self.studio.tasks
        ids = [int(re.findall(r"-(\d+)\.png", task["data"]["image"])[0]) for task in tasks]
        assert len(set(ids)) == len(ids), "An item has two tasks."
        assert len(self.studio.projects) <= 1, "The run has two projects."
        for task, id in zip(tasks, ids, strict=True):
            self.studio.answer(task["id"], verdict(id))


class AtPage(Nobody):
    """Answers one item a request, and remembers which of them the page acknowledged."""

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        self.acknowledged: dict[int, str | None] = {}  # with who answered
        self.client, self.left = httpx.Client(timeout=30, trust_env=False), False

    def command(self, words: list[str]) -> list[str]:
        started = (self.out / "manifest.json").exists()
        return ["label", str(self.out), "--no-browser", "--port", "0"] if started else words

    def attend(self, command: Command) -> None:
        super().attend(command)
        if self.left or not (found := re.search(r"(http://\S+)/(\?token=\S+)\n", command.said)):
            return
        if self.visit(found[1], found[2]):
            self.left = True
            command.send(signal.SIGINT)

    def visit(self, address: str, query: str, name: str | None = None) -> bool:
        """Answer one item, if there is any. Returns whether the run is over."""
        with suppress(httpx.TransportError):
            state = self.client.get(f"{address}/api/state{query}").json()
            if state["items"] and not state["working"]:
                id = state["items"][0]["id"]
                changes = {"changes": [{"id": id, "to": {"label": verdict(id)}}]}
                reply = self.client.post(f"{address}/api/answers{query}", json=changes)
                assert reply.is_success and not reply.json()["refused"], reply.text
                assert id not in self.acknowledged, f"Item {id} was asked for again."
                self.acknowledged[id] = name
                return False
            return bool(state["stopped"] and not state["working"])
        return False

    def afterwards(self) -> None:
        self.left = False
        if self.acknowledged:
            lost = self.acknowledged.keys() - RunFolder(self.out).log.labels.keys()
            assert not lost, f"The acknowledged labels of {lost} are lost."
