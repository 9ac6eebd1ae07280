"""A `Data` from torch's data sets, or from a LightningDataModule."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset, default_collate

from deepal.data.datasets import DatasetSource, class_lists, named_labels
from deepal.data.labels import numbered, with_labels
from deepal.data.source import Data, class_names, spread
from deepal.data.training_set import TrainingSet
from deepal.errors import UserError
from deepal.runtime.seeds import seeded

S = TypeVar("S", bound=DatasetSource)

_OF_PAIR = "Pass the data set without them, and this one as augmented=."
_OF_MODULE = "Give it a predict_dataloader with the training items in order, without those."


def is_data_module(data: Any) -> bool:
    return hasattr(data, "train_dataloader") and hasattr(data, "prepare_data")


def of_datasets(
    plain: Any, test: Any, classes: Iterable[object] | None, augmented: Any = None
) -> Data:
    """augmented: the items of `plain` again, with random transforms for training."""
    pool, training = DatasetSource(plain), TrainingSet(plain if augmented is None else augmented)
    if not _are_same_items(pool, training):
        raise UserError(
            f"The {len(training):,} items of augmented= are not the {len(pool):,} of the pool, in "
            "the same order. Give the same data set, with other transforms."
        )
    return _of(pool, None if test is None else DatasetSource(test), classes, training, _OF_PAIR)


def of_data_module(module: Any, classes: Iterable[object] | None) -> Data:
    """Its validation loader is not used, since those labels were not bought."""
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        if _defines(module, hook):
            raise UserError(
                f"{type(module).__name__}.{hook} would not run when the pool is scored. "
                "Move its work into the data sets' transforms, or into the model's forward."
            )
    module.prepare_data()
    training = _source(module, "fit", TrainingSet)
    assert training
    test, pool = (_source(module, stage, DatasetSource) for stage in ("test", "predict"))
    if not (pool and _are_same_items(pool, training)) or (test and pool.dataset is test.dataset):
        pool = DatasetSource(training.dataset, training.asked_workers)  # It predicts on others.
        pool.collate = training.collate
    if classes is None:
        classes = getattr(module, "classes", None) or class_lists(training.dataset)[0]
    return _of(pool, test, classes, training, _OF_MODULE)


def _defines(module: Any, hook: str) -> bool:
    owner = next(kind for kind in type(module).__mro__ if hook in vars(kind))
    return hook in vars(module) or owner.__name__ != "DataHooks"


def _source(module: Any, stage: str, kind: type[S]) -> S | None:
    """The items of a stage's loader, which may last only until the next stage is set up."""
    hook = f"{'train' if stage == 'fit' else stage}_dataloader"
    if stage != "fit" and not _defines(module, hook):
        return None
    with seeded(0, torch.device("cpu")):  # A random split must be the same each time.
        module.setup(stage)
        loader = getattr(module, hook)()
    loader = loader[0] if isinstance(loader, list | tuple) and len(loader) == 1 else loader
    if not isinstance(loader, DataLoader):
        raise UserError(f"{type(module).__name__}.{hook} must give one DataLoader.")
    items, indices = loader.dataset, getattr(loader.sampler, "indices", loader.sampler)
    if isinstance(indices, Sequence | np.ndarray | torch.Tensor):
        items = Subset(items, sorted(map(int, indices)))
    source = kind(items, loader.num_workers or None)
    source.collate = None if loader.collate_fn is default_collate else loader.collate_fn
    if isinstance(source, TrainingSet):
        source.batch_size = loader.batch_size
    return source


def _of(
    pool: DatasetSource,
    test: DatasetSource | None,
    classes: Iterable[object] | None,
    training: TrainingSet,
    cure: str,
) -> Data:
    pool.require_plain("The pool", cure)
    if test:
        test.require_plain("The test set", "Give it only the fixed ones, such as resizing.")
    if test and pool.pictures and test.pictures:
        test.pictures = pool.pictures
    data = _with_classes(pool if pool.label(0) is not None else training, test, classes)
    return replace(data, train=pool, training=training)


def _are_same_items(pool: DatasetSource, training: TrainingSet) -> bool:
    """As far as their number and their labels show it."""
    pairs = ((pool.label(id), training.label(id)) for id in spread(len(pool), 64).tolist())
    return len(pool) == len(training) and all(a == b for a, b in pairs if None not in (a, b))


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
