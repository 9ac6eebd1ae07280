import pytest

from deepal.cli.overrides import as_typed, parse_settings
from deepal.store import RunFolder

NAMES = ["1_1", "1.10", "true", "null", "1e3", "+5", "1.1"]


def test_names_stay_as_typed(cli, blobs_file, tmp_path):
    words = ["data=arrays", f"data.path={blobs_file}", f"data.classes=[{', '.join(NAMES)}]"]
    assert (
        cli("run", *words, "strategy=search", "strategy.target=1.10", "loop.budget=5", "out=run")[0]
        == 0
    )
    run = RunFolder(tmp_path / "run")
    assert (run.classes, run.config.strategy.option("target")) == (NAMES, "1.10")
    assert parse_settings(words)["data.classes"] == NAMES


@pytest.mark.parametrize(
    ("word", "value", "typed"),
    [
        ("strategy.target=1.10,2.50", 2.5, "2.50"),
        ("data.descriptions={1.10: a cat}", {1.1: "a cat"}, {"1.10": "a cat"}),
        ("data.classes=['1.10, or so',2.0]", ["1.10, or so", 2.0], ["1.10, or so", "2.0"]),
        ("data.classes=null", None, None),
        ("data.path=2024_01", 202401, "2024_01"),
    ],
)
def test_other_places_for_names(word, value, typed):
    assert as_typed(word.partition("=")[0], value, [word]) == typed
