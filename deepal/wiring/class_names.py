"""Whether a run reads its class names, and their vectors. The text tower sees each text once."""

import logging
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.config import checks, presets
from deepal.config.run_config import RunConfig
from deepal.data import Data
from deepal.data.source import digest
from deepal.errors import UserError, suggest
from deepal.models import Classifier
from deepal.models.names import NameVectors, as_words
from deepal.models.text import TextTower, copy_in, is_siglip
from deepal.runtime.paths import cache_folder
from deepal.store.checkpoints import load_weights, save_weights

log = logging.getLogger(__name__)

ENCODERS = ("siglip2", "dinov2", "siglip2_dinov2")


def is_on_vectors(config: RunConfig, data: Data) -> bool:
    """Whether it is a linear model, from scratch, on ready features."""
    linear = config.model.import_path == "deepal.models.linear"
    return linear and len(data.train.shape) == 1 and not config.model.option("pretrained")


def text_tower(config: RunConfig, data: Data, model: nn.Module) -> TextTower | None:
    """That of the frozen trunk, or of the encoder that made ready features."""
    if config.model.frozen:
        return model.text_tower if isinstance(model, Classifier) else None
    if not is_on_vectors(config, data) or config.zero_shot is False:
        return None
    if name := config.data.encoder:
        if copy := copy_in(name):
            return TextTower(str(copy), name) if is_siglip(copy) else None
        checks.choice("data.encoder", name, ENCODERS)
        return TextTower.named_in(presets.preset("model", name))
    return TextTower.named_in(data.encoder) if data.encoder else None


def reads_names(config: RunConfig, data: Data, tower: TextTower | None) -> bool:
    """What `zero_shot` comes to. Names that are only numbers say nothing."""
    if config.zero_shot is not False and config.data.encoder and len(data.train.shape) != 1:
        raise UserError("data.encoder is for ready features. For images, set model in its place.")
    texts = texts_of(config, data)
    wanted = config.zero_shot or (config.zero_shot is None and config.data.descriptions)
    if wanted and tower is None:
        raise UserError(
            "zero_shot and data.descriptions need an encoder that reads text. Use model=siglip2, "
            "frozen. For ready features that it made, use model=linear data.encoder=siglip2."
        )
    worded = any(letter.isalpha() for text in texts for letter in text)
    return bool(tower and worded) if config.zero_shot is None else config.zero_shot


def texts_of(config: RunConfig, data: Data) -> list[str]:
    given = config.data.descriptions or {}
    # Those of a renamed class follow it, unless the class that it joined has its own.
    described = {data.renamed[name]: text for name, text in given.items() if data.renamed.get(name)}
    described |= {name: text for name, text in given.items() if name not in data.renamed}
    for name in (name for name in given if name not in (*data.classes, *data.renamed)):
        raise UserError(f'data.descriptions has "{name}", no class. {suggest(name, data.classes)}')
    return [described.get(name) or as_words(name) for name in data.classes]


def embed_names(config: RunConfig, data: Data, tower: TextTower, width: int) -> NameVectors:
    """width: of the features, whose first part is the tower's own."""
    texts, folder = texts_of(config, data), cache_folder(config.cache) / "names"
    files = {text: folder / f"{digest(tower.version, text)}.safetensors" for text in texts}
    vectors = {text: load_weights(file)[0].get("vector") for text, file in files.items()}
    if new := [text for text, vector in vectors.items() if vector is None]:
        log.info("Reading %d class names, once.", len(new))
        for text, vector in zip(new, tower(new), strict=True):
            vectors[text] = vector
            _keep(files[text], vector)
    found = torch.stack([vectors[text] for text in texts])  # type: ignore[misc]
    if width < found.shape[1] or (width > found.shape[1]) != tower.joined:
        raise UserError(
            f"The features have {width} columns, so they are not those of data.encoder. "
            "Name the model that made them, or set zero_shot=false."
        )
    return NameVectors(functional.pad(found, (0, width - found.shape[1])))


def _keep(file: Path, vector: Tensor) -> None:
    with suppress(OSError):  # Ready features need no cache, so it may not be writable.
        file.parent.mkdir(parents=True, exist_ok=True)
        save_weights(file, {"vector": vector})
