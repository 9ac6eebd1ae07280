import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import deepal
from deepal.data import load_folder, load_table, load_webdataset
from deepal.errors import UserError
from deepal.store import RunFolder
from tests.packing import KINDS, packed, rows_of, write_tar

QUICK = "model=linear", "train.steps=20", "loop.initial=6", "loop.batch=4", "out=run"


def loaded(settings):
    load = load_table if settings[0] == "data=table" else load_webdataset
    return load(settings[1].partition("=")[2])


def keys(source):
    return [source.key(id) for id in range(len(source))]


def table(path):
    return [*csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())]


def labels(root):
    run = RunFolder(root)
    return {run.key(id): label for id, label in run.log.labels.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_gives_the_folders_pixels_labels_and_splits(kind, photos):
    plain, data = load_folder(photos), loaded(packed(photos, kind))
    assert data.classes == plain.classes
    assert [*data.truth, *data.test_truth] == [*plain.truth, *plain.test_truth]
    for ours, theirs in ((data.train, plain.train), (data.test, plain.test)):
        ids = np.random.default_rng(0).permutation(len(theirs))
        assert keys(ours) == keys(theirs) and ours.fetch(ids).equal(theirs.fetch(ids))


@pytest.mark.parametrize("kind", ["csv", "parquet", "tar"])
def test_every_command_works_on_it(kind, photos, cli, tmp_path, siglip):
    data, model = packed(photos, kind), ("model=siglip2", f"model.pretrained={siglip[0]}")
    path = data[1].partition("=")[2]
    assert cli("run", *data, *model, *QUICK[2:], "loop.budget=10")[0] == 0
    assert cli("search", "run", "a red thing", "--out", "found.csv")[0] == 0
    assert {row["key"] for row in table(tmp_path / "found.csv")} <= {r[0] for r in rows_of(photos)}
    assert cli("predict", "run", path, "--out", "a.csv")[0] == 0
    assert cli("predict", "run", photos, "--out", "b.csv")[0] == 0
    a, b = ({r["key"]: r["label"] for r in table(tmp_path / n)} for n in ("a.csv", "b.csv"))
    assert a == b and len(a) == 50
    own, given = deepal.evaluate("run"), deepal.evaluate("run", path)
    assert own.figures == pytest.approx(given.figures, abs=1e-3) and own.figures["items"] == 10
    assert cli("finish", "run", "--error", "0.2", "--out", "done")[0] == 0
    done = table(tmp_path / "done/labels.csv")
    assert len(done) == 40 and all(r["label"] in r["key"] for r in done if r["source"] == "human")
    assert cli("report", "run")[0] == cli("status", "run")[0] == 0


@pytest.mark.parametrize("kind", ["csv", "parquet", "base64"])
def test_labels_stay_with_their_images_as_rows_come_and_go(kind, photos, cli, tmp_path):
    words = "run", *packed(photos, kind, labels=False), *QUICK, "loop.budget=18"
    assert "Waiting" in cli(*words)[1]
    sheet = tmp_path / "run/rounds/000/query.csv"
    said = {row["key"]: row["key"].split("/")[1] for row in table(sheet)}
    sheet.write_text("key,label\n" + "\n".join(map(",".join, said.items())))
    assert cli(*words)[0] == 0 and labels(tmp_path / "run") == said

    asked = {*said, *(row["key"] for row in table(tmp_path / "run/rounds/001/query.csv"))}
    moved, spare = min(said), min({r[0] for r in rows_of(photos) if r[1] == "train"} - asked)
    (photos / spare).unlink()
    (photos / moved).rename(photos / "train/red/moved.png")
    shutil.copy(photos / "test/red/00.png", photos / "train/blue/+.png")
    packed(photos, kind, labels=False)
    assert "1 added, 1 removed, 1 renamed" in cli(*words)[2]
    assert cli(*words, "accept_changes=true")[0] == 0
    said["train/red/moved.png"] = said.pop(moved)
    assert labels(tmp_path / "run") == said


def test_hugging_faces_class_numbers_get_their_names(photos, tmp_path):
    images = [{"bytes": f.read_bytes(), "path": "a.png"} for f in sorted(photos.glob("test/*/*"))]
    about = {"info": {"features": {"label": {"names": ["z", "unused", "a"]}}}}
    rows = pa.table({"image": images, "label": [0] * 5 + [2] * 4 + [-1]})
    pq.write_table(
        rows.replace_schema_metadata({"huggingface": json.dumps(about)}), tmp_path / "t.pq"
    )
    data = load_table(tmp_path / "t.pq")
    assert data.classes == ["z", "unused", "a"] and data.truth is None
    assert data.initial_labels == dict(enumerate("zzzzzaaaa"))
    assert keys(data.train) == [f"t.pq#{row}" for row in range(10)]  # Their names are all alike.


def test_lists_of_labels_need_multilabel(photos):
    cells = [["red"], ["red", "blue"], [], ["blue"]]
    rows = ({"file": f"train/red/0{n}.png", "tags": cell} for n, cell in enumerate(cells))
    (path := photos / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match=r"data\.multilabel=true"):
        load_table(path)
    from deepal.data.relabel import for_task

    data = for_task(load_table(path, multilabel=True), True)
    assert data.classes == ["blue", "red"]
    assert data.truth.tolist() == [[0, 1], [1, 1], [0, 0], [1, 0]]


def test_a_shards_labels_come_from_cls_and_json_and_masks_are_passed_over(photos, tmp_path):
    a, b, c = (file.read_bytes() for file in sorted(photos.glob("test/red/*"))[:3])
    members = [("1.cls", b"1"), ("1.png", a), ("1.mask.png", c), ("2.png", b)]
    write_tar(tmp_path / "s/00.tar", [*members, ("2.json", b'{"label": 0}')])
    write_tar(tmp_path / "s/01.tar", [("3.png", c), ("3.cls", b"1\n")])
    data = load_webdataset(f"{tmp_path}/s/{{00..01}}.tar", ["cat", "dog"])
    assert keys(data.train) == ["1.png", "2.png", "3.png"] and data.truth.tolist() == [1, 0, 1]
    with pytest.raises(UserError, match=r"02\.tar does not exist"):
        load_webdataset(f"{tmp_path}/s/{{00..02}}.tar")


@pytest.mark.parametrize("cut", [700, 2048 + 512])
def test_a_shard_that_breaks_off_is_refused(cut, photos):
    path = packed(photos, "tar")[1].partition("=")[2]
    shard = photos.parent / "photos-tar/0001.tar"
    shard.write_bytes(shard.read_bytes()[:cut])
    with pytest.raises(UserError, match=r"0001\.tar is no whole"):
        load_webdataset(path)


def test_a_shard_that_changes_under_a_run_is_not_taken_for_damage(photos):
    data = loaded(packed(photos, "tar"))
    data.train.reader._kept.clear()
    (photos.parent / "photos-tar/0001.tar").write_bytes(bytes(50_000))
    with pytest.raises(UserError, match="has changed since it was indexed"):
        data.train.fetch(np.arange(40))
    assert not data.train.damaged


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,2", "no clear image column. Its columns are: a, b"),
        ("file,url\nx,y", "no clear image column. Its columns are: file, url"),
        ("path,class,category\nx,y,z", "no clear label column"),
        ("path,label\ntrain/red/00.png,a\n,b", "row 2 names no image"),
        ("path,label\ntrain/red/00.png,a\ntrain/red/00.png,b", "is in two rows"),
        ("path,label\n", "hold no images"),
        ("path,label\ntrain/red/0\x000.png,a", "red/0\ufffd0.png: it is gone"),
        ("red/00\nred/01", "without a header needs a path and its class"),
        ("Id,Target\n00a1-bb,0\n00a2-bb,1", "must name one file"),
    ],
)
def test_an_unclear_table_is_refused(text, said, photos):
    (photos / "t.csv").write_text(text)
    with pytest.raises(UserError, match=said):
        load_table(photos / "t.csv")


def test_labels_that_look_like_numbers_stay_as_typed(photos):
    (photos / "t.csv").write_text("path\tlabel\n./train/red/00.png\t007\ntrain\\red\\01.png\t1.10")
    data = load_table(photos / "t.csv")
    assert data.classes == ["007", "1.10"]
    assert keys(data.train) == ["train/red/00.png", "train/red/01.png"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "tar"])
def test_python_tells_the_form_from_the_path(kind, photos, tmp_path):
    choice, path = (word.partition("=")[2] for word in packed(photos, kind))
    deepal.run("linear", path, budget=20, out=tmp_path / "run", settings={"train.steps": 5})
    assert RunFolder(tmp_path / "run").config.choices.data == choice


def written(photos, header, *cells, name="t.csv"):
    rows = (f"train/red/{n:02d}.png,{cell}" for n, cell in enumerate(cells))
    (photos / name).write_text("\n".join([header, *rows]))
    return photos / name


def said(data):
    given = data.initial_labels or dict(enumerate(np.array(data.classes)[data.truth].tolist()))
    return [given.get(id) for id in np.argsort(keys(data.train)).tolist()]


@pytest.mark.parametrize(
    ("cells", "options", "meant"),
    [
        (["0.0", "1.0", "-1.0", ""], {"classes": ["a", "b"]}, ["a", "b", None, None]),
        (["a", "NA", "b"], {}, ["a", None, "b"]),
        (["EU", "NA"], {"classes": ["EU", "NA"]}, ["EU", "NA"]),
        (["-1", "0", "1"], {"classes": [-1, 0, 1]}, ["-1", "0", "1"]),
        ([' "a"', ' "b"\n,\n,'], {}, ["a", "b"]),
        (["a\ntrain/red/09.png", "b"], {}, ["a", "b", None]),
        (["\"['b', 'a']\"", "[]"], {"multilabel": True}, ["a|b", "none"]),
        (['"[0, 1, 0]"', '"[1, 0, 1]"'], {"multilabel": True, "classes": [*"abc"]}, ["b", "a|c"]),
    ],
)
def test_labels_as_other_programs_write_them(cells, options, meant, photos):
    assert said(load_table(written(photos, "path,label", *cells), **options)) == meant


@pytest.mark.parametrize("header", ["path,label,set,split", "path,label,set,partition"])
def test_a_split_is_found_beside_columns_that_only_sound_like_one(header, photos):
    data = load_table(written(photos, header, "a,x,train", "b,y,train", "a,x,Test"))
    assert keys(data.test) == ["train/red/02.png"] and len(data.train) == 2


def test_a_paths_top_folder_is_its_split_and_a_lone_split_is_the_pool(photos):
    rows = "\n".join(["path,label", *(f"{key},{name}" for key, _, name in rows_of(photos))])
    (photos / "t.csv").write_text(rows)
    assert keys(load_table(photos / "t.csv").test) == keys(load_folder(photos).test)
    data = load_table(written(photos, "path,label", "a", "b", name="blood_test.csv"))
    assert len(data.train) == 2 and data.test is None


def test_a_plain_tar_of_a_folder_reads_as_that_folder(photos, tmp_path):
    a, b, c = (file.read_bytes() for file in sorted(photos.glob("test/red/*"))[:3])
    members = [("red/2024.01.05.png", a), ("blue/2024.01.06 10.30.png", b), ("x.png", c)]
    write_tar(tmp_path / "s/0.tar", [("x.cls", b"blue"), *members])
    assert said(load_webdataset(tmp_path / "s", ["red", "blue"])) == ["blue", "red", "blue"]
    everything = [(f"photos/{key}", (photos / key).read_bytes()) for key, *_ in rows_of(photos)]
    write_tar(tmp_path / "whole/0.tar", everything)
    data = load_webdataset(tmp_path / "whole")
    assert said(data) == said(load_folder(photos)) and len(data.test) == 10


def test_a_column_that_json_lines_has_only_later_counts(photos, monkeypatch):
    monkeypatch.setattr("deepal.data.scanners.table_files.JSON_BYTES", 1)
    rows = [{"image": "train/red/00.png"}, {"image": "train/red/01.png", "label": "a"}]
    (photos / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert said(load_table(photos / "t.jsonl", ["a", "b"])) == [None, "a"]


@pytest.mark.parametrize("absolute", [False, True])
def test_existing_labels_name_a_tables_images_by_either_path(absolute, photos, cli, tmp_path):
    own, theirs = (f"{photos}/", "") if absolute else ("", f"{photos}/")
    (photos / "t.csv").write_text(
        "\n".join(["path", *(own + row[0] for row in rows_of(photos)[10:])])
    )
    (tmp_path / "mine.csv").write_text(f"key,label\n{theirs}train/red/03.png,red")
    data = "data=table", "data.path=photos/t.csv", "data.classes=[red,blue]", "data.labels=mine.csv"
    assert cli("run", *data, *QUICK)[0] == 0
    assert labels(tmp_path / "run") == {f"{own}train/red/03.png": "red"}


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["['b' 'a c']", "['b']"], ["a c|b", "b"]),
        (["[1 0 1]", "[0 1 0]"], ["0|2", "1"]),
        (["[1. 0.]", "[0. 1.]"], ["0", "1"]),
        (["\"[np.str_('a'), np.str_('b')]\"", '"[b, a]"'], ["a|b", "a|b"]),
    ],
)
def test_lists_as_numpy_writes_them(cells, meant, photos):
    assert said(load_table(written(photos, "path,label", *cells), multilabel=True)) == meant


@pytest.mark.parametrize("kind", ["labels.csv", "train_test.csv", "absolute.csv", "tar"])
@pytest.mark.parametrize(("train", "test"), [("cars_train", "cars_test"), ("q/train", "q/Test")])
def test_splits_are_found_in_keys_as_in_a_folder(kind, train, test, photos):
    for old, new in (("train", train), ("test", test)):
        (photos / new).parent.mkdir(exist_ok=True)
        (photos / old).rename(photos / new)
    files = {file.relative_to(photos).as_posix(): file for file in sorted(photos.rglob("*.png"))}
    if kind == "tar":
        write_tar(photos / "0.tar", [(key, file.read_bytes()) for key, file in files.items()])
    else:
        rows = (f"{f if kind == 'absolute.csv' else k},{f.parent.name}" for k, f in files.items())
        (photos / kind).write_text("\n".join(["path,label", *rows]))
    data = load_webdataset(photos) if kind == "tar" else load_table(photos / kind)
    assert data.truth.tolist() == [0] * 20 + [1] * 20
    assert len(data.test) == 10 and all(f"{test}/" in key for key in keys(data.test))


@pytest.mark.parametrize("shared", ["", "all/"])
def test_a_class_that_is_named_like_a_split_is_a_class(shared, photos):
    files = {
        f"{shared}{n}/{m}.png": photos / f"train/red/0{m}.png"
        for m, n in enumerate(["control", "test"] * 2)
    }
    write_tar(photos / "s/0.tar", [(key, file.read_bytes()) for key, file in files.items()])
    for key, file in files.items():
        (photos / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, photos / key)
    (photos / "t.csv").write_text(
        "\n".join(["path,label", *(f"{k},{k.split('/')[-2]}" for k in files)])
    )
    for data in (load_table(photos / "t.csv"), load_webdataset(photos / "s", ["control", "test"])):
        assert data.test is None and data.truth.tolist() == [0, 1, 0, 1]


def test_a_shard_goes_by_its_members_bytes_and_counts_the_rest(photos, tmp_path):
    a, b = (file.read_bytes() for file in sorted(photos.glob("test/red/*"))[:2])
    write_tar(tmp_path / "s/0.tar", [("1.png", a), ("2.img", b), ("1.txt", b"a"), ("1.mask", b)])
    for _ in ("indexed", "from the cache"):
        data = load_webdataset(tmp_path / "s", ["a", "b"])
        assert keys(data.train) == ["1.png", "2.img"]
        assert "Passed over 2 files that are not read as images: 1 .txt, 1 .mask." in data.remarks


def test_the_columns_are_named_and_a_coordinate_is_no_label(photos):
    data = load_table(written(photos, "filename,x,y", "1,10", "2,20"), ["a", "b"])
    assert data.truth is None and not data.initial_labels
    assert 'the column "filename", and no column has labels.' in data.remarks[0]


def test_partitions_give_their_columns(photos):
    rows = [{"path": f"{photos}/{k}", "split": s, "label": c} for k, s, c in rows_of(photos)]
    pq.write_to_dataset(pa.Table.from_pylist(rows), photos, partition_cols=["split", "label"])
    data = load_table(photos)
    assert said(data) == said(load_folder(photos)) and len(data.test) == 10


def test_a_label_in_a_misread_code_page_is_refused_with_the_cure(photos):
    path = written(photos, "path,label", "猫", "犬")
    path.write_bytes(path.read_text().encode("cp932"))
    with pytest.raises(UserError, match="save it as UTF-8"):
        load_table(path, ["猫", "犬"])


def test_a_label_that_is_corrected_in_a_whole_table_is_measured_again(photos, cli, tmp_path):
    words = "run", *packed(photos, "csv"), *QUICK, "loop.audit=10", "loop.budget=24"
    assert cli(*words)[0] == 0
    run, other = RunFolder(tmp_path / "run"), {"red": "blue", "blue": "red"}
    assert run.figures["audit_accuracy"] == 1
    audit = {*map(run.key, run.audit)}
    rows = (f"{k},{s},{other[c] if k in audit else c}" for k, s, c in rows_of(photos))
    (photos / "rows.csv").write_text("\n".join(["path,split,label", *rows]))
    assert cli(*words, "accept_changes=true")[0] == 0
    assert RunFolder(tmp_path / "run").figures["audit_accuracy"] == 0


def test_evaluate_reads_a_data_set_as_the_run_does_after_names_are_swapped(photos, cli):
    data = packed(photos, "csv")
    assert cli("run", *data, *QUICK, "loop.budget=14")[0] == 0
    swaps = ("red", "x"), ("blue", "red"), ("x", "blue")
    assert cli("classes", "run", *(word for pair in swaps for word in ("--rename", *pair)))[0] == 0
    for path in (None, photos, photos / "rows.csv"):
        assert deepal.evaluate("run", path).figures["accuracy"] == 1
    rows = [
        {"file_name": k.partition("/")[2], "label": c} for k, s, c in rows_of(photos) if s == "test"
    ]
    (photos / "test/metadata.jsonl").write_text("\n".join(map(json.dumps, rows[2:])))
    figures = deepal.evaluate("run", photos / "test").figures
    assert (figures["items"], figures["accuracy"]) == (10, 1)  # two go by their class folders


@pytest.mark.parametrize(
    ("folders", "column", "pool", "tested"),
    [
        (["a/train", "a/test", "b/train", "b/test"], "", [0, 2], [1, 3]),
        (["images/unlabeled", "images/more", "images/test"], "", [0, 1], [2]),
        (["train_station", "test_track", "Val_Thorens"], "", [0, 1, 2], []),
        (["train", "test_tube", "dev_board"], "", [0, 1, 2], []),
        (["train", "val", "test"], "pool", [0, 1, 2], []),
    ],
)
def test_only_clear_folders_are_splits(folders, column, pool, tested, photos, tmp_path):
    paths = [f"{folder}/{n}.png" for n, folder in enumerate(folders)]
    for n, path in enumerate(paths):
        (tmp_path / path).parent.mkdir(parents=True)
        shutil.copy(photos / f"train/red/0{n}.png", tmp_path / path)
    rows = (f"{path},{'ab'[n > 0]},{column}" for n, path in enumerate(paths))
    (tmp_path / "t.csv").write_text("\n".join(["path,label,split", *rows]))
    data = load_table(tmp_path / "t.csv")
    assert keys(data.train) == [paths[n] for n in pool]
    assert keys(data.test or []) == [paths[n] for n in tested]


def test_a_class_folder_called_test_is_no_split_beside_numbered_labels(photos):
    root = photos / "train"
    (root / "red").rename(root / "test")
    lines = [f"{f.parent.name}/{f.name},{int(f.parent.name == 'test')}" for f in root.glob("*/*")]
    (root / "t.csv").write_text("\n".join(["path,label", *lines]))
    data = load_table(root / "t.csv")
    assert data.test is None and np.bincount(data.truth).tolist() == [20, 20]


def test_other_split_columns_count_and_odd_words_are_told_of(photos):
    lines = [",".join(row).replace(",test,", ",PublicTest,") for row in rows_of(photos)]
    (photos / "a.csv").write_text("\n".join(["path,Usage,label", *lines]))
    assert len(load_table(photos / "a.csv").test) == 10
    lines = [f"{key},coco_val2017,{name}" for key, _, name in rows_of(photos)]
    (photos / "c.csv").write_text("\n".join(["path,dataset,label", *lines]))
    assert len(load_table(photos / "c.csv").test) == 10
    (photos / "b.csv").write_text("path,split,label\ntrain/red/00.png,2,Red\ntest/red/01.png,2,red")
    said = " ".join(load_table(photos / "b.csv").remarks)
    assert "split is not train, val or test" in said and '"Red" and "red" are two' in said


def test_a_cell_is_corrected_after_the_table_was_completed(photos, cli, tmp_path):
    def run(said):
        lines = [f"{key},{name}" for key, name in said.items()]
        (photos / "t.csv").write_text("\n".join(["path,label", *lines]))
        words = "data=table", f"data.path={photos / 't.csv'}", "loop.budget=39"
        assert cli("run", *words, *QUICK, "accept_changes=true")[0] == 0
        return labels(tmp_path / "run")

    whole = {key: name for key, split, name in rows_of(photos) if split == "train"}
    first = next(iter(run(whole | {"train/red/19.png": ""})))
    assert run(whole)[first] == "blue"
    assert run(whole | {first: "red"})[first] == "red"
    assert run(whole | {"train/red/19.png": ""})[first] == "blue"
