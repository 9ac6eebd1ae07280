"""The text tower of a SigLIP model. It is most of the weights, so it is loaded for each call."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from deepal.data.source import digest
from deepal.models import hub

log = logging.getLogger(__name__)

TOKENS = 64
CURE = "give it as model.pretrained, or for ready features as data.encoder. Or set zero_shot=false"


def copy_in(setting: object) -> Path | None:
    """The folder that a setting names, if it holds a model."""
    folder = Path(str(setting)).expanduser()
    return folder if (folder / "config.json").is_file() else None


def is_siglip(source: str | Path) -> bool:
    """Judge a local copy by its config, and a model on the hub by its name."""
    copy = copy_in(source)
    return "siglip" in ((copy / "config.json").read_text("utf-8") if copy else str(source).lower())


@dataclass(frozen=True)
class TextTower:
    """source: the hub's name, or a folder. joined: whether another encoder's features follow."""

    source: str
    name: str
    joined: bool = False

    @classmethod
    def named_in(cls, model: Mapping[str, Any]) -> Self | None:
        """The tower that the `model.*` settings name, if any. Nothing is loaded."""
        name, local = str(model.get("name")), model.get("pretrained")
        source = str(copy_in(local) or copy_in(name) or name)
        is_ours = str(model.get("_target_")).endswith(("hub", "joined"))
        return cls(source, name, "second" in model) if is_ours and is_siglip(source) else None

    @property
    def version(self) -> str:
        """A digest that changes when a folder's weights are replaced."""
        files = sorted(Path(self.source).glob("*.safetensors"))
        return digest(self.source, *(str(file.stat().st_mtime_ns) for file in files))

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[n, D]."""
        return self.loaded()(texts)

    def loaded(self) -> Callable[[Sequence[str]], Tensor]:
        """Load the tower. The result embeds texts, and keeps the weights in memory."""
        transformers = hub.library(self.name)
        with hub.fetching(self.name, CURE):
            folder = hub.download(self.source, hub.FOR_TEXT)
            tokenizer = hub.load(transformers.AutoTokenizer, folder)
            options = {"dtype": torch.float32, "use_kernels": False}
            tower = hub.load(transformers.SiglipTextModel, folder, **options)
            # Without its files, transformers makes up a tokenizer that knows no word.
            if 2 * len(tokenizer) < tower.config.vocab_size:
                raise FileNotFoundError("its tokenizer's files are missing")
        return partial(_embed, tokenizer, tower)


@torch.no_grad()
def _embed(tokenizer: Any, tower: Any, texts: Sequence[str]) -> Tensor:
    """Embed texts as the tower was trained: in lower case, and padded to a fixed length."""
    lower = [text.lower() for text in texts]
    for text, whole in zip(texts, tokenizer(lower)["input_ids"], strict=True):
        if len(whole) > TOKENS:
            log.warning('Only the first %d tokens of "%.40s…" are read.', TOKENS, text)
    options = {"padding": "max_length", "max_length": TOKENS, "truncation": True}
    tokens = tokenizer(lower, return_tensors="pt", **options)["input_ids"]
    return torch.cat([tower(part).pooler_output for part in tokens.split(16)])
