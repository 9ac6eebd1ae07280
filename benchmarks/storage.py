"""The same photos as a folder, tables and shards, on disk and in a real S3 server on loopback.

It checks that all give the same features, stops the server midway, and adds a delay to each read.
It needs MinIO, as from `micromamba create -p DIR -c conda-forge minio-server`.
"""

import argparse
import asyncio
import csv
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from benchmarks.stress.runs import cached_rows
from benchmarks.timing import describe_machine, seconds
from deepal.config import presets
from deepal.config.run_config import RunConfig
from deepal.data import load_arrays
from deepal.data.configured import load_configured
from deepal.features.features import Features, embed_all
from deepal.store import RunFolder
from deepal.wiring.model_setup import ModelSetup, set_up_model
from tests.packing import packed

DELAY_S, LEAST_SHARE = 0.05, 0.8
MODELS = {"resnet18": ("timm", "resnet18.a1_in1k"), "dinov2": ("dinov2", "facebook/dinov2-small")}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Minio:
    """It is reached through a relay, which holds each request back by `delay` seconds."""

    def __init__(self, program: str, folder: Path) -> None:
        self.words = [program, "server", "--quiet", str(folder)]
        self.port, self.relay, self.delay, self.requests = free_port(), free_port(), 0.0, 0
        user, password = secrets.token_hex(8), secrets.token_hex(16)
        os.environ.update(
            MINIO_ROOT_USER=user,
            MINIO_ROOT_PASSWORD=password,
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
            AWS_ACCESS_KEY_ID=user,
            AWS_SECRET_ACCESS_KEY=password,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.relay}",
            no_proxy="127.0.0.1",
        )
        threading.Thread(target=asyncio.run, args=(self._relay(),), daemon=True).start()

    def start(self) -> None:
        words = [*self.words, "--address", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
        for _ in range(300):
            time.sleep(0.2)
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
        sys.exit("MinIO did not start.")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    async def _relay(self) -> None:
        async def pass_on(reader, writer, asks: bool) -> None:
            with suppress(OSError):
                while data := await reader.read(1 << 20):
                    self.requests += asks
                    await asyncio.sleep(self.delay * asks)
                    writer.write(data)
                    await writer.drain()
            writer.close()

        async def serve(reader, writer) -> None:
            with suppress(OSError):
                back, forth = await asyncio.open_connection("127.0.0.1", self.port)
                await asyncio.gather(pass_on(reader, forth, True), pass_on(back, writer, False))
            writer.close()

        await (await asyncio.start_server(serve, "127.0.0.1", self.relay)).serve_forever()


def some_photos(photos: Path, into: Path, count: int) -> Path:
    files = sorted(photos.glob("train/*/*"))
    chosen = files[:: max(1, len(files) // count)][:count]
    names = {file.parent.name for file in chosen}
    tests = [file for file in sorted(photos.glob("test/*/*")) if file.parent.name in names]
    for file in chosen + tests[:: max(1, len(tests) // 20)]:
        (copy := into / file.relative_to(photos)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return into


def model_for(name: str, data: dict[str, str]) -> ModelSetup:
    config = configured(name, data)
    setup = set_up_model(config, loaded := load_configured(config.data), torch.device("cpu"))
    setup.encoder.embed_images(setup.decoded(loaded.train), np.arange(8))
    return setup


def configured(name: str, data: dict[str, str]) -> RunConfig:
    groups = {"data": data["data"], "model": MODELS[name][0]}
    chosen = presets.chosen("run", {g: (c, presets.preset(g, c)) for g, c in groups.items()})
    given = {"data.path": data["data.path"], "model.name": MODELS[name][1]}
    return RunConfig.parse(presets.overridden(chosen, given))


def embedded(name: str, setup: ModelSetup, data: dict[str, str]) -> tuple[dict, float]:
    """Each key's features, and images a second, listing and indexing included."""
    found = []

    def embed() -> None:
        loaded = load_configured(configured(name, data).data, cache=cache)
        found.append(
            loaded.through(lambda x: Features(setup.decoded(x), setup.encoder, Path(cache)))
        )
        embed_all(found[0])

    with tempfile.TemporaryDirectory() as cache:
        took = seconds(embed)
        rows = by_key(found[0].train) | by_key(found[0].test)
    return rows, len(rows) / took


def by_key(source) -> dict[str, bytes]:
    rows = source.fetch(np.arange(len(source))).numpy()
    return {source.key(id): row.tobytes() for id, row in enumerate(rows)}


def compare(name: str, forms: dict, server: Minio, root: Path, repeats: int) -> bool:
    setup, expected, fine = model_for(name, forms["folder"]), None, True
    print(f"\n| {name} from | disk, images/s | S3 + {DELAY_S} s | share | reads an image |")
    server.delay = DELAY_S
    for kind, local in forms.items():
        remote = local | {"data.path": local["data.path"].replace(str(root), "s3://bucket")}
        rates, server.requests = [], 0
        for data in (local, remote) * repeats:
            rows, rate = embedded(name, setup, data)
            expected = expected or rows
            assert rows == expected, f"{data} gives other features."
            rates.append(rate)
        share = statistics.median(np.divide(rates[1::2], rates[::2]))
        reads = server.requests / repeats / len(rows)
        here, there = statistics.median(rates[::2]), statistics.median(rates[1::2])
        print(f"| {kind} | {here:.1f} | {there:.1f} | {share:.0%} | {reads:.2f} |", flush=True)
        fine &= share >= LEAST_SHARE
    print(f"All {len(expected):,} images have the same features in each form, to the bit.")
    return fine


def survive_outage(server: Minio, photos: Path, scratch: Path) -> None:
    """A person has answered a batch, and the server goes while the next is being embedded."""
    model = "model=timm", f"model.name={MODELS['resnet18'][1]}"
    remote = "data=folder", "data.path=s3://bucket/photos", f"cache={scratch / 'cache'}", *model
    run, deepal = scratch / "run", [sys.executable, "-m", "deepal"]
    words = [*deepal, "run", *remote, "labeler=files", f"out={run}"]
    subprocess.run(words, check=True, capture_output=True)
    with (sheet := run / "rounds/000/query.csv").open(encoding="utf-8-sig") as file:
        said = {row["key"]: row["key"].split("/")[1] for row in csv.DictReader(file)}
    sheet.write_text("key,label\n" + "\n".join(map(",".join, said.items())))

    before = cached_rows(scratch / "cache")
    server.delay = 2  # Or every image would be fetched before the first is embedded.
    command = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while cached_rows(scratch / "cache") < before + 32 and command.poll() is None:
        time.sleep(0.05)
    server.stop()
    told = command.communicate()[0]
    assert command.returncode == 2 and "Nothing is lost" in told, told
    print(f"\nStopped at {cached_rows(scratch / 'cache')} images: {told.splitlines()[-2][:150]}")
    server.delay = 0
    server.start()
    subprocess.run(words, check=True, capture_output=True)
    after = RunFolder(run)
    assert {after.key(id): label for id, label in after.log.labels.items()} == said
    assert {*after.left_out.values()} <= {"duplicate"} and after.round == 1

    local = "data=folder", f"data.path={photos}", f"cache={scratch / 'other'}", *model
    for settings, out in ((remote, scratch / "a"), (local, scratch / "b")):
        subprocess.run([*deepal, "embed", *settings, f"out={out}"], check=True, capture_output=True)
    assert by_key(load_arrays(scratch / "a").train) == by_key(load_arrays(scratch / "b").train)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in file.read_bytes() for file in run.rglob("*.*"))
    print(f"The same command went on. All {len(said)} labels are kept, and no image is left out.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("--minio", default="minio", help="the server's program")
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=["resnet18"])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-outage", action="store_true")
    options = parser.parse_args()
    if not shutil.which(options.minio):
        parser.error("MinIO is missing. Install conda-forge's minio-server, and give --minio.")
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["DEEPAL_CACHE"] = str(scratch / "usual")
        photos = some_photos(options.photos, scratch / "data/photos", options.images)
        forms = {"folder": {"data": "folder", "data.path": str(photos)}}
        for kind in ("csv", "parquet", "tar"):
            forms[kind] = dict(word.split("=", 1) for word in packed(photos, kind, each=256))
        (server := Minio(options.minio, scratch / "server")).start()
        try:
            import s3fs

            (system := s3fs.S3FileSystem()).mkdir("bucket")
            system.put(f"{photos.parent}/", "bucket", recursive=True, batch_size=16)
            fine = [
                compare(m, forms, server, photos.parent, options.repeats) for m in options.models
            ]
            if not options.no_outage:
                survive_outage(server, photos, scratch)
        finally:
            server.stop()
    return 0 if all(fine) else 1


if __name__ == "__main__":
    sys.exit(main())
