"""Whichever library writes a file, a full disk is an OSError that names it."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from matplotlib.figure import Figure

from deepal.runtime import atomic
from deepal.runtime.keys import write_batches
from deepal.store.checkpoints import save_weights
from deepal.store.event_log import EventLog
from deepal.store.events import Stopped
from deepal.store.tables import write_csv


def plot(path):
    (figure := Figure()).add_subplot().plot([1, 2])
    with atomic.replacing(path) as scratch:
        figure.savefig(scratch)


def arrow(path):
    batch = pa.record_batch({"id": range(1000)})
    write_batches(path, batch.schema, [batch])


WRITERS = {
    "curve.png": plot,
    "curve.pdf": plot,
    "small.npy": lambda path: atomic.write_array(path, np.zeros(50)),
    "large.npy": lambda path: atomic.write_array(path, np.zeros(50_000)),
    "keys.arrow": arrow,
    "model.safetensors": lambda path: save_weights(path, {"weight": torch.zeros(1000)}),
    "table.csv": lambda path: write_csv(path, ["id"], ([id] for id in range(1000))),
    "events.jsonl": lambda path: EventLog(path).append([Stopped("why" * 1000)]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_names_the_file(name, full_disk, tmp_path):
    with pytest.raises(OSError) as raised, full_disk(300):
        WRITERS[name](tmp_path / name)
    assert raised.value.filename == str(tmp_path / name)
    assert not [*tmp_path.glob(".*")]


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), atomic.replacing(tmp_path / "out"):
        (tmp_path / "absent").read_text()
