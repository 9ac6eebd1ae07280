"""Downloads, from a stand-in for the Hugging Face Hub on this machine."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from deepal import UserError
from deepal.models.text import TextTower

COMMIT = "c" * 40
# The hub's client reads its address and its cache's place when it is imported.
SCRIPT = """
import sys
from deepal.models import hub
NEEDED = ["config.json", "tokenizer.json"]
for _ in sys.stdin:
    try:
        folder = hub.download("example/model", NEEDED)
        print(*sorted(file.name for file in folder.iterdir()), flush=True)
    except Exception:
        print("failed", flush=True)
"""


@pytest.fixture
def server():
    names = "config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin", "code.py"
    files = dict.fromkeys(names, b"{}")

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            hub.requests.append((self.command, name))
            if "/tree/" in self.path:
                entries = [{"type": "file", "path": x, "size": 2, "oid": "0" * 40} for x in files]
                body = json.dumps(entries).encode()
            else:
                body = (
                    files.get(name) or json.dumps({"id": "example/model", "sha": COMMIT}).encode()
                )
            self.send_response(403 if name == hub.refused else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(name.encode()).hexdigest())
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.requests, hub.refused = [], None
        Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


def test_a_broken_download_goes_on_and_a_whole_one_needs_no_network(server, tmp_path):
    pytest.importorskip("huggingface_hub", minversion="2.4")
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], env=env, **pipes) as child:

        def download():
            server.requests.clear()
            print(file=child.stdin, flush=True)
            return child.stdout.readline().split()

        server.refused = "tokenizer.json"
        assert download() == ["failed"]
        server.refused = None
        assert download() == ["config.json", "model.safetensors", "tokenizer.json"]
        assert ("GET", "config.json") not in server.requests
        shutil.rmtree(next(tmp_path.glob("hub/*/trees")))  # Older clients keep no listing.
        assert len(download()) == 3 and not server.requests


def test_a_copy_without_its_tokenizer_is_refused(siglip):
    folder, model = siglip
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GemmaTokenizer"}')
    model.text_model.resize_token_embeddings(1000)
    model.config.text_config.vocab_size = 1000
    model.save_pretrained(folder)
    with pytest.raises(UserError, match="tokenizer's files are missing"):
        TextTower(str(folder), "copy")(["red"])
