"""Data sets as contests, Roboflow and Hugging Face ship them: the right labels, or the cure."""

import csv
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import deepal
from deepal import UserError
from deepal.data import load_folder, load_table, load_webdataset
from deepal.store import RunFolder

CLASSES = ["ash", "elm tree", "yew"]


def picture(number):
    return Image.new("RGB", (4, 4), (number, 255 - number, 7))


def save(number, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(number).save(path)


def write(path, rows, between=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=between).writerows(rows)
    return path


def found(data):
    """Each picture's number, with its split and its label, whatever its key."""
    parts = {"train": (data.train, data.truth), "test": (data.test, data.test_truth)}
    said = {}
    for split, (source, truth) in parts.items():
        for id, pixels in enumerate(source.sample(len(source)) if source else ()):
            label = data.initial_labels.get(id) if truth is None else data.classes[truth[id]]
            said[int(pixels[0, 0, 0])] = split, label
    return said


def by_split(root, rows, header, cells, folder="{split}", name="{split}.csv", between=","):
    for number, split, _ in rows:
        save(number, root / folder.format(split=split) / f"im {number}.png")
    for own in ("train", "test"):
        lines = [cells(number, split, label) for number, split, label in rows if split == own]
        write(root / name.format(split=own), [header] * bool(header) + lines, between)
    return root


def as_tree(root, rows, folder):
    for number, split, label in rows:
        save(number, root / folder.format(split=split, label=label) / f"{number}.png")
    return root


def bare_ids(root, rows):
    header = "lesion_id", "image_id", "dx", "age"
    by_split(root, rows, header, lambda n, _, y: (n // 2, f"im {n}", y, 40), "{split}_images")
    write(root / "sample_submission.csv", [header, (0, f"im {rows[0][0]}", "ash", 1)])
    return load_table(root)


def file_names_and_a_sole_column(root, rows):
    folder, name = "all/part_{split}", "annotations/{split}.csv"
    by_split(root, rows, ("fname", "wood"), lambda n, _, y: (f"im {n}.png", y), folder, name)
    return load_table(root / "annotations")


def from_above_with_a_total(root, rows):
    by_split(root, rows, ("path", "label"), lambda n, s, y: (f"{root.name}/{s}/im {n}.png", y))
    with (root / "train.csv").open("a") as file:
        file.write("\nTotal,30\n")
    return load_table(root)


def numbers_from_one(root, rows):
    by_split(root, rows, ("id", "target"), lambda n, _, y: (f"im {n}", CLASSES.index(y) + 1))
    return load_table(root, CLASSES)


def a_column_a_class(root, rows):
    def cells(number, split, label):
        yes, no = [("1", "0"), ("1.0", "0.0"), ("1", "")][number % 3]
        return f"im {number}", *(yes if name == label else no for name in CLASSES)

    return load_table(by_split(root, rows, ("image", *CLASSES), cells))


def lists(root, rows):
    by_split(root, rows, None, lambda n, s, y: [f"{s}/im {n}.png {y}"], name="{split}.txt")
    (root / "README.txt").write_text("Thanks to all.")
    return load_table(root)


def a_headless_csv(root, rows):
    by_split(root, rows, None, lambda n, s, y: [f"{s}/im {n}.png", CLASSES.index(y)], between=";")
    return load_table(root, CLASSES)


def a_workbook(root, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheets = {split: book.create_sheet(split.title()) for split in ("train", "test")}
    for sheet in sheets.values():
        sheet.append(["Trees, 2024"])
        sheet.append(["File", "Class"])
    for number, split, label in rows:
        save(number, root / f"photos/{number}.png")
        sheets[split].append([number, label])
    book.save(root / "trees.xlsx")
    return load_table(root / "trees.xlsx")


def metadata(root, rows):
    cells, name = lambda n, _, y: (f"im {n}.png", y), "{split}/metadata.csv"
    return load_folder(by_split(root, rows, ("file_name", "label"), cells, name=name))


def roboflow(root, rows):
    def cells(number, split, label):
        return f"im {number}.png", *(f" {int(name == label)}" for name in CLASSES)

    header = "filename", *(f" {name}" for name in CLASSES)
    return load_folder(by_split(root, rows, header, cells, name="{split}/_classes.csv"))


def coco(root, rows):
    categories = [{"id": 7 * at, "name": name} for at, name in enumerate([*CLASSES, "unused"])]
    for own in ("train", "test"):
        images, annotations = [], []
        for number, _, label in (row for row in rows if row[1] == own):
            save(number, root / f"images/{number}.png")
            images.append({"id": f"i{number}", "file_name": f"{number}.png", "seq_id": number // 3})
            box = {"image_id": f"i{number}", "category_id": 7 * CLASSES.index(label)}
            annotations += [box] * (1 + number % 2)
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"{own}_annotations.json").write_text(json.dumps(content))
    data = load_table(root)
    assert data.classes == CLASSES
    assert data.groups.name(0) == str(int(Path(data.train.key(0)).stem) // 3)
    return data


def doubled(root, rows):
    return load_folder(as_tree(root, rows, "seg_{split}/seg_{split}/{label}"))


def zipped(root, rows):
    as_tree(root, rows, "trees/{split}/{label}")
    file = shutil.make_archive(root / "trees", "zip", root, "trees")
    shutil.rmtree(root / "trees")
    data = load_folder(file)
    assert [*root.iterdir()] == [Path(file)]
    return data


def shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            if isinstance(content, int):
                picture(content).save(encoded := io.BytesIO(), "PNG")
                content = encoded.getvalue()
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def shards_with_masks(root, rows):
    for own in ("train", "test"):
        members = {}
        for number, _, label in (row for row in rows if row[1] == own):
            members |= {f"{number}.mask.png": 255, f"{number}.rgb.png": number}
            members[f"{number}.cls"] = b"%d" % CLASSES.index(label)
        shard(root / f"{own}-0.tar", members)
    return load_webdataset(root, CLASSES)


FORMS = [
    *(bare_ids, file_names_and_a_sole_column, from_above_with_a_total, numbers_from_one),
    *(a_column_a_class, lists, a_headless_csv, a_workbook, metadata, roboflow, coco, doubled),
    *(zipped, shards_with_masks),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items_labels_and_splits(form, seed, tmp_path):
    rng = np.random.default_rng(seed)
    numbers = rng.permutation(250)[: rng.integers(24, 60)].tolist()
    labels = [*CLASSES * 4, *rng.choice(CLASSES, len(numbers) - 12).tolist()]
    splits = [*["train", "test"] * 6, *rng.choice(["train", "test"], len(numbers) - 12).tolist()]
    rows = [*zip(numbers, splits, labels, strict=True)]
    (root := tmp_path / "set").mkdir()
    assert found(form(root, rows)) == {number: (split, label) for number, split, label in rows}


@pytest.fixture
def table(tmp_path):
    """Writes a table with a picture for each of some labels."""

    def made(labels, header="label", name="t.csv"):
        for number in range(len(labels)):
            save(number, tmp_path / f"{number}.png")
        rows = ((f"{n}.png", *np.atleast_1d(label)) for n, label in enumerate(labels))
        return write(tmp_path / name, [("image", *np.atleast_1d(header)), *rows])

    return made


def labels_of(data):
    return [label for _, (_, label) in sorted(found(data).items())]


@pytest.mark.parametrize("between", [" ", ";", ", ", "|", " ; "])
@pytest.mark.parametrize("classes", [None, ["a", "b", "c"]])
def test_tags_are_parted_and_never_become_one_class(between, classes, table):
    file = table([between.join(tags) for tags in ("a", "b", "ab", "cb", "abc")])
    expected = ["a", "b", "a|b", "b|c", "a|b|c"]
    assert labels_of(load_table(file, classes, multilabel=True)) == expected
    with pytest.raises(UserError, match="no class" if classes else r"data\.multilabel=true"):
        load_table(file, classes)


def test_names_of_several_words_stay_whole_or_are_asked_about(table):
    names = ["leaf rust", "healthy", "sooty mould"]
    assert labels_of(load_table(table(names), multilabel=True)) == names
    rots = ["black rot", "bitter rot", "healthy"]
    assert labels_of(load_table(table(rots))) == rots
    assert labels_of(load_table(table(rots), rots, multilabel=True)) == rots
    with pytest.raises(UserError, match=r"one class or several.*data\.classes"):
        load_table(table(rots), multilabel=True)
    cars = [f"{colour} {kind}" for colour in ("red", "blue", "grey") for kind in ("car", "van")]
    assert labels_of(load_table(table(cars))) == cars


def test_numbers_that_fit_either_way_need_the_first_label(table):
    with pytest.raises(UserError, match=r"data\.first_label"):
        load_table(file := table([1, 2, 1]), CLASSES)
    assert labels_of(load_table(file, CLASSES, first_label=1)) == ["ash", "elm tree", "ash"]
    assert labels_of(load_table(file, CLASSES, first_label=0)) == ["elm tree", "yew", "elm tree"]


def test_a_submission_gives_no_labels_and_the_files_that_do_are_named(table, tmp_path):
    table(["a", "b", "a"], name="train.csv")
    assert not load_table(table([0] * 6, name="sample_submission.csv"), ["a", "b"]).initial_labels
    data = load_table(tmp_path)
    assert labels_of(data) == ["a", "b", "a"] and "The labels are from train.csv." in data.remarks


@pytest.mark.parametrize(
    ("header", "cells"),
    [("caption", ["a", "a", "b", "b"]), ("width", [4] * 4), ("q", [0.5] * 4), ("who", [*"abcd"])],
)
def test_a_sole_column_that_is_no_class_gives_no_labels(header, cells, table):
    assert labels_of(load_table(table(cells, header), CLASSES)) == [None] * 4


def test_columns_of_flags_for_several_labels(table):
    file = table([(1, 1, "x"), (0, 0, "y"), ("", "", "z"), ("", "1.0", "z")], ["a", "b", "sex"])
    assert labels_of(load_table(file, ["a", "b"], multilabel=True)) == ["a|b", "none", None, "b"]
    with pytest.raises(UserError, match=r"data\.multilabel=true"):
        load_table(file, ["a", "b"])
    with pytest.raises(UserError, match="-1, which is neither"):
        load_table(table([(1, 0), (-1, 0)], ["a", "b"]), ["a", "b"])


def test_an_id_that_fits_two_files_needs_their_folder(tmp_path):
    for number in range(4):
        save(number, tmp_path / f"photos/{number}.png")
        save(200, tmp_path / f"older/{number}.png")
    file = write(tmp_path / "t.csv", [("id", "label"), *enumerate("abab")])
    with pytest.raises(UserError, match=r"older/0\.png.*data\.images"):
        load_table(file)
    assert labels_of(load_table(file, images=tmp_path / "photos")) == [*"abab"]


@pytest.mark.parametrize(
    "rows",
    [
        [("image_id", "dx"), (0, "ash"), (1, "yew")],
        [("file", "label"), ("0.png", 1), ("1.png", 3)],
        [("id", *CLASSES), (0, 1, 0, 0), (1, "", "", "1.0")],
        [("set/0.png ash",), ("set/1.png yew",)],
    ],
)
def test_existing_labels_come_in_the_forms_of_tables(rows, tmp_path):
    for number in range(5):
        save(number, tmp_path / f"set/{number}.png")
    settings = {"data.labels": write(tmp_path / "given.csv", rows), "train.steps": 1}
    result = deepal.run(
        "linear", tmp_path / "set", classes=CLASSES, out=tmp_path / "r", settings=settings
    )
    assert result.labels == {0: "ash", 1: "yew"}


def test_a_second_view_is_chosen_by_name_and_numbered_files_are_no_views(tmp_path):
    members = {
        f"{n}.{side}.png": 10 * n + at for n in range(2) for at, side in enumerate(["l", "r"])
    }
    with pytest.raises(UserError, match=r"l\.png, r\.png.*data\.image_column"):
        load_webdataset(file := shard(tmp_path / "a.tar", members), CLASSES)
    assert [*found(load_webdataset(file, CLASSES, image_column="r.png"))] == [1, 11]
    plain = shard(tmp_path / "b.tar", {f"cat.{n}.png": n for n in range(3)})
    assert [*found(load_webdataset(plain, CLASSES))] == [0, 1, 2]


def test_dead_links_keep_their_class_and_are_named(photos, tmp_path):
    (photos / "train/green").mkdir()
    (photos / "train/green/0.png").symlink_to(tmp_path / "nowhere.png")
    data = load_folder(photos)
    assert "green" in data.classes and "train/green/0.png" in " ".join(data.remarks)
    settings = {"train.steps": 1}
    deepal.run("linear", photos, budget=41, initial=41, out=tmp_path / "run", settings=settings)
    assert len(RunFolder(tmp_path / "run").left_out) == 1


def test_an_unlabelled_test_folder_is_no_class(tmp_path):
    as_tree(tmp_path, [(n, "train", CLASSES[n % 3]) for n in range(6)], "{split}/{label}")
    save(9, tmp_path / "test/images/9.png")
    data = load_folder(tmp_path)
    assert (data.classes, len(data.train), data.test) == (CLASSES, 6, None)


def test_sparks_leftovers_are_passed_over_and_subsets_are_not_merged(tmp_path):
    def parquet(name, number):
        save(number, tmp_path / f"{number}.png")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"path": [str(tmp_path / f"{number}.png")]}), tmp_path / name)

    parquet("spark/part-0.parquet", 0)
    parquet("spark/_temporary/0/part-1.parquet", 1)
    for path in ("spark", "spark/**/*.parquet"):
        assert [*found(load_table(tmp_path / path, CLASSES))] == [0]
    parquet("hub/full/train-00000-of-00001.parquet", 2)
    parquet("hub/cropped/train-00000-of-00001.parquet", 3)
    with pytest.raises(UserError, match="subsets cropped, full"):
        load_table(tmp_path / "hub", CLASSES)
    assert [*found(load_table(tmp_path / "hub/full", CLASSES))] == [2]


@pytest.mark.parametrize("is_infrared", [True, False])
def test_a_fourth_band_is_judged_for_the_whole_data_set(is_infrared, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(20, 120, (8, 8, 8, 4), np.uint8)
    if not is_infrared:  # Cut-outs, one of them with a veil.
        pixels[1:, ..., 3] = np.arange(8) // 4 * 255
    for number, one in enumerate(pixels):
        (tmp_path / f"set/train/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(one).save(tmp_path / f"set/train/{number % 2}/{number}.png")
    first = load_folder(tmp_path / "set").train.sample(1)[0].permute(1, 2, 0).numpy()
    assert (first == pixels[0, ..., :3]).all() == is_infrared
    result = deepal.run(
        "linear", tmp_path / "set", out=tmp_path / "run", settings={"train.steps": 1}
    )
    about = json.loads(deepal.export(result, out=tmp_path / "m").with_suffix(".json").read_text())
    assert about["decoder"]["alpha"] is not is_infrared


def test_each_new_format_refuses_what_is_past_its_limit(tmp_path, monkeypatch):
    for name in ("a.json", "a.xlsx"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(300_000_000)
        with pytest.raises(UserError, match="the limit is 250,000,000"):
            load_table(tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(2_000_000))
        for number in range(66_000):
            archive.writestr(f"{number}", b"")
    monkeypatch.setenv("DEEPAL_CACHE_GB", "0.001")
    with pytest.raises(UserError, match="unpacks to 2,000,000 bytes"):
        load_folder(tmp_path / "a.zip")
    monkeypatch.setattr("deepal.data.archives.MOST_MEMBERS", 66_000)
    with pytest.raises(UserError, match="has 66,001 files"):
        load_folder(tmp_path / "a.zip")


def test_a_zip_puts_nothing_outside_the_cache(photos, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.png", "../../../../b.png", f"{tmp_path}/c.png"):
            archive.writestr(zipfile.ZipInfo(name), (photos / "train/red/00.png").read_bytes())
    before = {*tmp_path.rglob("*.png")}
    load_folder(tmp_path / "a.zip", CLASSES, cache=tmp_path / "own")
    assert all(tmp_path / "own" in file.parents for file in {*tmp_path.rglob("*.png")} - before)


def test_metadata_gives_only_clear_labels_and_leaves_the_class_folders_theirs(tmp_path):
    rows = [(n, ("train", "test")[n // 4], CLASSES[n % 2]) for n in range(6)]
    as_tree(tmp_path, rows, "{split}/{label}")
    expected = {number: (split, label) for number, split, label in rows}
    for column, cell in (("location", lambda n, _: "ab"[n // 2]), ("label", lambda _, y: y)):
        lines = [(f"{y}/{n}.png", cell(n, y)) for n, _, y in rows[:4]]
        write(tmp_path / "train/metadata.csv", [("file_name", column), *lines])
        assert found(load_folder(tmp_path)) == expected
    write(tmp_path / "train/metadata.csv", [("file_name", "label"), lines[0], (lines[1][0], "ash")])
    with pytest.raises(UserError, match=r"data\.label_column=false"):
        load_folder(tmp_path, CLASSES)
    assert found(load_folder(tmp_path, label_column=False)) == expected


def test_a_column_is_not_taken_for_labels_by_chance(table, tmp_path):
    header = ["Finding Labels", "Spacing[x", "y]"]
    assert labels_of(load_table(table([("a", 0.1, 0.1), ("b", 0.2, 0.2)], header))) == ["a", "b"]
    assert labels_of(load_table(table([0, 1, 0, 1], "rotation"), CLASSES)) == [None] * 4
    write(
        tmp_path / "s/train.csv",
        [("path", "flash", "label"), ("../0.png", 0, 1), ("../1.png", 0, 0)],
    )
    write(tmp_path / "s/test.csv", [("path", "flash"), ("../2.png", 1), ("../3.png", 1)])
    write(tmp_path / "s/pixels.csv", [("p0", "p1"), (3, 4)])
    assert load_table(tmp_path / "s").test is None


@pytest.mark.parametrize("names", [[*"ABXY"], ["key", "lock", "set"], ["arrow", "bow", "target"]])
def test_a_class_with_its_own_column_may_have_any_name(names, table):
    file = table(np.eye(len(names), dtype=int), names)
    assert labels_of(load_table(file)) == labels_of(load_table(file, names)) == names


def test_an_id_never_means_a_mask_or_an_image_of_another_split(tmp_path):
    for number in range(3):
        save(200, tmp_path / f"train_masks/{number}.png")
        save(100, tmp_path / f"test/{number}.png")
    save(0, tmp_path / "train/0.png")
    save(1, tmp_path / "train/1.png")
    data = load_table(write(tmp_path / "train.csv", [("id", "label"), *enumerate("aba")]))
    assert [*data.train.keys] == ["train/0.png", "train/1.png", "2"]


def test_further_fields_of_a_list_are_a_split_or_are_refused(tmp_path):
    rows = [(0, "train", "ash"), (1, "train", "yew"), (2, "test", "ash")]
    as_tree(tmp_path, rows, "all")
    file = write(tmp_path / "a.csv", [(f"all/{n}.png", y, split) for n, split, y in rows])
    assert found(load_table(file)) == {number: (split, y) for number, split, y in rows}
    for between in "\t ":
        with pytest.raises(UserError, match="Give it a header"):
            load_table(write(tmp_path / "b.txt", [("all/0.png", "ash", 0, 32, 44)], between))


def test_a_shards_members_are_views_only_where_they_recur(tmp_path):
    views = {
        f"{n}.{end}": 10 * n + at for n in range(3) for at, end in enumerate(["png", "view2.png"])
    }
    views["7.mask.png"] = 70
    assert [*found(load_webdataset(shard(tmp_path / "a.tar", views), CLASSES))] == [0, 10, 20]
    names = ["1.jpg", "1.png", "img.flower.0.jpg", "img.flower.1.jpg", "2.png", "3.png"]
    plain = shard(tmp_path / "b.tar", {name: n for n, name in enumerate(names)})
    assert len(load_webdataset(plain, CLASSES).train) == 6


def test_a_hub_sets_own_class_names_are_never_parted(tmp_path):
    names = ["golden retriever", "labrador retriever", "tench, Tinca tinca", "pug"]
    about = {"info": {"features": {"label": {"names": names}}}}
    for split, numbers in (("train", [0, 1, 2]), ("test", [1])):
        paths = [str(tmp_path / f"{split}{number}.png") for number in numbers]
        [picture(number).save(path) for number, path in enumerate(paths)]
        rows = pa.table(
            {"image": paths, "label": numbers}, metadata={"huggingface": json.dumps(about)}
        )
        (tmp_path / f"hub/{split}").mkdir(parents=True)
        pq.write_table(rows, tmp_path / f"hub/{split}/{split}-00000-of-00001.parquet")
    assert load_table(tmp_path / "hub").classes == names


def test_a_contests_zip_is_a_table_too(table, tmp_path):
    file = table(["a", "b"], name="sample_subset.csv")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in (file.name, "0.png", "1.png"):
            archive.write(tmp_path / name, name.replace("sample_subset", "train"))
    assert labels_of(load_table(file)) == labels_of(load_table(tmp_path / "all.zip")) == ["a", "b"]


def test_a_trailing_separator_is_no_class(tmp_path):
    for number in range(2):
        save(number, tmp_path / f"{number}.png")
    rows = [("image", "ash", "yew", ""), ("0.png", 1, 0, ""), ("1.png", 0, 1, "")]
    data = load_table(write(tmp_path / "t.csv", rows))
    assert [*data.classes] == labels_of(data) == ["ash", "yew"]
