import json

import pytest

import deepal

pytest.importorskip("fastapi", reason="needs the page extra")


@pytest.fixture
def start(photos, tmp_path):
    """Starts a run on 40 unlabelled images, in batches of 4. Returns its folder."""
    pool = tmp_path / "pool"
    pool.mkdir()
    for path in photos.glob("train/*/*.png"):
        path.rename(pool / f"{path.parent.name}-{path.name}")

    def call(budget=12, settings=None, data=pool):
        return deepal.run(
            "linear",
            data,
            classes=["red", "blue"] if data is pool else None,
            strategy="margin",
            initial=4,
            batch=4,
            budget=budget,
            out=tmp_path / "run",
            settings={"train.steps": 10} | (settings or {}),
            verbose=False,
        ).out

    return call


@pytest.fixture
def logged(tmp_path):
    """Reads labels.jsonl as (key, class or status), a line at a time."""

    def call():
        path = tmp_path / "run" / "labels.jsonl"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [(line["key"], line["label"] or line["status"]) for line in lines]

    return call
