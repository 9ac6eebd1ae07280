"""The words of a command line, and the variables of a launcher."""

import os
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deepal import UserError
from deepal.cli.overrides import job_suffix, parse_settings
from deepal.runtime.launched import launched_rank

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

# As typed, and as Hydra's grammar reads it. YAML reads most of the named ones otherwise.
NAMED = {"null": None, "true": True, "False": False, "1e-3": 0.001}
NAMED |= {word: word for word in ("yes", "no", "on", "010", "1:30", "2020-13-45")}
scalars = st.sampled_from(list(NAMED.items())) | (st.integers() | st.floats(allow_nan=False)).map(
    lambda number: (repr(number), number)
)


@seeded
@given(st.lists(scalars, min_size=1, max_size=3))
def test_a_setting_means_what_it_means_to_deepal_run(pairs):
    typed, meant = zip(*pairs, strict=True)
    words = [f"a.one={typed[0]}", f"a.all=[{','.join(typed)}]"]
    assert parse_settings(words) == {"a.one": meant[0], "a.all": list(meant)}


@settings(seeded, max_examples=100)
@given(st.text("a1é=[]{}(),:'\"\\*&! $", max_size=8) | st.text(max_size=8))
@example("2020-13-45")
@example("int(a)")
def test_any_value_is_taken_or_refused_by_its_key(value):
    try:
        assert list(parse_settings([f"a.b={value}"])) == ["a.b"]
    except UserError as error:
        assert "a.b" in str(error)


@seeded
@given(st.text("a1é/\\,[] ", min_size=1, max_size=8).filter(lambda path: "\\" not in path[-1]))
def test_a_path_is_taken_as_typed_or_as_quoted_for_hydra(path):
    assert parse_settings([f"data.path={path}"]) == {"data.path": path}
    assert parse_settings([f'data.labels="{path}"']) == {"data.labels": path}


values = st.text("a1._/ ,猫", max_size=4) | st.text("a猫", min_size=119, max_size=125)
jobs = st.dictionaries(st.sampled_from(["train.lr", "model.name", "data.size"]), values)


@seeded
@given(jobs, jobs)
@example({"model.name": "猫" * 120}, {})
def test_jobs_share_a_folder_only_if_they_are_the_same(one, other):
    first, second = ([f"{key}={value}" for key, value in job.items()] for job in (one, other))
    suffix = job_suffix(first, [])
    assert (suffix == job_suffix(second, [])) == (one == other)
    assert suffix == job_suffix(["seed=1", "loop.budget=5", *reversed(first)], ["seed=0,1"])
    assert len(suffix.encode()) < 130 and not set(suffix) & set("/\\ ,")


LAUNCHERS = [
    ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
]
numbers = st.integers(-1, 4).map(str) | st.sampled_from(["", "x", "1.0", "2(x3)"])


@settings(seeded, max_examples=100)
@given(st.sampled_from(LAUNCHERS), st.tuples(numbers, numbers, numbers))
def test_a_launchers_variables_give_a_place_in_the_team_or_are_named(names, given):
    rank, local, size = (int(value) if value.isdigit() else None for value in given)
    with patch.dict(os.environ, zip(names, given, strict=True), clear=True):
        if None in (rank, local, size) or rank >= size:
            with pytest.raises(UserError, match=names[2]):
                launched_rank()
        else:
            assert launched_rank() == ((rank, local, size) if size > 1 else None)


@pytest.mark.parametrize("flags", ["-m --cfg hydra", "--info --cfg job", "--resolve"])
def test_flags_that_hydra_cannot_combine_are_a_users_mistake(cli, flags):
    status, _, error = cli("run", *flags.split())
    assert (status, "--cfg without -m" in error) == (2, True)


def test_a_config_folder_may_look_like_an_override(cli, tmp_path):
    (tmp_path / "CONFIG~1").mkdir()
    status, shown, _ = cli("run", "--config-dir", "CONFIG~1", "seed=7", "--cfg", "job")
    assert (status, "seed: 7" in shown) == (0, True)
