"""Servers as they really behave, on loopback."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest
import yaml

from deepal import UserError
from deepal.config.presets import conf_dir
from deepal.data import load_folder, load_table, load_webdataset, remote, storage
from tests.packing import packed, served

pytest.importorskip("aiohttp")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(remote, "WAITS_S", (0, 0))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@contextmanager
def answering(answer):
    """answer: from a request's path to its status and its bytes. It states no length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, content = answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_forbidden_url_and_a_dead_host_are_left_out_while_others_answer(photos, tmp_path, caplog):
    with served(photos) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It is ours, and never listens.
        urls = [f"{server.url}/train/red/{number:02d}.png" for number in range(10)]
        urls[3] = f"http://127.0.0.1:{deaf.getsockname()[1]}/a.png"
        (tmp_path / "t.csv").write_text("\n".join(["url", *urls]))
        server.fault = lambda path: "07" in path and 403
        assert load_table(tmp_path / "t.csv", ["a", "b"]).train.unreadable(np.arange(10)) == [3, 7]
        assert urls[3] in caplog.text and urls[7] in caplog.text
        server.fault = lambda path: 403
        with pytest.raises(UserError, match="Nothing is lost"):
            load_table(tmp_path / "t.csv", ["a", "b"])


@pytest.mark.parametrize(
    ("given", "sent"),
    [("/a%2Fb%3D.png?Signature=x%2By%2F%7E%3D&c=a%3Ab",) * 2, ("/é 1.png", "/%C3%A9%201.png")],
)
def test_a_url_is_sent_as_it_was_signed(given, sent):
    with answering(lambda path: (200, b"ok") if path == sent else (403, b"")) as url:
        assert storage.read(url + given) == b"ok"


def test_a_table_of_no_stated_length_is_read(photos):
    rows = "".join(f"{file},{file.parent.name}\n" for file in photos.glob("train/*/*"))
    with answering(lambda path: (200, f"path,label\n{rows}".encode())) as url:
        assert len(load_table(f"{url}/t.csv").truth) == 40


def test_a_server_without_ranges_sends_each_shard_once(photos, monkeypatch):
    monkeypatch.setattr(storage, "BLOCK_BYTES", 1024)
    monkeypatch.setattr("deepal.data.reader.SPAN_BYTES", 1024)
    packed(photos, "tar")
    with served(photos.parent) as server:
        data = load_webdataset(f"{server.url}/photos-tar/{{0000..0003}}.tar")
        assert data.train.sample(40).equal(load_folder(photos).train.sample(40))
        assert len(server.asked) <= 2 * 4  # Its size, and its bytes


def test_ftp(photos):
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, servers

    class Handler(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()

    Handler.authorizer.add_anonymous(str(photos.parent))
    server = servers.FTPServer(("127.0.0.1", 0), Handler)
    is_over = threading.Event()

    def serve():
        while not is_over.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        url = f"ftp://127.0.0.1:{server.address[1]}/photos"
        assert load_folder(url).train.sample(40).equal(load_folder(photos).train.sample(40))
        assert storage.described(f"{url}/train/red/00.png", "").version
        with pytest.raises(FileNotFoundError):
            storage.read(f"{url}/none.png")
    finally:
        is_over.set()
        thread.join()


@pytest.mark.parametrize("pattern", ["*.csv", "*/*.csv", "**/*.csv", "a/**", "?/[b]/*"])
def test_a_pattern_fits_the_same_files_on_a_url_as_on_a_disk(pattern, tmp_path):
    import fsspec

    for name in ("1.csv", "a/2.csv", "a/b/3.csv", "a/.4.csv"):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_text("x")
    (memory := fsspec.filesystem("memory")).put(str(tmp_path / "set"), "/globbed", recursive=True)
    try:
        found = (
            storage.find(f"{at}/{pattern}")[1] for at in (tmp_path / "set", "memory://globbed")
        )
        here, there = ([file.name for file in files] for files in found)
        assert here and here == there
    finally:
        memory.rm("/globbed", recursive=True)


def test_the_hubs_files_have_a_version():
    """As huggingface_hub's file system describes one."""
    assert remote._stated({"size": 3, "type": "file", "blob_id": "abc", "lfs": None}) == (3, "abc")


def test_one_failed_page_does_not_start_a_listing_again(monkeypatch):
    pytest.importorskip("s3fs")
    asked = []

    def page(path):
        asked.append(at := int(parse_qs(urlparse(path).query).get("continuation-token", [0])[0]))
        if at == 2 and asked.count(at) == 1:
            return 503, b"<Error><Code>SlowDown</Code></Error>"
        more = f"<NextContinuationToken>{at + 1}</NextContinuationToken>"
        more += "<IsTruncated>true</IsTruncated>"
        entry = f"<Contents><Key>set/{at}.png</Key><Size>1</Size><ETag>e</ETag></Contents>"
        return 200, f"<ListBucketResult>{more * (at < 3)}{entry}</ListBucketResult>".encode()

    with answering(page) as url:
        given = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
        for name, value in (given | {"EC2_METADATA_DISABLED": "true", "REGION": "x"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        remote._system_for.cache_clear()
        try:
            assert len(remote.files_under("s3://box/set")) == 4 and asked == [0, 1, 2, 2, 3]
        finally:
            remote._system_for.cache_clear()


def test_slurm_runs_a_thousand_tasks_at_once():
    launcher = yaml.safe_load((conf_dir() / "hydra/launcher/slurm.yaml").read_text())
    assert launcher["array_parallelism"] >= 1000
