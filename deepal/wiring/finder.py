"""Searching a run's pool by words or by an example, on the features that the run has anyway."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from deepal.config import presets
from deepal.data import Data
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.source import spread
from deepal.deploy.explanation import heat_map, nearest_labelled
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.models import Classifier, Network
from deepal.models.text import TextTower, copy_in
from deepal.pool import Remaining
from deepal.pool.ranking import Ranking
from deepal.store.writer import Store
from deepal.wiring.class_names import ENCODERS, is_on_vectors, text_tower
from deepal.wiring.model_setup import ModelSetup, set_up_model
from deepal.wiring.run_data import RunData

LONGEST_TEXT = 1000
SAMPLED = 500
OTHER_ENCODER = "data.encoder did not make these features. Name the one that did."


@dataclass
class Finder:
    """With a frozen trunk or ready features, it compares those. Otherwise, the model's own."""

    run: Store
    setup: ModelSetup
    data: RunData
    network: Network

    def find(
        self,
        text: str | None,
        example: Tensor | None,
        count: int,
        without: Collection[int] = (),
        wait: bool = False,
    ) -> list[tuple[int, float]]:
        """Ids and their cosines, best first. wait: embed all the pool first, if it is not yet."""
        sought = [self._words(text)] if text and text.strip() else []
        sought += [] if example is None else [example]
        if not sought:
            raise UserError("There is nothing to look for. Give some words, or an example image.")
        gone = [*{*without, *self.run.left_out, *self.run.hidden_from_search}]
        gone += self.run.reserved.tolist()
        if not len(ids := self._candidates(gone, wait)):
            return []
        device, source = self.network.device, self.data.inputs.train
        if self.setup.config.layer_names and len(sought) == 1 and example is not None:
            view = self._weighted
            if example.shape != source.shape:
                raise UserError(OTHER_ENCODER)
            direction = functional.normalize(view(example[None].to(device)))[0]
        else:
            direction, width = self._direction([v.to(device) for v in sought], ids)

            def view(items: Tensor) -> Tensor:
                return self._features(items)[:, :width]

        def cosine(items: Tensor) -> Tensor:
            features = view(items)
            length = torch.linalg.vector_norm(features, dim=1)
            return torch.where(length > 0, features @ direction / length, -2)  # Zero is damaged.

        ranking, size = Ranking(count, 0), self.network.anatomy.item_bytes
        chunks = Chunker(self.network).map(cosine, source, ids, 4 * size, "Searching")
        best = ranking.decide([ranking.over(chunks, device)])
        pairs = zip(best.ids.tolist(), best.scores.tolist(), strict=True)
        stale = {*best.ids[source.outdated(best.ids)].tolist()}
        return [(id, score) for id, score in pairs if score > -2 and id not in stale]

    def example_named(self, name: str) -> Tensor:
        """The features of an image file, or else of the item with that key."""
        if (path := Path(name).expanduser()).is_file():
            return self.of_file(path)
        source = self.data.shown.train
        for id in (id for id in range(self.run.items) if source.key(id) == name):
            if self.run.left_out.get(id) != "missing":
                return self.of_item(id)
        raise UserError(f"{name} is no file, and no item's key. Give one of those as the example.")

    @torch.no_grad()
    def of_item(self, id: int) -> Tensor:
        items = self.data.inputs.train.fetch(np.array([id]))
        return self._features(items.to(self.network.device))[0]

    @torch.no_grad()
    def of_file(self, path: Path) -> Tensor:
        real, only = self.data.real, np.arange(1)
        size = (real.shape[2], real.shape[1]) if len(real.shape) == 3 else (224, 224)
        reader = Reader.of_files(path.parent, [path.name])
        image = ImageSource(reader, size, decoder=real.decoder)
        if image.unreadable(only):
            raise UserError(f"{path.name} cannot be read as an image. Give another example.")
        setup = self._for_images(image) if len(real.shape) == 1 else self.setup
        if len(real.shape) != 1 and (real.dtype, real.shape[0]) != (torch.uint8, 3):
            raise UserError("The pool's items are no photos. Give an item's key as the example.")
        framed = setup.decoded(image)
        if setup.encoder:
            return setup.encoder.embed_images(framed, only)[0].float()
        return self._features(framed.fetch(only).to(self.network.device))[0]

    def nearest_labelled(self, id: int) -> list[int]:
        """The training items that the model finds most like this one."""
        labelled = np.array([other for other in self.run.labels_for("train") if other != id], int)
        if not (len(labelled) and self.has_fixed_features):
            return []
        source = self.data.inputs.train
        sought = source.fetch(np.array([id]))
        return nearest_labelled(self.network, sought, source, labelled)[0].tolist()

    def heat_map(self, id: int) -> Image.Image | None:
        """None unless the run has the item's image, and a trunk with inner layers to run on it."""
        trunk, head = self.setup.model, self.network.model
        if not (self.has_heat_maps and id < len(self.data.real)):
            return None
        assert isinstance(trunk, Classifier) and isinstance(head, Classifier)
        return heat_map(trunk, head, self.data.real.fetch(np.array([id])))

    @property
    def has_heat_maps(self) -> bool:
        return bool(self.setup.encoder and self.setup.config.layer_names)

    @property
    def has_fixed_features(self) -> bool:
        return bool(self.setup.encoder or is_on_vectors(self.setup.config, self.data.inputs))

    @property
    def reads_text(self) -> bool:
        return self._tower is not None

    @cached_property
    def _tower(self) -> TextTower | None:
        config = self.setup.config.changed({"zero_shot": None})
        return self.setup.tower or text_tower(config, self.data.shown, self.setup.model)

    @cached_property
    def _reader(self) -> Callable[[Sequence[str]], Tensor]:
        """It stays in memory from the first search on."""
        assert self._tower
        return self._tower.loaded()

    def _words(self, text: str) -> Tensor:
        if not self.reads_text:
            raise UserError(
                "A search by words needs an encoder that reads text, such as model=siglip2 or "
                "data.encoder=siglip2. Search by an example image."
            )
        if len(text) > LONGEST_TEXT:
            raise UserError(f"A search may have {LONGEST_TEXT:,} characters. Use fewer words.")
        return self._reader([text.strip()])[0]

    def _for_images(self, image: ImageSource) -> ModelSetup:
        """The encoder that made ready features."""
        config, made_by = self.setup.config, self.data.shown.encoder
        if name := config.data.encoder:
            made_by = presets.preset("model", name if name in ENCODERS else "hf")
            made_by |= {"pretrained": name} if copy_in(name) else {}
        if made_by is None:
            raise UserError(
                "The run does not know which encoder made its features. Set data.encoder, or give "
                "an item's key as the example."
            )
        plain: dict[str, Any] = config.plain() | {"model": dict(made_by), "zero_shot": False}
        plain["data"] |= {"encoder": None, "fit": None, "descriptions": None}
        config = config.parse(plain).with_layers(config.model.own_option("layers", "last"))
        return set_up_model(config, Data(image, self.run.classes), self.setup.device)

    def _features(self, items: Tensor) -> Tensor:
        return items.float() if self.has_fixed_features else self.network.features(items)

    def _weighted(self, items: Tensor) -> Tensor:
        """With each layer at the weight that the labels gave it. A damaged item stays zero."""
        return self.network.features(items) * items.any(1, keepdim=True)

    def _candidates(self, gone: list[int], wait: bool) -> Remaining | np.ndarray:
        backlog, total = self.data.backlog, self.run.items
        if backlog and wait:
            backlog.embed_up_to(len(backlog))
        if backlog and (ready := backlog.ready) < len(backlog):
            return np.setdiff1d(backlog.order[:ready], gone)
        return Remaining(total, [id for id in gone if id < total])

    def _direction(self, sought: list[Tensor], ids: Remaining | np.ndarray) -> tuple[Tensor, int]:
        """A unit vector, and how many features it has. Words know only their own encoder's."""
        width = min(map(len, sought))
        vectors = functional.normalize(torch.stack([vector[:width] for vector in sought]))
        sample = self.data.inputs.train.fetch(ids[spread(len(ids), SAMPLED if sought[1:] else 1)])
        with torch.no_grad():
            features = self._features(sample.to(vectors.device))
        if features.shape[1] < len(sought[-1]):
            raise UserError(OTHER_ENCODER)
        if sought[1:]:  # Images are far more like each other than like words. Each gets one voice.
            spreads = (functional.normalize(features[:, :width]) @ vectors.T).std(0, correction=0)
            vectors = vectors / spreads.clamp(min=1e-6)[:, None]
        return functional.normalize(vectors.sum(0), dim=0), width
