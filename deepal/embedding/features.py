"""A frozen trunk sees each item once. All else works on its cached features."""

import logging
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from deepal.chunks import Chunker
from deepal.data import Source
from deepal.data.cache import Cached, checksums
from deepal.data.source import View, digest
from deepal.devices import PRECISIONS, choose_precision
from deepal.errors import UserError
from deepal.models import Classifier, Network
from deepal.models.weights import digest_of
from deepal.records import Ids

log = logging.getLogger(__name__)

# Cache entries, newest first, in which the features of an unchanged file are looked for.
DONORS = 4
MOST_REMEMBERED = 50_000


class Backbone:
    """The pretrained trunk of `model`, which takes items like those of `source`."""

    def __init__(
        self, model: nn.Module, source: Source, device: torch.device, precision: str
    ) -> None:
        if not (isinstance(model, Classifier) and model.pretrained):
            raise UserError(
                "model.frozen is true, but the trunk has random weights. "
                "Set model.pretrained, or model.frozen=false."
            )
        precision = choose_precision(precision, device)
        self.layers = nn.Sequential(model.prepare, model.trunk).eval()
        self.width = model.head.in_features
        self.key = digest(
            precision,
            str(source.shape),
            repr(self.layers),
            digest_of(self.layers.state_dict().values()),
        )
        example, autocast = source.sample(1), PRECISIONS[precision]
        self.network = Network(model.to(device).eval(), example, autocast=autocast)
        self.chunker = Chunker(self.network)

    def embed(self, source: Source, cache: Path, now: bool) -> Source:
        """The features of `source`: all computed `now`, or each when it is first fetched."""
        features = Features(source, self, cache)
        if now:
            if missing := len(source) - np.count_nonzero(features.done):
                log.info("Embedding %d images, once. An interrupted pass goes on later.", missing)
            features.fill("Embedding", batch=8192 if self.network.device.type == "cuda" else 64)
        return features

    def see(self, items: Tensor) -> Tensor:
        """The features of items that are at hand, rounded as the cached ones are."""
        return self.network.features(items.to(self.network.device)).half()

    def __call__(self, source: Source, ids: Ids) -> np.ndarray:
        """[n, D], float16."""
        item_bytes = self.network.anatomy.item_bytes
        chunks = self.chunker.map(self.network.features, source, ids, item_bytes)
        return torch.cat([features.half() for _, features in chunks]).cpu().numpy()


class Remembered(View):
    """The features of a source that grows, which no cache entry can hold. The latest are kept."""

    def __init__(self, base: Source, backbone: Backbone) -> None:
        super().__init__(base)
        self.backbone = backbone
        self.rows: dict[int, np.ndarray] = {}

    def fetch(self, ids: Ids) -> Tensor:
        found = {id: self.rows.pop(id) for id in set(ids.tolist()) & self.rows.keys()}
        if new := sorted(set(ids.tolist()) - found.keys()):
            found |= zip(new, map(np.copy, self.backbone(self.base, np.array(new))), strict=True)
        self.rows |= found
        for id in list(islice(self.rows, max(0, len(self.rows) - MOST_REMEMBERED))):
            del self.rows[id]
        return torch.from_numpy(np.stack([found[id] for id in ids.tolist()]))


class Features(Cached):
    """Keyed by the weights and the preprocessing (the shelf), and by the data (the entry).

    A folder that gains, loses or renames files is a new entry. It takes over the rows of the
    files that it shares with earlier entries, known by their contents.
    """

    def __init__(self, base: Source, backbone: Backbone, cache: Path) -> None:
        super().__init__(base, cache / f"features-{backbone.key}", (backbone.width,), np.float16)
        self.backbone = backbone

    def make(self, ids: Ids) -> np.ndarray:
        contents = self.base.contents(ids)
        if contents is None:
            return self.backbone(self.base, ids)
        rows = np.empty((len(ids), self.backbone.width), np.float16)
        new = np.array([content not in self._known for content in contents])
        for position in np.flatnonzero(~new):
            donor, row = self._known[contents[position]]
            rows[position] = donor[row]
        if new.any():
            rows[new] = self.backbone(self.base, ids[new])
        with (self.folder / "contents.txt").open("a", encoding="ascii") as index:
            index.writelines(f"\n{id} {content}" for id, content in zip(ids, contents, strict=True))
        return rows

    @cached_property
    def _known(self) -> dict[str, tuple[np.ndarray, int]]:
        indexes = sorted(self.folder.parent.glob("*/contents.txt"), key=lambda p: p.stat().st_mtime)
        known: dict[str, tuple[np.ndarray, int]] = {}
        for index in [index for index in indexes if index.parent != self.folder][-DONORS:]:
            try:
                rows, done = (np.load(index.with_name(n), "r") for n in ("rows.npy", "done.npy"))
                pairs = (line.split() for line in index.read_text(encoding="ascii").splitlines())
                places = {pair[1]: int(pair[0]) for pair in pairs if len(pair) == 2}
                sound = checksums(rows) == done
                known |= {content: (rows, row) for content, row in places.items() if sound[row]}
            except (OSError, ValueError, EOFError, IndexError):
                continue  # A damaged entry only costs the time to embed again.
        return known
