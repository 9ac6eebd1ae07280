"""Items of a torch `Dataset`, which may be tensors, arrays, images, tuples or dicts."""

import multiprocessing
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, tee
from pathlib import Path
from timeit import repeat
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from deepal.data.arrays import channels_first
from deepal.data.decoder import Decoder, Stored, of_image, opened, usual_range
from deepal.data.source import Source, class_names, spread
from deepal.data.survey import WITH_ALPHA, is_transparency
from deepal.errors import UserError
from deepal.records import Ids
from deepal.runtime.launched import cores
from deepal.runtime.seeds import seeded

INPUT_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "features", "data")
LABEL_KEYS = ("label", "labels", "y", "target", "targets")
SURVEYED = 64  # How many images decide the value range, and whether the set is grey.
TRIED = 16  # Even a flip shows in so many items.
SLOW_S, MOST_WORKERS = 5e-4, 8
CPU = torch.device("cpu")


@dataclass(frozen=True)
class PillowDecoder:
    """Decodes a data set's Pillow images as their files would be decoded.

    decoder: None gives the values as they are stored. grey: whether they have one channel.
    """

    decoder: Decoder | None
    grey: bool

    @classmethod
    def for_sample(cls, sample: Sequence[Image.Image]) -> Self:
        deep = [values for image in sample if (values := _stored(image).values) is not None]
        grey = all(map(_is_grey, sample))
        alpha = is_transparency(image for image in sample if image.mode in WITH_ALPHA)
        return cls(Decoder(usual_range(deep) if deep else None, alpha), grey)

    def __call__(self, image: Image.Image) -> Tensor:
        """[C, H, W], of 8 bits."""
        if self.decoder is None:
            return channels_first(torch.from_numpy(np.array(image))[None])[0]
        if self.grey and not _is_grey(image):
            raise UserError(
                f"The data set's images are grey, but one has the mode {image.mode}. "
                'Give it a transform that converts them all to "RGB", or to "L".'
            )
        shown = self.decoder.picture(_stored(image))
        pixels = np.atleast_3d(np.array(shown.convert("L") if self.grey else shown))
        return torch.from_numpy(pixels).permute(2, 0, 1)


def _stored(image: Image.Image) -> Stored:
    """Loading would cut deep colours to 8 bits, so an image that is only opened is read anew."""
    file = Path(str(getattr(image, "filename", "")))
    is_unread = image.format in ("PNG", "TIFF", "PPM") and getattr(image, "tile", None)
    if not (is_unread and image.tell() == 0 and file.is_file()):
        return of_image(image)
    with file.open("rb") as stream, opened(stream, None, nullcontext) as stored:
        return stored


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" and image.mode != "P"


class DatasetSource(Source):
    """The inputs of a data set, as it gives them.

    workers: how many processes load them. None takes some where loading is slow and can fork.
    """

    varies = True
    collate: Callable[[list[Any]], Any] | None = None
    """The `collate_fn` of the user's loader, if it has its own. It gets the items as they are."""

    def __init__(self, dataset: Any, workers: int | None = None) -> None:
        indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset | Mapping | str) or not indexable:
            raise UserError(
                f"A {type(dataset).__name__} cannot be read by item number. Pass a tensor, an "
                "array or a Dataset with __len__ and __getitem__ (of a DataLoader, its .dataset)."
            )
        self.dataset, self.asked_workers = dataset, workers

    def __len__(self) -> int:
        return len(self.dataset)

    def fetch(self, ids: Ids) -> Tensor:
        return _stack([self.dataset[id] for id in ids.tolist()], self.pictures, self.collate)

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> Self:
        other = copy(self)
        other.dataset = Subset(self.dataset, positions.tolist())
        return other

    def stream(self, chunks: Iterable[Ids]) -> Iterator[tuple[Ids, Tensor]]:
        chunks, ahead = tee(chunks)
        loaded = self._load(
            partial(_stack, pictures=self.pictures, collate=self.collate), ((ids,) for ids in ahead)
        )
        return zip(chunks, loaded, strict=True)

    @cached_property
    def pictures(self) -> PillowDecoder | None:
        """How the items are decoded, if they are Pillow images."""
        with seeded(0, CPU):
            if self.collate or not isinstance(_input_of(self.dataset[0]), Image.Image):
                return None
            sample = spread(len(self), SURVEYED).tolist()
            return PillowDecoder.for_sample([_input_of(self.dataset[id]) for id in sample])

    @property
    def decoder(self) -> Decoder:
        return (self.pictures and self.pictures.decoder) or Decoder()

    def decoded_by(self, decoder: Decoder | None) -> Self:
        other = copy(self)
        if self.pictures:
            other.pictures = replace(self.pictures, decoder=decoder)
            vars(other).pop("_first", None)
        return other

    def fingerprint(self) -> str:
        with seeded(0, CPU):
            return super().fingerprint()

    def labels(self) -> list[Any] | None:
        """Every item's label, or None where items carry none."""
        if self.label(0) is None:
            return None
        chunks = np.array_split(np.arange(len(self)), len(self) // 256 + 1)
        return [*chain.from_iterable(self._load(_labels_of, ((ids,) for ids in chunks)))]

    def label(self, id: int) -> Any:
        with seeded(0, CPU):
            return label_of(self.dataset[id])

    def require_plain(self, name: str, cure: str) -> None:
        """Refuse random transforms, under which one draw would stand for an item."""
        ids, draws = np.resize(self.sample_ids(TRIED), TRIED), []
        for seed in (0, 1):
            with seeded(seed, CPU):
                draws.append(self.fetch(ids).double())
        if not torch.allclose(draws[0], draws[1], equal_nan=True):
            raise UserError(f"{name} has random transforms, so its items vary by chance. {cure}")

    @cached_property
    def workers(self) -> int:
        if self.asked_workers is not None:
            return self.asked_workers
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        with seeded(0, CPU):
            seconds = min(repeat(lambda: self.fetch(np.zeros(1, int)), repeat=3, number=1))
        return min(cores() - 1, MOST_WORKERS) if can_fork and seconds > SLOW_S else 0

    def _load(self, make: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """make(items, *rest) for each job (ids, *rest). The number of workers alters no draw."""
        first = zlib.crc32(torch.get_rng_state().numpy().data)  # It draws nothing.
        loader: Any = DataLoader(
            _Jobs(self.dataset, make),
            batch_size=None,
            sampler=enumerate(jobs, first),
            num_workers=self.workers,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
        )
        for made in loader:
            if isinstance(made, UserError):
                raise made
            yield made


@dataclass
class _Jobs(Dataset[Any]):
    dataset: Any
    make: Callable[..., Any]

    def __getitem__(self, job: Any) -> Any:
        seed, (ids, *rest) = job
        try:
            with seeded(seed, CPU):
                return self.make([self.dataset[id] for id in ids.tolist()], *rest)
        except UserError as error:  # A worker would wrap it in a traceback.
            return error


def _as_it_is(batch: Any) -> Any:
    return batch


def _labels_of(items: list[Any]) -> list[Any]:
    return [*map(label_of, items)]


def _class_list(dataset: Any) -> list[str] | None:
    """The names that a data set's class numbers stand for, where it knows them."""
    if (own := getattr(dataset, "classes", None)) is not None:
        return class_names(own)
    features = getattr(dataset, "features", None)  # As Hugging Face's data sets have.
    if isinstance(features, Mapping):
        for key in LABEL_KEYS:
            if names := getattr(features.get(key), "names", None):
                return class_names(names)
    return _class_list(dataset.dataset) if isinstance(dataset, Subset) else None


def class_lists(dataset: Any) -> list[list[str] | None]:
    """The class names of each data set that `dataset` concatenates, or of itself."""
    return [*map(_class_list, _leaves(dataset))]


def _leaves(dataset: Any) -> list[Any]:
    if isinstance(dataset, ConcatDataset):
        return [each for part in dataset.datasets for each in _leaves(part)]
    return _leaves(dataset.dataset) if isinstance(dataset, Subset) else [dataset]


def named_labels(source: DatasetSource) -> list[Any] | None:
    """Every item's label, as a class name if the data set has names."""
    dataset = source.dataset
    if isinstance(dataset, Subset) and len(_leaves(dataset)) > 1:
        whole = named_labels(DatasetSource(dataset.dataset))
        return whole and [whole[index] for index in dataset.indices]
    if isinstance(dataset, ConcatDataset):
        parts = [named_labels(DatasetSource(part)) for part in dataset.datasets]
        return None if None in parts else [label for part in parts for label in part or ()]
    labels, names = source.labels(), _class_list(dataset)
    if labels and names and all(label in range(len(names)) for label in labels):
        return [names[int(label)] for label in labels]
    return labels


def _stack(
    items: list[Any], pictures: PillowDecoder | None, collate: Callable[[list[Any]], Any] | None
) -> Tensor:
    if collate:
        batch = _input_of(collate(items))
        if not (isinstance(batch, Tensor) and batch.shape[:1] == (len(items),)):
            raise UserError(
                "A loader's collate_fn must give the inputs as one tensor, first of all."
            )
        return batch
    given = map(_input_of, items)
    inputs = [pictures(x) if pictures and isinstance(x, Image.Image) else x for x in given]
    if len(shapes := {tuple(x.shape) for x in inputs}) > 1:
        raise UserError(
            f"The data set's items differ in shape: {sorted(shapes)[:3]}. "
            "Give it a transform that resizes them to one shape."
        )
    return torch.stack(inputs)


def input_key(item: Mapping[str, Any]) -> str:
    arrays = (k for k, v in item.items() if getattr(v, "ndim", 0) and k not in LABEL_KEYS)
    keys = [key for key in INPUT_KEYS if key in item][:1] or list(arrays)
    if len(keys) != 1:
        raise UserError(
            f"An item has the keys {list(item)}, but the model gets one tensor. "
            'Put that under "image" or "x". For several inputs, stack them and wrap the model.'
        )
    return keys[0]


def _input_of(item: Any) -> Any:
    if isinstance(item, Mapping):
        return _input_of(item[input_key(item)])
    if is_tuple_item(item):
        return _input_of(item[0])
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, Tensor):
        return item.detach()
    try:
        return torch.from_numpy(np.array(item))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"An item's input is a {type(item).__name__}. Make the data set return tensors."
        ) from error


def label_of(item: Any) -> Any:
    label = None
    if isinstance(item, Mapping):
        label = next((item[key] for key in LABEL_KEYS if key in item), None)
    elif is_tuple_item(item) and len(item) > 1:
        label = item[1]
    return label.tolist() if isinstance(label, Tensor | np.ndarray) else label


def is_tuple_item(item: Any) -> bool:
    """(input, label, …), as opposed to a plain list of numbers."""
    return isinstance(item, tuple | list) and not isinstance(item[0], int | float)
