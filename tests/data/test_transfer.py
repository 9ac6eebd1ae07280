import numpy as np
import torch

from deepal.data import ArraySource
from deepal.data.transfer import DeviceResident, stream_to

IMAGES = np.random.default_rng(0).integers(256, size=(1000, 24, 24, 3), dtype=np.uint8)


def test_streamed_chunks_arrive_whole_while_the_device_is_busy(device):
    chunks = ArraySource(IMAGES).stream(np.array_split(np.arange(1000), 37))
    side = 2048 if device.type == "cuda" else 8
    busy, sums = torch.randn(side, side, device=device), []
    for _, items in stream_to(device, chunks):
        busy = (busy @ busy).tanh()  # Lets the host run ahead, as a real trunk does.
        sums.append(items.sum(dim=(1, 2, 3)))
    assert torch.cat(sums).tolist() == IMAGES.sum(axis=(1, 2, 3)).tolist()


def test_resident_items_are_read_when_first_fetched_and_only_once(device):
    class Noted(ArraySource):
        def fetch(self, ids):
            read.extend(ids.tolist())
            return super().fetch(ids)

    read, source = [], Noted(IMAGES)
    resident = DeviceResident(source, device)
    assert not read
    assert resident.item_bytes == source.item_bytes and "rows" not in vars(resident)
    read.clear()
    for ids in ([5, 7, 5], [7, 9], [9, 5]):
        assert resident.fetch(np.array(ids)).permute(0, 2, 3, 1).tolist() == IMAGES[ids].tolist()
    assert read == [5, 7, 9]


def test_resident_items_stay_bytes_on_the_device(device):
    ids = np.array([999, 3, 3])
    items = DeviceResident(ArraySource(IMAGES), device).fetch(ids)
    assert (items.device, items.dtype) == (device, torch.uint8)
    assert items.permute(0, 2, 3, 1).tolist() == IMAGES[ids].tolist()
