import numpy as np
import pytest
import torch

import deepal
from deepal import UserError


@pytest.fixture
def search(named, tmp_path):
    def call(data, target="eel", settings=None, **options):
        settings = {"strategy.target": target} | (settings or {})
        options |= {"initial": 10, "batch": 10, "classes": named.words, "out": tmp_path / "run"}
        return deepal.run("linear", data, strategy="search", settings=settings, **options)

    return call


def finds(result):
    return [*result.labels.values()].count("eel")


def test_the_name_alone_finds_a_rare_class(named, search, device):
    data, reading = named((200, 200, 200, 200, 8)), {"data.encoder": "siglip2"}
    assert finds(search(data, settings=reading, budget=10, device=device)) == 8


def test_one_example_finds_the_rest(named, search, tmp_path):
    x, y, *_ = named((200, 200, 200, 200, 8), noise=0.08)
    (tmp_path / "one.csv").write_text("key,label\n807,eel\n")
    given = {"data.labels": tmp_path / "one.csv"}
    assert finds(search((x, y), settings=given, budget=21)) == 8


def test_with_neither_it_covers_the_pool_until_it_meets_one(named, search):
    assert finds(search(named((50, 50, 50, 50, 30), noise=0.05), budget=40)) >= 28


@pytest.mark.parametrize(
    ("target", "said"), [(None, "needs strategy.target"), ("ell", 'Did you mean "eel"')]
)
def test_the_target_must_be_a_class(named, search, tmp_path, target, said):
    with pytest.raises(UserError, match=said):
        search(named(), target)
    assert not (tmp_path / "run").exists()


def test_query_has_no_classes_to_search_for():

    with pytest.raises(UserError, match="needs the labels and classes of a run"):
        deepal.query(torch.nn.Linear(2, 2), np.eye(2, dtype="f"), 1, "search", target=1)
