"""deepal against a real Label Studio, with this script in the place of the person who labels.

scripts/label-studio-check installs the server and runs this.
"""

import io
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
from PIL import Image

RED, BLUE = "red & <hot>", "$blue"  # Neither may stand in a labelling config as it is.
BATCH = 4
START_S = 600


def main(program: str) -> None:
    with TemporaryDirectory() as scratch, server(program, Path(scratch)) as api:
        check(api, Path(scratch))
    print("All checks passed.")


@contextmanager
def server(program: str, scratch: Path) -> Iterator[httpx.Client]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token, log = secrets.token_hex(20), scratch / "server.log"
    environment = os.environ | {
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "FEATURE_FLAGS_OFFLINE": "true",
        "LABEL_STUDIO_BASE_DATA_DIR": str(scratch / "server"),
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(scratch / "root"),
    }
    command = [program, "start", "--no-browser", "--internal-host=127.0.0.1", f"--port={port}"]
    command += ["--username=user@example.com", f"--password={secrets.token_hex(12)}"]
    command += [f"--user-token={token}", "--enable-legacy-api-token"]
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Token {token}"}, timeout=60
    )
    (scratch / "root").mkdir()
    print("Starting Label Studio, which takes a minute or two.", flush=True)
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_S
        while not is_up(api):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Label Studio did not start:\n{log.read_text()[-2000:]}")
            time.sleep(1)
        yield api
    finally:
        process.terminate()
        process.wait()


def is_up(api: httpx.Client) -> bool:
    try:
        return api.get("/health").is_success
    except httpx.TransportError:
        return False


def check(api: httpx.Client, scratch: Path) -> None:
    """A round by upload on a legacy token, one by local files on a personal one, one offline."""
    photos, out = make_photos(scratch / "root" / "photos"), scratch / "run"
    legacy = api.headers["Authorization"].removeprefix("Token ")
    personal = call(api, "POST", "/api/token/")["token"]
    url, root = f"labeler.url={api.base_url}", f"labeler.document_root={photos.parent}"

    def deepal(token: str, *settings: str) -> None:
        command = [sys.executable, "-m", "deepal", "run", "data=folder", f"data.path={photos}"]
        command += [f"data.classes=['{RED}','{BLUE}']", "model=linear", "strategy=margin"]
        command += [f"loop.initial={BATCH}", f"loop.batch={BATCH}", f"loop.budget={3 * BATCH}"]
        command += [f"out={out}", f"cache={scratch / 'cache'}", "labeler=label_studio", *settings]
        environment = os.environ | {"LABEL_STUDIO_API_KEY": token}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        said = done.stdout + done.stderr
        print(said, end="")
        expect(done.returncode == 0 and token not in said, "deepal exits with 0, token unprinted")

    deepal(legacy, url)
    deepal(personal, url)
    (project,) = call(api, "GET", "/api/projects/")["results"]
    expect(len(tasks(api, project)) == BATCH, "a repeated push makes no duplicates")
    answer(api, tasks(api, project))

    deepal(personal, url, root)
    second = tasks(api, project)[BATCH:]
    expect(all("local-files" in task["data"]["image"] for task in second), "files are linked")
    expect([len(task["predictions"]) for task in second] == [1] * BATCH, "predictions arrive")
    offered = call(api, "GET", f"/api/projects/{project['id']}/next/")
    expect(len(offered["predictions"]) == 1, "the labelling view gets the prediction")
    answer(api, second)

    export = scratch / "export"
    save_export(api, project, export, "JSON")
    deepal("no-token", f"labeler.export={export}")
    offline = json.loads((out / "rounds/002/label_studio_tasks.json").read_text())
    call(api, "POST", f"/api/projects/{project['id']}/import", json=offline)
    answer(api, tasks(api, project)[2 * BATCH :])
    save_export(api, project, export, "CSV")
    deepal("no-token", f"labeler.export={export}")

    lines = [json.loads(line) for line in (out / "labels.jsonl").read_text().splitlines()]
    truth = [colour((photos / line["key"]).read_bytes()) for line in lines]
    expect(len(lines) == 3 * BATCH, "each answer is logged once")
    expect([line["label"] for line in lines] == truth, "each label is on its own image")
    expect(len((out / "metrics.csv").read_text().splitlines()) == 4, "three rounds are finished")
    saved = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    expect(legacy.encode() not in saved and personal.encode() not in saved, "no token is saved")


def make_photos(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(30):
        pixels = rng.integers(100, size=(16, 16, 3)) + ((150, 0, 0) if number % 2 else (0, 0, 150))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"café + {number}%.png")
    return folder


def tasks(api: httpx.Client, project: dict[str, Any]) -> list[dict[str, Any]]:
    found = call(api, "GET", "/api/tasks/", params={"project": project["id"], "fields": "all"})
    return sorted(found["tasks"], key=lambda task: task["id"])


def answer(api: httpx.Client, open_tasks: list[dict[str, Any]]) -> None:
    """By the image that the server gives, as a person would."""
    for task in open_tasks:
        image = task["data"]["image"]
        if image.startswith("data:"):
            content = b64decode(image.partition(",")[2])
        else:
            content = api.get(image).raise_for_status().content
        result = {"from_name": "label", "to_name": "image", "type": "choices"}
        annotation = {"result": [result | {"value": {"choices": [colour(content)]}}]}
        call(api, "POST", f"/api/tasks/{task['id']}/annotations/", json=annotation)
    expect(len(open_tasks) == BATCH, "the round's images are served")


def colour(image: bytes) -> str:
    red, _, blue = np.asarray(Image.open(io.BytesIO(image))).mean(axis=(0, 1))
    return RED if red > blue else BLUE


def save_export(api: httpx.Client, project: dict[str, Any], file: Path, kind: str) -> None:
    response = api.get(f"/api/projects/{project['id']}/export", params={"exportType": kind})
    file.write_bytes(response.raise_for_status().content)


def call(api: httpx.Client, method: str, path: str, **options: Any) -> Any:
    return api.request(method, path, **options).raise_for_status().json()


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
