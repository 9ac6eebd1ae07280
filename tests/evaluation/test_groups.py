"""With groups, whole ones are held out, and the figures are of new groups."""

import csv
import io
import json
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import deepal
from deepal import UserError
from deepal.data import load_table, load_webdataset
from deepal.data.groups import held_by_group
from deepal.evaluation.estimates import by_group
from deepal.reporting.status import describe
from deepal.store import RunFolder


def bursts(groups=60, size=10, seed=0):
    """Each group has its own place and a random class, so nothing carries over to a new one."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), size)
    x = rng.normal(size=(groups, 128))[group] + 0.05 * rng.normal(size=(len(group), 128))
    return {"x_train": x.astype("f"), "y_train": (group % 2), "group_train": group}


def run(data, out, budget=120, **settings):
    given = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return deepal.run("linear", data, budget=budget, out=out, settings=given, accept_changes=True)


@pytest.mark.parametrize("right", [0, 3, 17, 20])
def test_groups_of_one_item_give_the_exact_binomial_interval(right):
    exact = stats.binomtest(right, 20).proportion_ci()
    found = by_group(np.arange(20) < right, np.arange(20))
    assert found == pytest.approx((right / 20, exact.low, exact.high, 20))


@pytest.mark.parametrize("count", [3, 10, 50, 200])
@pytest.mark.parametrize("shape", [(8, 2), (0.9, 0.1), (0.3, 0.3), (200, 10)])
def test_the_interval_covers_a_new_groups_accuracy(count, shape):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        chance = rng.beta(*shape, count)
        sizes = 1 + rng.poisson(1 + 15 * chance**2)  # The easy groups are the large ones.
        groups = np.repeat(np.arange(count), sizes)
        _, low, high, _ = by_group(rng.random(len(groups)) < chance[groups], groups)
        covered += low <= shape[0] / sum(shape) <= high
    assert covered >= stats.binom.ppf(0.01, 400, 0.95)


def test_the_audit_does_not_reward_learning_a_group_by_heart(tmp_path):
    grouped = run(bursts(), tmp_path / "a", loop_audit=45).history[-1]
    blind = run(bursts(), tmp_path / "b", loop_audit=45, data_group=False).history[-1]
    assert grouped["audit_low"] < 0.5 < grouped["audit_high"] and blind["audit_low"] > 0.6
    assert (grouped["audit_groups"], grouped["audit_items"]) == (15, 45)
    assert "on a new group" in describe(RunFolder(tmp_path / "a"))
    assert "on this pool" in describe(RunFolder(tmp_path / "b"))


def test_each_held_out_sample_has_groups_of_its_own(tmp_path):
    data, settings = bursts(), {"loop_audit": 18, "loop_validation": 12, "loop_check": 15}
    last = run(data, tmp_path, train_steps=10, **settings).history[-1]
    folder, group = RunFolder(tmp_path), data["group_train"]
    purposes = "audit", "validation", "check", "train"
    used = [{*group[[*folder.labels_for(purpose)]]} for purpose in purposes]
    assert [*map(len, used[:3])] == [6, 4, 5] and len(set().union(*used)) == sum(map(len, used))
    assert (last["checked_groups"], last["checked_items"], last["labels"]) == (5, 15, 120)


def test_a_later_audit_takes_its_groups_out_of_training(tmp_path):
    data = bursts()
    run(data, tmp_path, budget=60)
    run(data, tmp_path, budget=100, loop_audit=30)
    folder, group = RunFolder(tmp_path), data["group_train"]
    assert folder.labels_for("unused")
    assert not {*group[folder.audit]} & {*group[[*folder.labels_for("train")]]}


def test_the_run_ends_when_only_held_out_groups_are_left(tmp_path):
    result = run(bursts(8, 6), tmp_path, budget=48, loop_audit=4)
    assert RunFolder(tmp_path).stopped and len(result.labels) == 6 * 6 + 4


@pytest.mark.parametrize("strategy", ["margin", "entropy", "random"])
def test_picks_spread_over_the_groups(strategy, tmp_path):
    data = bursts()
    deepal.run("linear", data, strategy=strategy, budget=60, out=tmp_path)
    for query in RunFolder(tmp_path).queries.values():
        assert max(Counter(data["group_train"][query["ids"]]).values()) <= 2


def test_an_audit_cannot_change_its_groups(tmp_path):
    data = bursts()
    run(data, tmp_path, loop_audit=20, budget=40)
    with pytest.raises(UserError, match="held items out by other groups"):
        run(data | {"group_train": np.arange(600) // 2}, tmp_path, loop_audit=20)


def test_added_groups_join_the_audit(tmp_path):
    data = bursts(80)
    run({name: x[:400] for name, x in data.items()}, tmp_path, loop_audit=30, budget=60)
    last = run(data, tmp_path, loop_audit=30, budget=120).history[-1]
    assert (last["audit_groups"], last["audit_items"]) == (20, 60)


def test_no_figure_counts_a_trained_group_and_evaluate_lists_the_others(tmp_path):
    data = bursts(30)
    is_test = (data["group_train"] >= 20) | (np.arange(300) % 10 == 0)
    arrays = {name: x[~is_test] for name, x in data.items()}
    arrays |= {name.replace("train", "test"): x[is_test] for name, x in data.items()}
    np.savez(file := tmp_path / "data.npz", **arrays)
    last = run(file, tmp_path / "run", budget=180).history[-1]
    assert last["test_of_pool_groups"] == 20
    for path in (None, file):
        found = deepal.evaluate(tmp_path / "run", path)
        assert (found.figures["items"], found.figures["groups"]) == (100, 10)
        assert (
            found.figures["accuracy"] == last["accuracy"] and "20 items of groups" in found.summary
        )
    rows = [*csv.DictReader((found.out / "groups.csv").open())]
    assert sorted(int(row["group"]) for row in rows) == [*range(20, 30)]
    assert np.mean([float(row["accuracy"]) for row in rows]) == found.figures["group_accuracy"]


def test_a_single_new_group_is_trained_on_before_the_run_stops(tmp_path):
    rng, y = np.random.default_rng(0), np.r_[np.arange(600) % 3, 3 + np.arange(400) % 2]
    x = (3 * rng.normal(size=(5, 32))[y] + rng.normal(size=(1000, 32))).astype("f")
    data = {"x_train": x, "y_train": y, "group_train": np.r_[np.arange(600) // 15, [99] * 400]}
    for rows in (600, 1000):
        part = {name: values[:rows] for name, values in data.items()}
        run(part, tmp_path, 300, loop_audit=30, stop_accuracy=0.9, data_classes=[*"abcde"])
    folder = RunFolder(tmp_path)
    assert "stop.accuracy" in folder.stopped and {*folder.labels_for("train").values()} == {
        *"abcde"
    }


def test_half_of_the_pool_always_stays_for_training(tmp_path):
    data = bursts(100, 4) | {"group_train": np.r_[[0] * 340, 1 + np.arange(60) // 10]}
    for seed in range(6):
        run(data, out := tmp_path / str(seed), 30, loop_audit=20, seed=seed)
        assert 0 not in data["group_train"][RunFolder(out).audit]
    settings = {"loop_audit": 40, "loop_validation": 30, "loop_check": 30, "train_steps": 2}
    run(bursts(40, 25), tmp_path / "all", 120, **settings)
    assert len(RunFolder(tmp_path / "all").held_groups) <= 15
    with pytest.raises(UserError, match=r"loop.check needs groups of its own.* 2 groups"):
        run(bursts(2, 100), tmp_path / "few", loop_audit=20, loop_check=20)


def test_checks_that_are_added_to_a_finished_run_are_made(tmp_path):
    run(bursts(), tmp_path, budget=40)
    assert run(bursts(), tmp_path, budget=70, loop_check=30).history[-1]["checked_items"] == 30


def test_a_held_out_group_may_be_renamed(tmp_path):
    data = bursts()
    run(data, tmp_path, loop_audit=20, budget=40)
    run(data | {"group_train": data["group_train"] + 1}, tmp_path, loop_audit=20)
    folder, group = RunFolder(tmp_path), data["group_train"]
    assert not {*group[folder.audit]} & {*group[[*folder.labels_for("train")]]}
    assert not folder.labels_for("unused")


def test_a_test_set_that_was_not_split_by_group_stays_whole_and_says_so(tmp_path):
    data = bursts(30)
    data |= {name.replace("train", "test"): x[::3] + 0 for name, x in data.items()}
    data["x_test"] += 0.01
    history = run(data, tmp_path, budget=60).history
    assert [row["test_shares_groups"] for row in history] == [100] * 3
    assert "nothing of new ones" in describe(RunFolder(tmp_path))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("4", "4.0"), ("007", "7"), ("s4", " S4"), ("0", "0")]
)
def test_evaluate_knows_a_trained_group_however_it_is_spelt(ours, theirs, photos, tmp_path):
    rows = (f"{file},{file.parent.name},{ours}\n" for file in (photos / "train").glob("*/*"))
    (tmp_path / "pool.csv").write_text("path,label,part\n" + "".join(rows))
    run(tmp_path / "pool.csv", tmp_path / "run", 20, data_group="part", train_steps=2)
    files = sorted((photos / "test").glob("*/*"))
    parts = [theirs] * 4 + ["other"] * (len(files) - 4)
    rows = "".join(f"{x},{x.parent.name},{part}\n" for x, part in zip(files, parts, strict=True))
    (photos / "test/labels.csv").write_text("key,label,Group\n" + rows)
    (tmp_path / "new.csv").write_text("path,label,Part\n" + rows)
    for path in (photos / "test", tmp_path / "new.csv"):
        assert "4 items of groups that" in deepal.evaluate(tmp_path / "run", path).summary


def test_without_groups_the_far_half_of_the_audit_decides_the_stop(tmp_path):
    settings = {"loop_audit": 100, "stop_accuracy": 0.75, "data_group": False}
    history = run(bursts(), tmp_path, budget=200, **settings).history
    misleading = [row for row in history[:-1] if row["audit_accuracy"] >= 0.75]
    assert misleading and all(row["audit_far_accuracy"] < 0.75 for row in misleading)


def test_a_column_a_field_and_a_pattern_give_the_same_groups(photos, tmp_path):
    files = sorted((photos / "train").glob("*/*"))
    names = [f"part{number % 5}" for number in range(len(files))]
    (flat := tmp_path / "flat").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        for number, (file, name) in enumerate(zip(files, names, strict=True)):
            Image.open(file).save(flat / f"{number:03d}_{name}.png")
            shard.add(flat / f"{number:03d}_{name}.png", f"{number:03d}.png")
            text = json.dumps({"group": name, "site": name}).encode()
            (member := tarfile.TarInfo(f"{number:03d}.json")).size = len(text)
            shard.addfile(member, io.BytesIO(text))
    rows = (f"{file.relative_to(tmp_path)},{x},{x}\n" for file, x in zip(files, names, strict=True))
    (tmp_path / "a.csv").write_text("path,Group,site\n" + "".join(rows))
    given = {
        "classes": ["a", "b"],
        "out": tmp_path / "run",
        "settings": {"data.group": r"_(part\d)"},
    }
    deepal.run("linear", flat, **given)
    recorded = RunFolder(tmp_path / "run").groups
    for load, file in ((load_table, "a.csv"), (load_webdataset, "a.tar")):
        for group in (None, "site"):
            groups = load(tmp_path / file, ["a", "b"], group=group).groups
            assert [*map(groups.name, range(len(files)))] == names
            assert recorded == {id: groups.codes[id] for id in recorded}
    with pytest.raises(UserError, match="gives no item a group"):
        deepal.run("linear", flat, classes=["a", "b"], settings={"data.group": "patient"})


def test_an_item_without_a_group_is_its_own(photos, tmp_path):
    files = sorted((photos / "train").glob("*/*"))[:4]
    rows = (f"{file},{name}\n" for file, name in zip(files, ("a", "", "a", " "), strict=True))
    (tmp_path / "a.csv").write_text("path,group\n" + "".join(rows))
    codes = load_table(tmp_path / "a.csv", ["a", "b"]).groups.codes
    assert codes[0] == codes[2] and len({*codes}) == 3


def test_a_split_by_group_parts_no_group():
    groups = np.random.default_rng(0).integers(12, size=200)
    held = held_by_group(groups, 200, 0.2, np.random.default_rng(0))
    assert not {*groups[held]} & {*groups[~held]} and 0.2 <= held.mean() < 0.35
