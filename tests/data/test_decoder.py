"""The person, the model and the exported script see one picture, and it is the right one."""

import io
import struct
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from deepal.data import load_folder
from deepal.data.decoder import BANDS, CLIPPED, PAGES, PROFILE, Decoder, usual_range
from deepal.data.images import open_image
from deepal.store import RunFolder

RAMP = np.linspace(0, 1, 24 * 16 * 3).reshape(16, 24, 3)


def read(path, *span):
    return np.asarray(open_image(path, decoder=Decoder(span or None))).astype(int)


def save_png(path, values):
    png = pytest.importorskip("png")
    height, width, bands = values.shape
    writer = png.Writer(width, height, bitdepth=16, greyscale=bands < 3, alpha=bands % 2 == 0)
    with path.open("wb") as file:
        writer.write(file, values.reshape(height, -1).tolist())


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_twelve_bits_in_a_png_keep_their_levels(tmp_path, bands):
    colours = RAMP[..., : 1 if bands < 3 else 3]
    opaque = np.full((16, 24, 1 - bands % 2), 65535)
    save_png(tmp_path / "a.png", np.dstack([(4095 * colours).round(), opaque]).astype(int))
    assert np.abs(read(tmp_path / "a.png", 0, 4095) - 255 * colours).max() <= 0.6


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i2", ">i2", ">f4", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zlib"}, {"planarconfig": "separate"}, {"tile": (16, 16)}],
    ids=str,
)
@pytest.mark.parametrize("colour", [False, True])
def test_deep_tiffs_keep_their_levels(tmp_path, dtype, options, colour):
    colours = RAMP if colour else RAMP[..., :1]
    values = (2000 * colours).round().astype(dtype).squeeze()
    values = np.moveaxis(values, -1, 0) if colour and "planarconfig" in options else values
    options = {"photometric": "rgb"} | options if colour else options | {"planarconfig": None}
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.abs(read(tmp_path / "a.tif", 0, 2000) - 255 * colours).max() <= 0.6


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.r_[np.arange(4000), 65535], (0, 4095)),  # A hot pixel
        (np.r_[np.arange(4000), [65535] * 99], (0, 4095)),
        (np.r_[np.linspace(0, 1), [-9999] * 9], (0, 1)),  # No data
        (np.arange(0, 60000), (0, 65535)),
        (np.r_[np.linspace(0, 1, 50), np.nan, np.inf], (0, 1)),
        (np.repeat([29000, 31000], 9), (29000, 31000)),  # A thermal camera
        (np.repeat([-1024, 3071], 9), (-1024, 3071)),  # A CT scan
    ],
)
def test_the_range_suits_the_data(values, expected):
    assert usual_range([values]) == expected


def test_one_scale_serves_the_whole_pool_and_the_run_keeps_it(tmp_path, cli):
    def save(name, top):
        Image.fromarray((top * RAMP[..., 0]).astype(np.uint16)).save(tmp_path / "pool" / name)

    (tmp_path / "pool").mkdir()
    save("bright.png", 4095), save("dim.png", 1000)
    bright, dim = load_folder(tmp_path / "pool", ["a", "b"]).train.sample(2).amax((1, 2, 3))
    assert (bright, dim) == (255, 62)

    words = [
        "run",
        "data=folder",
        "data.path=pool",
        "data.classes=[a,b]",
        "model=linear",
        "out=run",
    ]
    assert "0 is black and 4095 white" in cli(*words)[2]
    save("brighter.png", 60000)
    assert CLIPPED in cli(*words, "accept_changes=true")[2]
    assert RunFolder(tmp_path / "run").config.data.range == [0, 4095]
    assert "data.range was" in cli(*words, "data.range=[0,65535]")[2]
    assert "black and of white" in cli(*words, "data.range=[9,1]")[2]


def test_white_as_zero_an_infrared_band_and_a_deep_ppm(tmp_path):
    values = (4095 * RAMP).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", 4095 - values[..., 0], photometric="miniswhite")
    assert np.abs(read(tmp_path / "a.tif", 0, 4095) - 255 * RAMP[..., :1]).max() <= 0.6
    tifffile.imwrite(tmp_path / "b.tif", np.dstack([values, values[..., 0]]))
    (tmp_path / "c.ppm").write_bytes(b"P6 24 16 65535\n" + values.astype(">u2").tobytes())
    for name in ("b.tif", "c.ppm"):
        assert np.abs(read(tmp_path / name, 0, 4095) - 255 * RAMP).max() <= 0.6


def test_further_pages_and_bands_are_told_of(tmp_path):
    pages = [Image.new("L", (4, 4), grey) for grey in (10, 200)]
    for name in ("a.tif", "a.gif", "a.png", "a.webp"):
        pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:])
        assert open_image(tmp_path / name).info["notes"] == [PAGES]
    bands = np.tile(np.arange(10, 16, dtype=np.uint8), (4, 4, 1))
    tifffile.imwrite(tmp_path / "b.tif", bands, photometric="minisblack", planarconfig="contig")
    image = open_image(tmp_path / "b.tif")
    assert (image.info["notes"], image.getpixel((0, 0))) == ([BANDS], (10, 11, 12))


def swapped_profile():
    """sRGB, with the primaries of red and blue exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_a_colour_profile_is_applied(tmp_path, name):
    Image.new("RGB", (8, 8), (200, 100, 30)).save(tmp_path / name, icc_profile=swapped_profile())
    assert np.abs(read(tmp_path / name) - [30, 100, 200]).max() <= 4


def test_a_broken_profile_costs_no_image(tmp_path):
    Image.new("RGB", (8, 8), (200, 100, 30)).save(tmp_path / "a.png", icc_profile=b"junk")
    image = open_image(tmp_path / "a.png")
    assert (image.info["notes"], image.getpixel((0, 0))) == ([PROFILE], (200, 100, 30))


@pytest.mark.parametrize("odd", [(0x11A, 2, 3, b"72\0\0"), (0x213, 4, 1, b"\xff" * 4)])
def test_a_malformed_tag_costs_neither_the_image_nor_its_rotation(tmp_path, odd):
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in [(0x112, 3, 1, b"\6\0\0\0"), odd])
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.new("RGB", (16, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert open_image(tmp_path / "a.jpg").size == (8, 16)


def test_bytes_count_for_more_than_endings(tmp_path):
    image = Image.new("RGB", (16, 16), (204, 51, 102))
    named = {f"a.{end}": None for end in ("ppm", "tga", "jp2", "pcx", "qoi", "sgi", "ico", "dds")}
    named |= {"no_ending": "JPEG", "b.dat": "PNG", "really_png.jpg": "PNG"}
    for name, kind in (named | {"c.jpg.part": "JPEG", "raw.NEF": "TIFF"}).items():
        image.save(tmp_path / name, kind)
    for name in ("notes.txt", "more.TXT", "ride.fit"):
        (tmp_path / name).write_text("BM is not a bitmap, and P1 no picture.")
    data = load_folder(tmp_path, ["a", "b"])
    assert [*data.train.keys] == sorted(named)
    assert np.abs(data.train.sample(99).numpy().T.swapaxes(2, 3) - [204, 51, 102]).max() <= 4
    assert "5 files" in data.remarks[0] and "2 .txt" in data.remarks[0]


@pytest.mark.slow
def test_the_exported_script_gives_the_runs_answers_with_no_deepal(tmp_path, cli):
    rng = np.random.default_rng(0)
    for number in range(12):
        (folder := tmp_path / "pool/train" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        values = (rng.random((8, 8, 3)) + np.array([number % 2, 0, 0])) * 2000
        tifffile.imwrite(
            folder / f"{number}.tif", values.astype("u2"), iccprofile=swapped_profile()
        )
    assert (
        cli("run", "data=folder", "data.path=pool", "model=linear", "train.steps=3", "out=run")[0]
        == 0
    )
    assert (
        cli("export", "run", "--out", "model")[0]
        == cli("predict", "run", "pool", "--out", "said.csv")[0]
        == 0
    )
    keys, *expected = np.loadtxt(tmp_path / "said.csv", str, delimiter=",", skiprows=1).T
    script = tmp_path / "model/predict.py"
    assert "from deepal" not in script.read_text()
    command = [sys.executable, "-I", script, *keys]
    said = subprocess.run(
        command, cwd=tmp_path / "pool", capture_output=True, text=True, check=True
    )
    _, labels, confidences = np.loadtxt(io.StringIO(said.stdout), str).T
    assert labels.tolist() == expected[0].tolist()
    np.testing.assert_allclose(confidences.astype(float), expected[1].astype(float), atol=2e-3)


def test_deep_inks_and_palettes_are_colours(tmp_path):
    levels = (65535 * RAMP).round().astype("u2")
    inks = np.moveaxis(np.dstack([65535 - levels, 0 * levels[..., 0]]), -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", inks, photometric="separated", planarconfig="separate")
    palette = np.zeros((3, 65536), "u2")
    palette[:, : 16 * 24] = levels.reshape(-1, 3).T
    places = np.arange(16 * 24, dtype="u2").reshape(16, 24)
    tifffile.imwrite(tmp_path / "b.tif", places, photometric="palette", colormap=palette)
    for name in ("a.tif", "b.tif"):
        assert np.abs(read(tmp_path / name) - 255 * RAMP).max() <= 0.6
