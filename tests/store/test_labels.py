import json

import pytest

from deepal import UserError
from deepal.store.labels import LabelLog


def line(id, label, **more):
    return {"id": id, "key": str(id), "label": label, "round": 0, **more}


def test_the_last_line_for_an_id_wins(tmp_path):
    path = tmp_path / "labels.jsonl"
    LabelLog(path).append([line(1, "cat"), line(2, "cat"), line(3, None, status="skipped")])
    LabelLog(path).append([line(1, "猫\u2028"), line(2, None, status="undone")])
    assert LabelLog(path).labels == {1: "猫\u2028"}
    assert LabelLog(path).settled == {1, 3}


def test_a_line_torn_at_any_byte_is_dropped_and_the_log_goes_on(tmp_path):
    path = tmp_path / "labels.jsonl"
    first, second = (json.dumps(line(id, "é"), ensure_ascii=False).encode() for id in (1, 2))
    for cut in range(len(second) + 1):
        path.write_bytes(first + b"\n" + second[:cut])
        LabelLog(path).append([line(3, "dog")])
        ids = [json.loads(text)["id"] for text in path.read_bytes().splitlines()]
        assert ids == ([1, 2, 3] if cut == len(second) else [1, 3])


def test_a_damaged_line_in_the_middle_is_named_and_left_alone(tmp_path):
    path = tmp_path / "labels.jsonl"
    text = f"{json.dumps(line(1, 'cat'))}\n{{oops\n{json.dumps(line(2, 'cat'))}\n"
    path.write_text(text)
    with pytest.raises(UserError, match="line 2"):
        LabelLog(path)
    assert path.read_text() == text
