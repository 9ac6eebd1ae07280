import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

# Test processes run side by side, and the models are tiny.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DEEPAL_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True, scope="session")
def private_trust(tmp_path_factory):
    """The record of trusted plug-ins, which runs that several tests share need too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def cpu_unless_asked(monkeypatch):
    """Tests of the GPU name it, most of them through `device`."""
    monkeypatch.setattr("deepal.runtime.devices._best_device", lambda: "cpu")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return torch.device("cuda:0" if request.param == "cuda" else "cpu")


@pytest.fixture(scope="session")
def shared():
    """Real data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the real data in {SHARED}")
    return SHARED


@pytest.fixture
def blobs():
    """(x, y, x_test, y_test): three overlapping classes of 6 features."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    x = (rng.normal(size=(300, 6)) + 2.5 * np.eye(6)[y]).astype(np.float32)
    return x[:200], y[:200], x[200:], y[200:]


@pytest.fixture
def blobs_file(blobs, tmp_path):
    path = tmp_path / "blobs.npz"
    np.savez(path, **dict(zip(("x_train", "y_train", "x_test", "y_test"), blobs, strict=True)))
    return path


@pytest.fixture
def photos(tmp_path):
    """train/<class>/ and test/<class>/ of noisy 16×16 images that are mostly red or blue."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for split, count in (("train", 20), ("test", 5)):
        for name, colour in (("red", (150, 0, 0)), ("blue", (0, 0, 150))):
            folder = tmp_path / "photos" / split / name
            folder.mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(100, size=(16, 16, 3)) + colour
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:02d}.png")
    return tmp_path / "photos"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder. Returns (status, stdout, stderr)."""
    from deepal.cli import main

    monkeypatch.chdir(tmp_path)

    def call(*words):
        status = main([str(word) for word in words])
        return (status, *capsys.readouterr())

    return call


@pytest.fixture
def full_disk(monkeypatch):
    """`with full_disk(size)`: no file can grow beyond that many bytes."""
    resource = pytest.importorskip("resource")
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # A cut .pyc would break later imports.

    @contextmanager
    def limited(size):
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    return limited


@pytest.fixture
def oblong(tmp_path):
    """train/ and test/ of 72×40 images, whose class shows only outside the central square."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for split, count in (("train", 30), ("test", 5)):
        for name, colour in (("red", (250, 0, 0)), ("blue", (0, 0, 250))):
            folder = tmp_path / "oblong" / split / name
            folder.mkdir(parents=True)
            for number in range(count):
                coarse = Image.fromarray(rng.integers(70, 190, size=(3, 5, 3), dtype=np.uint8))
                pixels = np.array(coarse.resize((72, 40), Image.Resampling.BILINEAR))
                pixels[:, :12] = pixels[:, -12:] = colour
                Image.fromarray(pixels).save(folder / f"{number:02d}.png")
    return tmp_path / "oblong"


@pytest.fixture
def vit(tmp_path):
    """The folder of a tiny ViT with no pooler, whose processor squashes images."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 128, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    config.initializer_range = 0.1
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "vit"
    )
    return tmp_path / "vit"


@pytest.fixture
def siglip(tmp_path):
    """The folder of a tiny SigLIP with both towers, and the model."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 2
    vision = sizes | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=sizes | {"vocab_size": 9}, vision_config=vision)
    model = transformers.SiglipModel(config).eval()
    words = ["<pad>", "<unk>", "a", "red", "thing", "blue"]
    tokenizers = pytest.importorskip("tokenizers")
    plain = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "<unk>")
    )
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="<pad>")
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    for part in (model, processor, tokenizer):
        part.save_pretrained(tmp_path / "siglip")
    return tmp_path / "siglip", model


@pytest.fixture
def named(monkeypatch):
    """Features of five classes, and a text tower that knows their names: `named(counts)`."""
    rng, words = np.random.default_rng(0), ["ant", "bee", "cat", "dog", "eel"]
    vectors, shared = np.split(rng.normal(size=(6, 768)) / 768**0.5, [5])

    def read(tower, texts):
        call.read += texts
        known = [vectors[words.index(t)] if t in words else np.zeros(768) for t in texts]
        return torch.tensor(np.array(known) + 0.02 * rng.normal(size=(len(texts), 768))).float()

    def call(counts=(60,) * 5, noise=0.15):
        y, y_test = np.repeat(range(5), counts), np.repeat(range(5), 40)
        x, x_test = (
            (vectors[labels] + 3 * shared + noise * rng.normal(size=(len(labels), 768))).astype("f")
            for labels in (y, y_test)
        )
        return x, y, x_test, y_test

    call.words, call.read = words, []
    monkeypatch.setattr("deepal.models.text.TextTower.__call__", read)
    return call


@pytest.fixture
def plain_features(vit):
    """From image files to what transformers alone makes of them with `vit`."""
    import transformers
    from PIL import Image

    def call(files, change=lambda image: image):
        images = [change(Image.open(file)) for file in files]
        pixels = transformers.AutoImageProcessor.from_pretrained(vit)(images, return_tensors="pt")
        with torch.no_grad():
            return transformers.AutoModel.from_pretrained(vit)(**pixels)[0][:, 0].numpy()

    return call


@pytest.fixture
def embedded(monkeypatch):
    """The keys of the items that went through a frozen trunk."""
    from deepal.features import Encoder

    keys, embed = [], Encoder.embed_images

    def spy(encoder, source, ids):
        keys.extend(map(source.key, ids))
        return embed(encoder, source, ids)

    monkeypatch.setattr(Encoder, "embed_images", spy)
    return keys
