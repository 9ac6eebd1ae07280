"""A trained model's answers for new items."""

import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from deepal.data import ArraySource, Source
from deepal.data.arrays import read_arrays
from deepal.data.cache import CacheError
from deepal.data.embedded import read_embedded
from deepal.data.encoded import ImageSource
from deepal.data.folder import FolderReader, image_keys
from deepal.data.source import View
from deepal.data.survey import passed_over
from deepal.deploy.trained import Frozen, Trained
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.inference.embedding import Features
from deepal.inference.predictions import predict
from deepal.inference.task import overall, task_for
from deepal.models import Network
from deepal.models.network import laid_out_for
from deepal.records import Ids

log = logging.getLogger(__name__)

ARRAY_NAMES = ("x", "x_test", "x_train")


def predict_path(
    trained: Trained, path: Path, device: torch.device
) -> list[tuple[str, str, float]]:
    """(key, label, confidence) for an image, a folder of images, or the rows of an array file."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give an image, a folder, or an .npy or .npz file.")
    files = None
    if path.suffix in (".npy", ".npz") or any((path / f"{n}.npy").exists() for n in ARRAY_NAMES):
        source = _rows(path, trained)
    else:
        files = _files(path, trained)
        source = _Grey(files) if trained.example.shape[1] == 1 else files
    ids, model, example = np.arange(len(source)), trained.model, trained.example
    with ExitStack() as held:
        if frozen := trained.frozen:
            source = features = _features(source, frozen, device, held)
            model, example = frozen.head, features.sample(1)
            if files:  # An earlier pass may have found the damage.
                files.unreadable(features.blank())
        network = Network(model.to(device), example, multilabel=trained.multilabel)
        guesses, confidences = predict(network, source, ids, Chunker(network))
    labels = task_for(trained.multilabel).decode(guesses, trained.classes)
    return [
        (source.key(id), label, confidence)
        for id, (label, confidence) in enumerate(zip(labels, overall(confidences), strict=True))
        if files is None or id not in files.damaged
    ]


def _features(source: Source, frozen: Frozen, device: torch.device, held: ExitStack) -> Features:
    encoder = frozen.encoder(source, device)
    try:
        features = Features(source, encoder, frozen.cache)
    except CacheError:  # A trained run is often used where its cache is not.
        scratch = held.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        features = Features(source, encoder, Path(scratch))
    features.fill_all()
    return features


def _files(path: Path, trained: Trained) -> ImageSource:
    example = trained.example
    if example.dtype != torch.uint8 or example.ndim != 4 or example.shape[1] not in (1, 3):
        raise UserError(
            f"The model was trained on arrays of {example.dtype} with shape "
            f"{tuple(example.shape[1:])}, not on image files. Give an .npy file of such rows."
        )
    keys, others = image_keys(path) if path.is_dir() else ([path.name], [])
    if others:
        log.info(passed_over(others))
    reader = FolderReader(path if path.is_dir() else path.parent, keys)
    return ImageSource(
        reader, (example.shape[3], example.shape[2]), trained.framing, trained.decoder
    )


def _rows(path: Path, trained: Trained) -> Source:
    """Of several arrays, the first that is called x, x_test or x_train."""
    embedded = read_embedded(path if path.is_dir() else path.parent)
    if path.is_dir():
        path = next(file for name in ARRAY_NAMES if (file := path / f"{name}.npy").exists())
    arrays = read_arrays(path, ARRAY_NAMES)
    names = list(arrays) if len(arrays) == 1 else [name for name in ARRAY_NAMES if name in arrays]
    if not names or not arrays[names[0]].size or arrays[names[0]].dtype.kind not in "buif":
        raise UserError(f"{path} holds no items. Save them as one array of numbers, called x.")
    rows = ArraySource(arrays[names[0]])
    rows.keys = embedded.keys_of(names[0], len(rows))
    source, example = laid_out_for(trained.model, rows), trained.example
    if source.shape != example.shape[1:] or (source.dtype == torch.uint8) != (
        example.dtype == torch.uint8
    ):
        raise UserError(
            f"{path} holds {source.dtype} items of shape {source.shape}, but the model takes "
            f"{example.dtype} of shape {tuple(example.shape[1:])}. Prepare them as for training."
        )
    return source


class _Grey(View):
    def fetch(self, ids: Ids) -> torch.Tensor:
        luma = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
        return (self.base.fetch(ids) * luma).sum(1, keepdim=True).round().byte()
