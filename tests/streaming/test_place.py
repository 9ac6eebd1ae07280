import json
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.streaming.position import StreamPosition, save_starts, start_of
from tests.damage import altered, spliced

seeded = settings(derandomize=True, database=None, deadline=None, phases=[Phase.generate])

SAVED = {"1": asdict(StreamPosition(5, 3, 0.5, [0.25]))}
counts = st.integers(0, 10**12)
places = st.builds(
    StreamPosition, counts, counts, st.floats(0, 20), st.lists(st.floats(0, 1), max_size=3)
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return SimpleNamespace(root=tmp_path_factory.mktemp("run"))


@settings(seeded, max_examples=30)
@given(places, places)
def test_a_round_starts_at_the_last_place_saved_up_to_it(run, first, second):
    save_starts(run, {9: first, 11: second})
    assert [start_of(run, round) for round in (9, 10, 11, 100)] == [first, first, second, second]


@seeded
@given(spliced(json.dumps(SAVED).encode()) | altered(SAVED).map(json.dumps).map(str.encode))
def test_a_damaged_file_gives_a_place_that_works_or_is_named(run, raw):
    (run.root / "stream.json").write_bytes(raw)
    try:
        place = start_of(run, 1)
    except UserError as error:
        assert "stream.json" in str(error)
    else:
        place.arrive(0.1)
        assert type(place.seen) is type(place.shuffled) is int and place.seen > 0
        assert all(isinstance(score, int | float) for score in place.recent)
