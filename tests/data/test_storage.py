import os
import shutil

import numpy as np
import pytest

from deepal.config.secrets import without_secrets
from deepal.data import load_folder, remote
from deepal.store import RunFolder
from tests.packing import rows_of, served

pytest.importorskip("aiohttp")


@pytest.fixture
def server(photos, monkeypatch):
    monkeypatch.setattr(remote, "WAITS_S", (0, 0))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with served(photos.parent) as server:
        yield server


@pytest.fixture
def urls(server, photos, tmp_path):
    rows = (f"{server.url}/photos/{k}?token=SECRET,{s},{c}" for k, s, c in rows_of(photos))
    (tmp_path / "urls.csv").write_text("\n".join(["url,split,label", *rows]))
    return "data=table", "data.path=urls.csv"


def embed(cli, vit, *data, out):
    return cli(
        "embed", *data, "model=hf", f"model.pretrained={vit}", "train.precision=32", f"out={out}"
    )


def features(folder):
    return np.load(folder / "x_train.npy").astype(float)


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_is_never_taken_for_damage(status, server, urls, photos, vit, cli, tmp_path):
    server.fault = lambda path: "train/red/1" in path and status
    code, _, said = embed(cli, vit, *urls, out="a")
    assert code == 2 and "Nothing is lost" in said
    assert "left out" not in said and "SECRET" not in said
    server.fault = lambda path: None
    assert embed(cli, vit, *urls, out="a")[0] == 0
    assert embed(cli, vit, "data=folder", "data.path=photos", "cache=other", out="b")[0] == 0
    assert features(tmp_path / "a") == pytest.approx(features(tmp_path / "b"), abs=2e-3)


def test_a_read_is_tried_again_and_only_a_missing_image_is_left_out(server, urls, vit, cli, photos):
    server.fault = lambda path: server.asked.count(path) == 1 and 503
    (photos / "train/red/07.png").unlink()
    code, _, said = embed(cli, vit, *urls, out="a")
    assert code == 0 and said.count("left out") == 1 and "red/07.png is gone" in said
    assert len(features(photos.parent / "a")) == 39


def test_credentials_stay_out_of_what_is_written(urls, vit, cli, tmp_path):
    assert cli("run", *urls, "model=linear", "train.steps=5", "loop.budget=20", "out=a")[0] == 0
    assert cli("report", "a")[0] == embed(cli, vit, *urls, out="a/features")[0] == 0
    assert len(RunFolder(tmp_path / "a").log.labels) == 20
    assert not [file for file in (tmp_path / "a").rglob("*.*") if b"SECRET" in file.read_bytes()]
    code, _, said = cli("run", "data=table", "data.path='http://me:SECRET@127.0.0.1:1/t.csv'")
    assert code == 2 and "credentials" in said and "SECRET" not in said


def test_a_folder_is_read_through_any_file_system(photos):
    import fsspec

    memory = fsspec.filesystem("memory")
    memory.put(str(photos), "/bucket", recursive=True)
    try:
        data, plain, ids = load_folder("memory://bucket"), load_folder(photos), np.arange(40)
        assert data.train.fetch(ids).equal(plain.train.fetch(ids))
        assert [*data.truth, *data.test_truth] == [*plain.truth, *plain.test_truth]
    finally:
        memory.rm("/bucket", recursive=True)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://h/a?api-key=1&password=2&auth=3&client_secret=4&w=5", "https://h/a?w=5"),
        ("oss://me:pw@box/a?secret_key=1&private_key=2", "oss://box/a"),
        ("https://h/get?key=train/red/00.png", None),
        ("https://h/a?key=" + "x" * 39, "https://h/a"),
        ("abfss://box@account.dfs.core.windows.net/a.png", None),
    ],
)
def test_a_key_loses_credentials_and_nothing_else(url, key):
    assert without_secrets(url, mark=None) == (key or url)


def test_a_table_on_the_web_is_read_again_when_it_changes(server, photos):
    from deepal.data import load_table

    for time, name in enumerate(["cat", "dog"]):
        (photos / "t.csv").write_text(f"path,label\ntrain/red/00.png,ant\ntrain/red/01.png,{name}")
        os.utime(photos / "t.csv", (time, time))
        assert load_table(f"{server.url}/photos/t.csv?download=true").classes == ["ant", name]


def test_without_a_stated_version_the_bytes_stand_for_one(
    server, urls, photos, vit, cli, monkeypatch
):
    monkeypatch.setattr(remote, "_VERSIONS", "")
    assert "states no date or ETag" in embed(cli, vit, *urls, out="a")[2]
    (photos / "train/red/02.png").write_bytes((photos / "test/blue/00.png").read_bytes())
    assert embed(cli, vit, *urls, out="b")[0] == 0
    differs = (features(photos.parent / "a") != features(photos.parent / "b")).any(1)
    assert differs.nonzero()[0].tolist() == [22]


def test_every_labelled_image_that_is_replaced_behind_its_url_loses_its_label(urls, photos, cli):
    words = "run", *urls, "model=linear", "train.steps=5", "loop.budget=40", "out=a"
    assert cli(*words)[0] == 0
    os.utime(shutil.copy(photos / "test/blue/00.png", photos / "train/red/02.png"), (9, 9))
    assert "1 labelled images are gone or altered" in cli(*words, "accept_changes=true")[2]


@pytest.mark.parametrize("in_parts", [False, True])
def test_no_feature_outlives_its_image(
    in_parts, server, urls, photos, vit, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("deepal.data.encoded.SAMPLED_FILES", 1)
    if in_parts:
        monkeypatch.setattr("deepal.data.cache.own_share", lambda: (0, 2))
    assert embed(cli, vit, *urls, out="a")[0] == 0
    os.utime(shutil.copy(photos / "test/blue/00.png", photos / "train/red/07.png"), (9, 9))
    assert (
        embed(cli, vit, *urls, out="b")[0] == embed(cli, vit, *urls, "cache=new", out="c")[0] == 0
    )
    before, after, fresh = (features(tmp_path / name) for name in "abc")
    assert after == pytest.approx(fresh, abs=2e-3) and np.abs(after - before).max() > 0.05


def test_only_its_user_can_read_an_index_with_tokens(urls, cli, tmp_path):
    assert cli("run", *urls, "model=linear", "labeler=files", "cache=cache", "out=run")[0] == 0
    holders = [file for file in tmp_path.glob("cache/**/*.arrow") if b"SECRET" in file.read_bytes()]
    assert holders and all(file.parents[1].stat().st_mode & 0o077 == 0 for file in holders)
