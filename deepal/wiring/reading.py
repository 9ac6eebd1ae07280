"""Reading a run's data, and telling the user how it was read."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from deepal.config.run_config import RunConfig
from deepal.data import Data
from deepal.data.configured import grouped, load_configured
from deepal.data.datasets import DatasetSource
from deepal.data.decoder import Decoder
from deepal.data.encoded import ImageSource, decoder_of, remark_on
from deepal.data.imbalance import long_tailed
from deepal.wiring.from_python import fitting_module
from deepal.wiring.model_setup import ModelSetup

log = logging.getLogger(__name__)

LEAST_KEPT = 0.6  # of an image, by a crop that passes without a word


class Loader:
    """Reads the data, and again if an existing run reads pixels otherwise.

    given: data from Python. module: the user's own model, if there is one.
    """

    def __init__(self, config: RunConfig, given: Data | None, module: nn.Module | None) -> None:
        self.config, self.given, self.module = config, given, module
        self.data = self._load()

    def read_as(self, saved: RunConfig | None) -> bool:
        """Take up what an existing run keeps. True if `config` and `data` are new."""
        asked, before = self.config.data, self.config
        if saved is None or saved.data.import_path != asked.import_path:
            return False
        if asked.group is None and saved.data.group is False:
            self.config = self.config.changed({"data.group": False})
            self.data = grouped(self.data, False)
        found, kept = self.data.train.decoder, dict[str, object]()
        if not (asked.range or decoder_of(saved.data.range, None).range in (None, found.range)):
            kept["data.range"] = saved.data.range
        if asked.alpha is None and (saved.data.alpha is False) != (found.alpha is False):
            kept["data.alpha"] = saved.data.alpha
        if kept:
            self.config = self.config.changed(kept)
            self.data = self._load()
        return self.config is not before

    def _load(self) -> Data:
        if self.given is None:
            return load_configured(self.config.data, self.config.cache)
        return long_tailed(self._decoded(self.given), self.config.data.imbalance)

    def _decoded(self, given: Data) -> Data:
        given = grouped(given, self.config.data.group)
        if not isinstance(pool := given.train, DatasetSource) or not pool.pictures:
            return given
        asked = self.config.data
        fitted = fitting_module(pool, self.module) if self.module and not asked.range else pool
        if decoder := fitted.pictures.decoder if fitted.pictures else None:
            alpha = decoder.alpha if asked.alpha is None else asked.alpha
            decoder = Decoder(decoder_of(asked.range, None).range or decoder.range, alpha)

        def decoded(source: Any) -> Any:
            return source.decoded_by(decoder) if isinstance(source, DatasetSource) else source

        return replace(given.through(decoded), training=decoded(given.training))


def tell_of(data: Data, setup: ModelSetup) -> None:
    """What was taken as what, and what of the images the model will not see."""
    for remark in data.remarks:
        log.info(remark)
    if data.groups:
        count = len(np.unique(data.groups.codes))
        log.info('The pool has %s groups, by "%s".', f"{count:,}", data.groups.origin)
    if not (isinstance(files := setup.decoded(data.train), ImageSource) and files.seen):
        return
    if span := files.decoder.range:
        log.info("In files of over 8 bits, %g is black and %g white. data.range sets that.", *span)
    if files.decoder.alpha is False:
        log.info("A fourth band is not taken for transparency. data.alpha sets that.")
    for note, key in files.seen.notes.items():
        log.warning(remark_on(key, note))
    if files.framing.fit != "crop":
        return
    shapes = (w * files.size[1] / (h * files.size[0]) for w, h in files.seen.sizes)
    kept = sorted(min(shape, 1 / shape) for shape in shapes)[len(files.seen.sizes) // 2]
    if kept < LEAST_KEPT:
        log.warning(
            "The crop to the centre drops %d%% or more of most images. "
            "data.fit=pad or data.fit=squash keeps them whole.",
            100 * (1 - kept),
        )
