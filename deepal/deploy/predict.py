"""A trained model's answers for new items, a chunk at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from deepal.data import ArraySource, Source
from deepal.data.eviction import CacheError
from deepal.deploy.close_calls import CloseCalls
from deepal.deploy.trained import Frozen, Trained
from deepal.features import Encoder, Features
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import Chances, chances
from deepal.inference.task import overall, task_for
from deepal.models import Network
from deepal.pool import Remaining
from deepal.records import Ids


def predictions(
    trained: Trained, source: Source, device: torch.device, with_probabilities: bool
) -> Iterator[tuple[Any, ...]]:
    """The key, the label and the confidence of each item, and then any of its probabilities."""
    task = task_for(trained.multilabel)
    for ids, found in chances_of(trained, source, device):
        guesses, confidence = (part.numpy() for part in found.decided(task))
        columns = [map(source.key, ids.tolist()), task.decode(guesses, trained.classes)]
        columns += [
            overall(confidence),
            *(found.probabilities.numpy().T if with_probabilities else ()),
        ]
        yield from zip(*columns, strict=True)


def chances_of(
    trained: Trained, source: Source, device: torch.device
) -> Iterator[tuple[Ids, Chances]]:
    """Ids and their chances, on the CPU. Damaged files are named, and left out."""
    model, example = trained.model, trained.example
    with ExitStack() as held:
        if frozen := trained.frozen:
            source = features = features_of(source, frozen, device, held)
            model, example = frozen.head, features.sample(1)
        network = trained.network(model.to(device), example)
        is_rounded = frozen and features.encoder.precision != "32"
        calls = _close_calls(features, network, trained.multilabel) if is_rounded else None
        for ids, found in chances(network, source, Remaining(len(source)), Chunker(network)):
            sound = ~source.failed(ids)
            ids, found = ids[sound], found.on_cpu(sound)
            yield ids, calls.settled(ids, found) if calls else found


def _close_calls(features: Features, head: Network, multilabel: bool) -> CloseCalls:
    images, fast = features.base, features.encoder
    exact = Encoder(fast.model, images, fast.device, "32")

    def of_rows(rows: Tensor) -> Chances:
        chunks = chances(head, ArraySource(rows), Remaining(len(rows)), Chunker(head))
        return Chances(*map(torch.cat, zip(*(x.on_cpu() for _, x in chunks), strict=True)))

    return CloseCalls(
        images,
        rounded=lambda ids: of_rows(features.fetch(ids)),
        exact=lambda ids: of_rows(exact.embed_images(images, ids)),
        multilabel=multilabel,
    )


def features_of(source: Source, frozen: Frozen, device: torch.device, held: ExitStack) -> Features:
    encoder = frozen.encoder(source, device)
    try:
        features = Features(source, encoder, frozen.cache)
    except CacheError:  # A trained run is often used where its cache is not.
        scratch = held.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        features = Features(source, encoder, Path(scratch))
    features.fill_all()
    return features
