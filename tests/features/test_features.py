import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch

import deepal
from deepal import UserError
from deepal.data import load_folder
from deepal.data.framing import Framing
from deepal.features import Encoder, Features
from deepal.models import cnn

CPU, ALL = torch.device("cpu"), np.arange(40)


def features_of(photos, cache, seed=0, size=None):
    data = load_folder(photos)
    torch.manual_seed(seed)
    model = cnn(data, size, dropout=0.1, pretrained=False, width=4)
    model.pretrained = True
    model.prepare.mean.fill_(100), model.prepare.std.fill_(50)
    return Features(data.train, Encoder(model, data.train, CPU, "32"), cache)


def test_features_are_the_trunks_output_computed_once_and_resumed(photos, tmp_path, embedded):
    features_of(photos, tmp_path).fetch(np.array([3, 30, 3]))
    assert len(embedded) == 2
    features = features_of(photos, tmp_path)
    expected = features.encoder.layers(features.base.sample(40))
    torch.testing.assert_close(features.sample(40).float(), expected, rtol=2e-3, atol=1e-4)
    assert len(embedded) == len(set(embedded)) == 40


def test_jobs_that_run_at_once_share_the_work(photos, tmp_path, embedded):
    jobs = [features_of(photos, tmp_path) for _ in range(3)]
    for features in jobs:
        features.encoder.batch = 4
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(Features.fill_all, jobs))
    assert len(embedded) == 40
    assert torch.equal(jobs[0].sample(40), jobs[2].sample(40))


@pytest.mark.parametrize("other", [{"seed": 1}, {"size": 12}])
def test_other_weights_or_preprocessing_get_their_own_features(photos, tmp_path, embedded, other):
    features_of(photos, tmp_path).sample(40)
    features_of(photos, tmp_path, **other).sample(40)
    assert len(embedded) == 80


def test_only_files_with_new_contents_are_embedded_again(photos, tmp_path, embedded):
    before = features_of(photos, tmp_path).sample(40)
    (photos / "train/blue/00.png").rename(photos / "train/red/zz.png")
    shutil.copy(photos / "test/red/00.png", photos / "train/red/07.png")
    after = features_of(photos, tmp_path).sample(40)
    assert embedded[40:] == ["train/red/07.png"]
    assert torch.equal(after[-1], before[0])


def test_each_file_is_read_once_and_while_the_model_works(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("deepal.features.features.PIECE", 10)
    features, opened, third_is_read = features_of(photos, tmp_path), [], Event()
    features.encoder.batch = 40
    files, real_open, embed = [*map(features.path, range(40))], Path.open, Encoder.embed_images

    def noted(path, *arguments, **options):
        opened.append(path)
        if path == files[29]:
            third_is_read.set()
        return real_open(path, *arguments, **options)

    def held(encoder, source, ids):
        if ids[0] == 0:
            assert third_is_read.wait(60) and files[30] not in opened
        return embed(encoder, source, ids)

    monkeypatch.setattr(Path, "open", noted)
    monkeypatch.setattr(Encoder, "embed_images", held)
    features.fill_all()
    assert sorted(path for path in opened if path in files) == files
    expected = features.encoder.layers(features.base.sample(40))
    torch.testing.assert_close(features.sample(40).float(), expected, rtol=2e-3, atol=1e-4)


def test_a_file_too_large_to_hold_gets_the_same_row_and_digest(photos, tmp_path, monkeypatch):
    held = features_of(photos, tmp_path / "held")
    held.fill_all()
    monkeypatch.setattr("deepal.data.encoded.MOST_BYTES_IN_MEMORY", 10)
    streamed = features_of(photos, tmp_path / "streamed")
    assert torch.equal(streamed.sample(40), held.sample(40))
    assert streamed.digests(ALL).tolist() == held.digests(ALL).tolist()


def test_a_touched_file_is_outdated_only_if_its_bytes_are_others(photos, tmp_path):
    features = features_of(photos, tmp_path)
    features.fill_all()
    features.encoder.model.trunk[-2].bias.data += 1  # As if another decoder were at work now.
    os.utime(features.path(0), (0, 0))
    shutil.copy(features.path(39), features.path(1))
    assert features.outdated(np.arange(3)).tolist() == [False, True, False]


def test_a_damaged_cache_is_made_again(photos, tmp_path):
    features = features_of(photos, tmp_path)
    expected, rows = features.sample(40), next(features.folder.glob("*.small"))
    del features
    rows.write_bytes(rows.read_bytes()[:200])
    assert torch.equal(features_of(photos, tmp_path).sample(40), expected)


def test_the_runs_of_a_sweep_embed_once(photos, tmp_path, embedded, device):
    def run(name, seed, **settings):
        settings = {"train.steps": 40} | settings
        options = {"budget": 8, "initial": 8, "seed": seed, "device": device, "verbose": False}
        return deepal.run("cnn", photos, out=tmp_path / name, settings=settings, **options)

    run("source", 0)
    frozen = {"model.frozen": True, "model.pretrained": tmp_path / "source/model.safetensors"}
    results = [run(f"frozen{seed}", seed, **frozen) for seed in (1, 2)]
    assert len(embedded) == 50
    data = load_folder(photos)
    guesses = results[0].model(data.test.sample(10).to(device)).argmax(1)
    assert guesses.tolist() == data.test_truth.tolist()
    with pytest.raises(UserError, match="random weights"):
        run("scratch", 0, **{"model.frozen": True})


def test_many_small_parts_are_merged_under_their_readers(photos, tmp_path, embedded, monkeypatch):
    monkeypatch.setattr("deepal.data.cache.MOST_SMALL_PARTS", 3)
    monkeypatch.setattr("deepal.data.cache.FINAL_BYTES", 400)
    one, other = features_of(photos, tmp_path), features_of(photos, tmp_path)
    order = np.random.default_rng(0).permutation(40)
    rows = [(one, other)[n % 2].fetch(order[n : n + 1]) for n in range(40)]
    assert len([*one.folder.glob("*.small")]) <= 3 and any(one.folder.glob("*.part"))
    for features in (one, other, features_of(photos, tmp_path)):
        assert features.fetch(order).equal(torch.cat(rows))
        stored = [array[places] for array, places in features.stored(order)]
        assert np.array_equal(np.concatenate(stored), torch.cat(rows))
    assert len(embedded) == 40


@pytest.mark.parametrize("command", [deepal.stream, deepal.synthesize])
def test_the_other_settings_work_through_a_frozen_trunk(command, photos, tmp_path):
    sizes = {"initial": 10, "batch": 4, "verbose": False}
    fast = {"train.steps": 30}
    deepal.run("cnn", photos, strategy="random", budget=10, out=tmp_path, settings=fast, **sizes)
    frozen = fast | {"model.frozen": True, "model.pretrained": tmp_path / "model.safetensors"}
    frozen |= {"stream.shuffle": True, "stream.rate": 0.7} if command is deepal.stream else {}

    def by_colour(items):
        return ["red" if item[0].sum() > item[2].sum() else "blue" for item in items]

    out = tmp_path / "frozen"
    result = command("cnn", photos, budget=18, labeler=by_colour, out=out, settings=frozen, **sizes)
    assert len(result.labels) == 18 and result.history[-1]["accuracy"] == 1


def test_seeds_share_the_features_of_a_model_whose_pooler_is_random(
    vit, oblong, tmp_path, embedded
):
    for seed in (0, 1):
        settings = {"model.pretrained": vit, "train.steps": 2}
        deepal.run("hf", oblong, budget=4, seed=seed, out=tmp_path / f"{seed}", settings=settings)
    assert len(embedded) == 70


def test_renamed_and_reordered_weights_keep_their_features(photos, tmp_path, embedded):
    before = features_of(photos, tmp_path)
    before.fill_all()
    model = before.encoder.model
    layers = list(model.trunk)

    class Upgraded(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.renamed = torch.nn.ModuleList(reversed(layers))

        def forward(self, x):
            return torch.nn.Sequential(*layers)(x)

    model.trunk = Upgraded()
    Features(before.base, Encoder(model, before.base, CPU, "32"), tmp_path).fill_all()
    assert len(embedded) == 40


def test_the_same_weights_in_another_model_get_their_own_features(photos, tmp_path):
    before = features_of(photos, tmp_path)
    before.fill_all()
    model = before.encoder.model
    model.trunk[-1] = torch.nn.Sigmoid()
    after = Features(before.base, Encoder(model, before.base, CPU, "32"), tmp_path)
    assert after.encoder.key == before.encoder.key
    expected = model.trunk(model.prepare(before.base.sample(40)))
    torch.testing.assert_close(after.sample(40).float(), expected, rtol=2e-3, atol=1e-4)


def test_the_key_follows_the_precision_the_framing_and_the_decoder(photos, tmp_path, monkeypatch):
    features = features_of(photos, tmp_path)
    model, files = features.encoder.model, features.base
    keys = [Encoder(model, files, CPU, name).key for name in ("32", "bf16-mixed", "int8")]
    keys.append(Encoder(model, files.at(files.size, Framing("pad")), CPU, "32").key)
    monkeypatch.setattr("deepal.data.images.DECODER_VERSION", -1)
    keys.append(Encoder(model, files, CPU, "32").key)
    assert len(set(keys)) == 5


def test_predict_takes_features_from_the_cache_and_works_without_one(
    vit, oblong, tmp_path, cli, embedded, monkeypatch
):
    deepal.run("hf", oblong, budget=20, out="run", settings={"model.pretrained": vit})
    (oblong / "test/red/broken.png").write_bytes(b"no image")
    del embedded[:]
    for _ in range(2):
        status, _, said = cli("predict", "run", oblong / "test", "--out", "cached.csv")
        assert status == 0 and "broken.png is damaged" in said
    assert embedded == ["red/broken.png"]
    rows = [line.split(",") for line in (tmp_path / "cached.csv").read_text().splitlines()[1:]]
    assert [label for _, label, _ in rows] == ["blue"] * 5 + ["red"] * 5

    monkeypatch.setenv("DEEPAL_CACHE", str(tmp_path / "cached.csv" / "below a file"))
    assert cli("predict", "run", oblong / "test", "--out", "fresh.csv")[0] == 0
    assert len(embedded) == 12 and (tmp_path / "fresh.csv").read_text().count("\n") == 11


def test_features_that_overflow_are_refused_and_not_stored(photos, tmp_path):
    features = features_of(photos, tmp_path)
    features.encoder.model.trunk[-2].bias.data.fill_(1e6)
    with pytest.raises(UserError, match=r"train/blue/00\.png are NaN, or too large"):
        features.fill_all()
    assert features.missing == 40


def test_a_file_that_was_out_of_reach_is_embedded_once_it_is_back(photos, tmp_path, caplog):
    features, file = features_of(photos, tmp_path), photos / "train/blue/03.png"
    file.rename(tmp_path / "away.png")
    features.fill_all()
    assert not features.fetch(ALL[3:4]).any() and "03.png" in caplog.text
    (tmp_path / "away.png").rename(file)
    again = features_of(photos, tmp_path)
    expected = again.encoder.layers(again.base.sample(40))
    torch.testing.assert_close(again.sample(40).float(), expected, rtol=2e-3, atol=1e-4)
