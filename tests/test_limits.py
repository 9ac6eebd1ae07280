"""Up to each limit of docs/install.md the input is read. Past it, a refusal costs little memory."""

import asyncio
import csv
import gzip
import hashlib
import io
import json
import runpy
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pytest
from PIL import Image

import deepal
from deepal import UserError
from deepal.data import decoder, images, load_arrays
from deepal.data.csv_format import start_of
from deepal.data.encoded import ImageSource
from deepal.data.named import read_idx
from deepal.data.reader import Reader
from deepal.labelers.label_studio.tasks import read_exports
from deepal.labelers.sheet import Sheet, read_sheets
from deepal.store.classes import Classes

MB = 10**6
ABOUT = {"input": {"shape": [3, 4, 4]}, "decoder": {}, "framing": {}, "least_side": 4}
EXPORTED = runpy.run_path(Path(deepal.__file__).parent / "deploy/exported_predict.py")


@contextmanager
def python_memory_under(cap):
    start_of(io.BytesIO(b"caf\xe9"))  # The detector loads its tables once.
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < cap
    finally:
        tracemalloc.stop()


def padded(path, start, size):
    """Zeros after `start`, which take no room on most file systems."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def png_that_claims(path, width, height):
    Image.new("RGB", (1, 1)).save(path)
    raw = bytearray(path.read_bytes())
    raw[16:24] = struct.pack(">2I", width, height)
    raw[29:33] = struct.pack(">I", zlib.crc32(raw[12:29]))
    path.write_bytes(raw)
    return path


def npy_that_claims(*shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


CAPPED = """
import resource, sys
from pathlib import Path
from deepal import UserError
from deepal.data import images, load_arrays

held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 100_000_000,) * 2)
for path in map(Path, sys.argv[1:]):
    try:
        print(load_arrays(path) if path.suffix == ".npz" else images.decode(path, (8, 8)).mean())
    except (UserError, images.Damaged) as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_in_100_mb_a_200_megapixel_photo_is_read_and_what_is_too_large_is_refused(tmp_path):
    Image.new("L", (16320, 12240), 77).save(photo := tmp_path / "photo.jpg")
    with zipfile.ZipFile(arrays := tmp_path / "data.npz", "w") as archive:
        archive.writestr("x_train.npy", npy_that_claims(10**9, 10**3))
    scan = png_that_claims(tmp_path / "scan.png", 25_000, 20_001)
    command = [sys.executable, "-c", CAPPED, photo, scan, arrays]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    said = done.stdout.splitlines()
    assert said[:2] == ["77.0", "500,025,000 pixels, and the limit is 500,000,000"]
    assert "data.npz states more data than fits in memory" in said[2]
    assert "Bomb" not in done.stderr


@pytest.mark.parametrize("setting", [Image.MAX_IMAGE_PIXELS, None])
def test_an_oversize_image_is_named_and_left_out(tmp_path, caplog, monkeypatch, setting):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", setting)
    png_that_claims(tmp_path / "scan.png", 30_000, 30_000)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    source = ImageSource(Reader.of_files(tmp_path, ["a.png", "scan.png"]), (8, 8))
    assert source.unreadable(np.arange(2)) == [1]
    assert "scan.png has 900,000,000 pixels, and the limit is 500,000,000" in caplog.text
    assert setting == Image.MAX_IMAGE_PIXELS


def test_a_scan_above_pillows_setting_is_read_and_comes_scaled_down(tmp_path, monkeypatch):
    Image.new("L", (600, 300), 77).save(tmp_path / "scan.tif")  # A TIFF is checked twice.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(decoder, "LARGE_PIXELS", 10)
    picture = images.open_image(tmp_path / "scan.tif", least_side=10)
    assert (picture.size, set(picture.tobytes())) == ((60, 30), {77})


def test_an_image_waits_while_others_fill_the_limit(tmp_path, monkeypatch):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    in_use, asked, wait = [], Event(), images._gate.changed.wait
    monkeypatch.setattr(images._gate.changed, "wait", lambda *_: (asked.set(), wait()))
    monkeypatch.setattr(
        decoder.Decoder, "picture", lambda *_: (in_use.append(images._gate.pixels), asked.set())
    )
    with images._gate.room(images.MOST_PIXELS - 63):
        (thread := Thread(target=images.open_image, args=[tmp_path / "a.png"])).start()
        asked.wait()
    thread.join()
    assert in_use == [64]


def test_a_large_file_is_digested_in_pieces(tmp_path):
    padded(tmp_path / "a.tif", b"", 20 * MB)
    with python_memory_under(MB):
        (content,) = ImageSource(Reader.of_files(tmp_path, ["a.tif"]), (8, 8)).contents(
            np.arange(1)
        )
    assert content == f"{20 * MB}-{hashlib.sha256(bytes(20 * MB + 1)).hexdigest()[:24]}"


def test_the_exported_script_has_the_same_limit_and_sees_the_same_pixels(tmp_path, monkeypatch):
    Image.new("RGBA", (4, 4), (200, 0, 0, 100)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((4, 4), np.uint16(32896))).save(tmp_path / "deep.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(
            EXPORTED["load"](path, ABOUT).transpose(1, 2, 0), images.decode(path, (4, 4))
        )
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(ValueError, match=f"the limit is {images.MOST_PIXELS:,}"):
        EXPORTED["load"](png_that_claims(tmp_path / "scan.png", 30_000, 30_000), ABOUT)


@pytest.mark.parametrize("shape", [(10**9, 10**3), (10**30, 2), (-1, 2)])
def test_an_npy_file_that_claims_what_it_lacks_is_named(tmp_path, shape):
    (tmp_path / "x_train.npy").write_bytes(npy_that_claims(*shape))
    with python_memory_under(MB), pytest.raises(UserError, match=r"x_train\.npy cannot be read"):
        load_arrays(tmp_path)


@pytest.mark.parametrize(("count", "said"), [(10**9 + 1, "the limit is"), (5, "damaged")])
def test_an_idx_file_is_unpacked_no_further_than_its_header_and_the_limit(tmp_path, count, said):
    path = tmp_path / "idx.gz"
    path.write_bytes(gzip.compress(struct.pack(">2I", 0x801, count) + bytes(10 * MB), 1))
    with python_memory_under(MB), pytest.raises(UserError, match=said):
        read_idx(path)


@pytest.mark.parametrize(
    ("start", "size", "said", "kept"),
    [
        (b"id,label\n0,cat\n", 1000 * MB + 1, "limit is 1,000,000,000. Keep only", []),
        (b"id,label\n0,cat\n1,", 30 * MB, "row 3 is too long .* 1,000,000", ["cat"]),
        (b'id,label\n0,cat\n1,"', 200_000, "row 3 is too long .*131072", ["cat"]),
        (b"id,label\n0,cat\n1,", 100_000, 'row 3: ".{200}…" is not a class', ["cat"]),
        (b"", 900 * MB, "has no header", []),
    ],
)
def test_a_sheet_past_a_limit(tmp_path, start, size, said, kept):
    sheet = Sheet(
        padded(tmp_path / "a.csv", start, size), {0: "a", 1: "b"}, Classes(["cat"]), "sheet"
    )
    found = []
    with python_memory_under(10 * MB), pytest.raises(UserError, match=said):
        found.extend(answer.label for answer in read_sheets([sheet]))
    assert found == kept


def test_rows_and_their_mistakes_are_not_kept(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,label,notes\n" + f"0,dgo,{'x' * 4000}\n" * 3000)
    with python_memory_under(5 * MB), pytest.raises(UserError, match="and 2992 more"):
        list(read_sheets([Sheet(path, {0: "a"}, Classes(["dog"]), "sheet")]))


def test_an_export_past_the_limit(tmp_path):
    path = padded(tmp_path / "a.json", b"[", 4000 * MB + 1)
    with (
        python_memory_under(MB),
        pytest.raises(UserError, match=r"4,000,000,000\.\nExport .* parts"),
    ):
        read_exports(path)


@pytest.mark.parametrize("kind", ["json", "csv"])
def test_inlined_images_are_not_kept(tmp_path, kind):
    for id in range(20):
        row = {"id": id, "annotation_id": 1, "label": "cat", "image": f"data:image/{'A' * 300_000}"}
        table = f"{','.join(row)}\n{','.join(map(str, row.values()))}"
        (tmp_path / f"{id}.{kind}").write_text(table if kind == "csv" else json.dumps([row]))
    with python_memory_under(4 * MB):
        assert [task.choices for task in read_exports(tmp_path)] == [[["cat"]]] * 20
    assert csv.field_size_limit() == 131_072


@pytest.mark.parametrize(
    ("length", "status"),
    [("262144", 200), ("262145", 413), *((bad, 400) for bad in ("", "x", "-1", "²", "9" * 30))],
)
def test_a_request_is_judged_by_its_header_alone(length, status):
    fastapi = pytest.importorskip("fastapi", reason="needs the page extra")
    from deepal.page.guard import Guard

    async def onward(_):
        return fastapi.Response()

    headers = [(b"host", b"localhost"), (b"content-length", length.encode("latin-1"))]
    scope = {"type": "http", "path": "/", "query_string": b"token=t", "headers": headers}
    # With no channel to receive on, reading the body would raise.
    assert asyncio.run(Guard("t")(fastapi.Request(scope), onward)).status_code == status


def test_the_largest_batch_of_the_page_fits_a_request():
    pytest.importorskip("fastapi", reason="needs the page extra")
    from deepal.page.guard import MAX_BYTES
    from deepal.page.view import MAX_ITEMS

    verdict = {"label": "🐈" * 100, "skipped": False}
    changes = [{"id": 10**12, "was": verdict, "to": verdict}] * MAX_ITEMS
    assert len(json.dumps({"changes": changes}, ensure_ascii=False).encode()) < MAX_BYTES
