"""A `Data` from torch's data sets, or from a LightningDataModule."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler

from deepal.data.datasets import DatasetSource, class_lists, named_labels
from deepal.data.labels import numbered, with_labels
from deepal.data.source import Data, class_names, spread
from deepal.data.training_set import TrainingSet
from deepal.errors import UserError
from deepal.runtime.seeds import seeded

_OF_PAIR = "Pass the data set without them, and this one as augmented=."
_OF_MODULE = "Give it a predict_dataloader with the training items, without those transforms."


def is_data_module(data: Any) -> bool:
    return hasattr(data, "train_dataloader") and hasattr(data, "prepare_data")


def of_datasets(
    plain: Any, test: Any, classes: Iterable[object] | None, augmented: Any = None
) -> Data:
    """augmented: the items of `plain` again, with random transforms for training."""
    return _of(
        plain, test, classes, TrainingSet(plain if augmented is None else augmented), _OF_PAIR
    )


def of_data_module(module: Any, classes: Iterable[object] | None) -> Data:
    """Its validation loader is not used, since those labels were not bought."""
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        if _defines(module, hook):
            raise UserError(
                f"{type(module).__name__}.{hook} would not run when the pool is scored. "
                "Move its work into the data sets' transforms, or into the model's forward."
            )
    with seeded(0, torch.device("cpu")):  # A random split must be the same at each start.
        module.prepare_data()
        stages = [x for x in ("test", "predict") if _defines(module, f"{x}_dataloader")]
        for stage in ("fit", *stages):
            module.setup(stage)
        train, others = _loader(module, "train"), {x: _loader(module, x) for x in stages}
    training = TrainingSet(_items_of(train), train.num_workers or None)
    training.collate, training.batch_size = train.collate_fn, train.batch_size
    plain, test = (_items_of(others[x]) if x in others else None for x in ("predict", "test"))
    classes = getattr(module, "classes", None) if classes is None else classes
    return _of(training.dataset if plain is None else plain, test, classes, training, _OF_MODULE)


def _defines(module: Any, hook: str) -> bool:
    return "lightning" not in getattr(module, hook).__module__.partition(".")[0]


def _loader(module: Any, stage: str) -> DataLoader[Any]:
    loader = getattr(module, f"{stage}_dataloader")()
    loader = loader[0] if isinstance(loader, list | tuple) and len(loader) == 1 else loader
    if not isinstance(loader, DataLoader):
        raise UserError(f"{type(module).__name__}.{stage}_dataloader must give one DataLoader.")
    return loader


def _items_of(loader: DataLoader[Any]) -> Any:
    if isinstance(loader.sampler, SubsetRandomSampler):
        return Subset(loader.dataset, [*map(int, loader.sampler.indices)])
    return loader.dataset


def _of(
    plain: Any, test: Any, classes: Iterable[object] | None, training: TrainingSet, cure: str
) -> Data:
    pool = DatasetSource(plain, training.asked_workers)
    pool.require_plain("The pool", cure)
    held_out = None if test is None else DatasetSource(test)
    if held_out:
        held_out.require_plain("The test set", "Give it only the fixed ones, such as resizing.")
    if held_out and pool.pictures and held_out.pictures:
        held_out.pictures = pool.pictures
    _require_same_items(pool, training)
    labelled = pool if pool.label(0) is not None else training
    data = _with_classes(labelled, held_out, classes)
    return replace(data, train=pool, training=training)


def _require_same_items(pool: DatasetSource, training: TrainingSet) -> None:
    """As far as their number and their labels show it."""
    ids = spread(len(pool), 64).tolist()
    pairs = ((pool.label(id), training.label(id)) for id in ids)
    if len(pool) != len(training) or any(a != b for a, b in pairs if None not in (a, b)):
        raise UserError(
            f"The {len(pool):,} items to score are not the {len(training):,} items to train on, "
            "in the same order. The pool must be the training set without its random transforms, "
            "as a predict_dataloader or beside augmented=."
        )


def _with_classes(
    pool: DatasetSource, held_out: DatasetSource | None, classes: Iterable[object] | None
) -> Data:
    """Class numbers are matched by name wherever two lists of names differ."""
    train, test = pool.dataset, held_out and held_out.dataset
    given = getattr(train, "classes", None) if classes is None else classes
    names = None if given is None else class_names(given)
    own, tested = class_lists(train), class_lists(test)
    lists = [each for each in (*own, *tested) if each]
    known = [*dict.fromkeys(name for each in lists for name in each)]
    renames = bool(names and not {name for each in own for name in each or ()} <= set(names))
    differs = any(each != (lists[0] if renames else names or lists[0]) for each in lists)
    if not differs or not all(own):
        if differs and names and all(tested) and held_out:  # Only the test set knows its names.
            truth = numbered(named_labels(held_out), names)
            return with_labels(pool, pool.labels(), held_out, truth, names)
        return with_labels(pool, pool.labels(), held_out, held_out and held_out.labels(), names)
    order = known if renames or not names else names
    if classes is None:  # The pool's classes keep their numbers. The test set may not add any.
        order = [*dict.fromkeys(name for each in own for name in each or ())]
    y, y_test = (source and numbered(named_labels(source), order) for source in (pool, held_out))
    return with_labels(pool, y, held_out, y_test, names if renames else order)
