from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from deepal.data.images import Damaged, decode, open_image
from deepal.errors import UserError


def test_all_eight_exif_orientations_load_upright(shared):
    upright = np.asarray(Image.open(shared / "exif/Portrait_1.jpg").resize((40, 60))).astype(int)
    for number in range(1, 9):
        pixels = decode(shared / f"exif/Portrait_{number}.jpg", (40, 60))
        assert np.abs(pixels - upright).mean() < 4


def test_the_pngsuite_loads_as_another_decoder_reads_it(shared):
    png = pytest.importorskip("png")
    files = sorted((shared / "pngsuite").glob("*.png"))
    assert files
    for file in files:
        width, height, lines, about = png.Reader(bytes=file.read_bytes()).asRGBA()
        rgba = np.array(list(lines)).reshape(height, width, 4) / (2 ** about["bitdepth"] - 1)
        on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        assert np.abs(np.asarray(open_image(file)) - on_white).max() <= 2.5, file.name


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "CMYK"),
        ("a.webp", "RGBA"),
        ("a.tif", "CMYK"),
        ("a.bmp", "P"),
        ("a.avif", "RGB"),
        ("a.heic", "RGB"),
    ],
)
def test_formats_and_modes_keep_their_colour(tmp_path, name, mode):
    if name.endswith("heic"):
        pytest.importorskip("pillow_heif").register_heif_opener()
    Image.new("RGB", (64, 48), (204, 51, 102)).convert(mode).save(tmp_path / name)
    assert np.abs(decode(tmp_path / name, (8, 8)) - np.array([204, 51, 102])).max() <= 4


@pytest.mark.parametrize("half", [np.uint16(32896), np.float32(0.502), np.int32(32896)], ids=str)
def test_deep_grey_is_scaled_not_clipped(tmp_path, half):
    Image.fromarray(np.full((4, 4), half)).save(tmp_path / "a.tiff")
    assert set(decode(tmp_path / "a.tiff", (4, 4)).ravel()) == {128}


@pytest.mark.parametrize("kept", [0, 20, 700])
def test_a_cut_off_file_is_damaged(tmp_path, kept):
    path = tmp_path / "a.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Damaged):
        open_image(path)


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
@pytest.mark.parametrize("step", ["PIL.ImageFile.ImageFile.load", "PIL.Image.Image.resize"])
def test_an_image_that_does_not_fit_in_memory_is_named(tmp_path, monkeypatch, step, error):
    Image.new("RGB", (9, 9)).save(tmp_path / "large.png")
    monkeypatch.setattr(step, Mock(side_effect=error))
    with pytest.raises(UserError, match=r"large\.png does not fit in the free memory"):
        decode(tmp_path / "large.png", (4, 4))
