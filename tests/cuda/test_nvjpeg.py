"""JPEGs that the GPU decodes, against Pillow. On the pretend GPU, libjpeg stands in for nvJPEG."""

import io

import numpy as np
import pytest
import torch
import torchvision
from PIL import ExifTags, Image, ImageCms

from deepal.data import Data, nvjpeg
from deepal.data.encoded import ImageSource
from deepal.data.framing import Framing
from deepal.data.reader import Reader
from deepal.features import Encoder, Features
from deepal.models import from_hub

SQUASH = Framing("squash", "bilinear", window=(32, 32))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# With the primaries of red and green swapped.
OTHER_COLOURS = SRGB.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")


def jpeg(size=(320, 200), mode="RGB", orientation=1, seed=0, format="JPEG", **options):
    coarse = np.random.default_rng(seed).integers(256, size=(5, 7, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, format, exif=exif, quality=90, **options)
    return file.getvalue()


@pytest.fixture
def source_of(gpu, tmp_path):
    def call(files, framing=SQUASH):
        for number, data in enumerate(files):
            (tmp_path / f"{number}.jpg").write_bytes(data)
        reader = Reader.of_files(tmp_path, [f"{number}.jpg" for number in range(len(files))])
        source = ImageSource(reader, (32, 32), framing)
        if not nvjpeg.suits(source, gpu):
            pytest.skip("this GPU has no JPEG engine")
        return source

    return call


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that goes to nvJPEG."""
    sizes, decode = [], torchvision.io.decode_jpeg

    def noted(files, *arguments):
        sizes.append(len(files))
        return decode(files, *arguments)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", noted)
    return sizes


def errors(source):
    """For each image, the mean distance from Pillow's pixels."""
    ids = np.arange(len(source))
    found = nvjpeg.GpuDecoder(torch.device("cuda:0")).fetch(source.in_memory(ids), ids)
    assert found.is_cuda and found.dtype == torch.uint8
    return (found.cpu().float() - source.fetch(ids)).abs().mean((1, 2, 3))


def broken(*_):
    raise RuntimeError("Failed to decode batch: 6")


@pytest.mark.parametrize(
    "framing",
    [
        SQUASH,
        Framing("crop", window=(27, 27)),
        Framing("crop", window=(27, 27), rounds=True),
        Framing("pad", fill=(10.0, 120.4, 250.0)),
    ],
    ids=["squash", "crop", "rounded crop", "pad"],
)
def test_usual_files_look_as_pillow_shows_them(framing, source_of, batches):
    files = [jpeg(orientation=orientation) for orientation in range(9)]
    files += [jpeg(size, seed=1) for size in ((100, 70), (131, 203), (1027, 771))]
    files += [jpeg(mode="L"), jpeg(subsampling=0), jpeg(subsampling=1), jpeg(icc_profile=SRGB)]
    assert errors(source_of(files, framing)).max() < 2
    assert batches == [len(files)]


def test_unusual_files_are_left_to_pillow(source_of, batches, caplog):
    files = [jpeg(mode="CMYK"), jpeg(progressive=True), jpeg(keep_rgb=True), jpeg(format="PNG")]
    files += [jpeg(icc_profile=OTHER_COLOURS), jpeg(icc_profile=b"no profile")]
    files += [jpeg((60, 60)), jpeg((900, 100)), jpeg(orientation=77), jpeg() + b"a trailer"]
    files += [jpeg()[:2000], b"", b"\xff\xd8 no image \xff\xd9"]
    source = source_of([*files, jpeg()])
    assert errors(source)[:-1].max() == 0 and batches == [1]
    assert source.damaged == {10, 11, 12} and "10.jpg is damaged" in caplog.text


def test_a_batch_holds_a_limited_number_of_pixels(source_of, batches, monkeypatch):
    monkeypatch.setattr(nvjpeg, "BATCH_PIXELS", 2 * 320 * 200)
    monkeypatch.setattr(nvjpeg, "MOST_PIXELS", 320 * 200)
    files = [jpeg(seed=seed) for seed in range(5)]
    assert errors(source_of([jpeg((321, 200)), *files])).max() < 2
    assert batches == [2, 2, 1]


def test_a_batch_that_fails_goes_to_pillow(source_of, monkeypatch, caplog):
    monkeypatch.setattr(nvjpeg, "BATCH_PIXELS", 1)
    monkeypatch.setattr(torchvision.io, "decode_jpeg", broken)
    assert errors(source_of([jpeg(), jpeg(seed=1)])).max() == 0
    assert caplog.text.count("could not decode some JPEGs (Failed to decode batch: 6)") == 1


def test_what_the_gpu_cannot_imitate_or_speed_up(source_of, gpu, monkeypatch):
    source = source_of([jpeg()])
    for framing in (Framing("crop"), Framing("squash", "lanczos")):
        assert not nvjpeg.suits(source.at(source.size, framing), gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 6))
    assert not nvjpeg.suits(source, gpu)


@pytest.fixture
def embed(source_of, vit, gpu, tmp_path, monkeypatch):
    """Embeds 20 JPEGs and a damaged file. Returns the least cosine with Pillow's features."""
    monkeypatch.setattr("deepal.features.features.PIECE", 8)

    def call(precision="16-mixed", then=lambda: None):
        source = source_of([*(jpeg(seed=seed) for seed in range(20)), jpeg()[:900]])
        model = from_hub(Data(source, "ab"), None, 0.1, vit, "unused")
        source = model.prepare.decoded(source)
        encoder = Encoder(model, source, gpu, precision)
        call.features = features = Features(source, encoder, tmp_path / "cache")
        features.fetch(np.arange(1))
        then()
        features.fill_all()
        assert features.failed(np.arange(21)).nonzero()[0].tolist() == [20]
        found, plain = features.fetch(np.arange(20)), encoder.embed_images(source, np.arange(20))
        return torch.cosine_similarity(found.float(), plain.float()).min()

    return call


def test_embedding_decodes_on_the_gpu_after_a_trial(embed, batches):
    assert embed() > 0.997
    assert batches[:2] == [3, 1] and sorted(batches[2:]) == [3, 8, 8]
    rows = embed.features.fetch(np.arange(20)).numpy()
    np.testing.assert_allclose(embed.features.make(np.arange(20))[0], rows, atol=0.02)


def test_float32_keeps_to_pillow(embed, batches):
    assert embed("32") > 0.9999 and not batches


@pytest.mark.parametrize("fault", ["raises", "swaps colours", "has no stream"])
def test_a_decoder_that_fails_its_trial_is_not_used(fault, embed, batches, monkeypatch):
    decode = torchvision.io.decode_jpeg

    def faulty(*arguments):
        decoded = decode(*arguments)
        return broken() if fault == "raises" else [image.flip(0) for image in decoded]

    monkeypatch.setattr(torchvision.io, "decode_jpeg", faulty)
    if fault == "has no stream":
        monkeypatch.setattr(nvjpeg.GpuDecoder, "__init__", broken)
    assert embed() > 0.9999 and len(batches) <= 1


def test_a_decoder_that_fails_later_costs_no_image(embed, monkeypatch):
    assert embed(then=lambda: monkeypatch.setattr(torchvision.io, "decode_jpeg", broken)) > 0.997
