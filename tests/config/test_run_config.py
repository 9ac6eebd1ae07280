import pydantic
import pytest

from deepal import UserError
from deepal.config import presets
from deepal.config.run_config import RunConfig


def usual(command="run"):
    return RunConfig.parse(presets.chosen(command, {}))


@pytest.mark.parametrize("command", presets.POLICIES)
def test_it_holds_the_shipped_settings_and_no_default_of_its_own(command):
    assert usual(command).plain() == presets.chosen(command, {})


def test_it_is_frozen_and_a_change_is_a_copy():
    config = usual()
    with pytest.raises(pydantic.ValidationError):
        config.loop.budget = 5
    other = config.changed({"model.width": 7, "model": "mlp", "loop.budget": 5})
    assert (other.loop.budget, other.model.option("width"), config.loop.budget) == (5, 7, 200)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("loop.audit", True, "loop.audit is True. Set it to a whole number of 0 or more."),
        ("seed", "1", "seed is '1'. Set it to a whole number of 0 or more."),
        ("train.lr", float("nan"), "train.lr is nan. Set it to a number from 0 up."),
        ("stop.stable", 2, "stop.stable is 2. Set it to a number from 0 to 1."),
        ("deterministic", 1, "deterministic is 1. Set it to true or false."),
        ("data.fit", "squish", 'data.fit cannot be "squish". Did you mean "squash"?'),
        ("loop.budgt", 5, '"loop.budgt" is not a setting. Did you mean "loop.budget"?'),
    ],
)
def test_a_wrong_value_is_named_with_its_cure(key, value, said):
    with pytest.raises(UserError) as raised:
        usual().changed({key: value})
    assert str(raised.value) == said
