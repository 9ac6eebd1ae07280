"""How a run reads its data: as it did when it began, unless the user accepts a change."""

import json
import logging
from contextlib import suppress

from torch import nn

from deepal.build.from_python import fitting_module
from deepal.build.model_setup import ModelSetup
from deepal.config.released import FORMER, may_decode
from deepal.config.run_config import RunConfig
from deepal.data import Data, images
from deepal.data.configured import decoder_of, load_configured
from deepal.data.datasets import DatasetSource
from deepal.data.encoded import ImageSource, remark_on
from deepal.data.source import spread
from deepal.errors import UserError

log = logging.getLogger(__name__)

LEAST_KEPT = 0.6  # of an image, by a crop that passes without a word
COMPARED = 16


class Loader:
    """Reads the data by today's rules, and again if the run turns out to have begun with others.

    given: data from Python. module: the user's own model, if there is one.
    """

    def __init__(self, config: RunConfig, given: Data | None, module: nn.Module | None) -> None:
        self.config, self.given, self.module = config.changed({"reading": None}), given, module
        self.refusal: UserError | None = None  # Held back, as it may not apply to an old run.
        try:
            self.data = self.present = self._load(self.config)
        except UserError as refusal:
            if not may_decode(config.data.plain()):
                raise
            with suppress(UserError):
                self.data = self.present = self._load(config.changed({"reading": FORMER}))
                self.refusal = refusal
            if not self.refusal:
                raise

    def read_as(self, saved: RunConfig | None) -> bool:
        """Take up what an existing run keeps. True if `config` and `data` are new."""
        config = _as_it_began(self.config, saved)
        if self.refusal and config.reading != FORMER:
            raise self.refusal
        asked = config.reading, config.data.classes
        has_range = decoder_of(config.data.range, None).range in (
            None,
            self.data.train.decoder.range,
        )
        if has_range and asked == (self.config.reading, self.config.data.classes):
            return False
        self.config, self.data = config, self._load(config)
        if config.reading == FORMER:
            _tell_what_would_change(self.data, self.refusal or self.present)
        return True

    def _load(self, config: RunConfig) -> Data:
        if self.given is None:
            return load_configured(config.data, config.reading, config.cache)
        if not isinstance(pool := self.given.train, DatasetSource):
            return self.given
        decoder = decoder_of(config.data.range, config.reading)
        if not (decoder.former or decoder.range):
            decoder = (fitting_module(pool, self.module) if self.module else pool).decoder
        return self.given.through(
            lambda x: x.decoded_by(decoder) if isinstance(x, DatasetSource) else x
        )


def _as_it_began(config: RunConfig, saved: RunConfig | None) -> RunConfig:
    """`config`, with what decides the files, the pixels and the class names of an existing run."""
    kept: dict[str, object] = {"reading": None}
    if saved and saved.data.import_path == config.data.import_path:
        if not config.accept_changes:
            kept["reading"] = saved.reading
        if config.data.range is None:
            kept["data.range"] = saved.data.range
        if _were_numbers(config.data.classes, saved.data.classes):
            kept["data.classes"] = saved.data.classes
    return config.changed(kept)


def tell_of(data: Data, setup: ModelSetup) -> None:
    """What was taken as what, and what of the images the model will not see."""
    for remark in data.remarks:
        log.info(remark)
    if not (isinstance(files := setup.decoded(data.train), ImageSource) and files.seen):
        return
    if span := files.decoder.range:
        log.info("In files of over 8 bits, %g is black and %g white. data.range sets that.", *span)
    for note, key in files.seen.notes.items():
        log.warning(remark_on(key, note))
    shapes = (w * files.size[1] / (h * files.size[0]) for w, h in files.seen.sizes)
    kept = sorted(min(shape, 1 / shape) for shape in shapes)[len(files.seen.sizes) // 2]
    if files.framing.fit == "crop" and kept < LEAST_KEPT:
        log.warning(
            "The crop to the centre drops %d%% or more of most images. "
            "data.fit=pad or data.fit=squash keeps them whole.",
            100 * (1 - kept),
        )


def _tell_what_would_change(former: Data, present: Data | UserError) -> None:
    said = "This run reads its data as it did when it began. accept_changes=true would"
    if isinstance(present, UserError):
        log.warning("%s read it anew, and meet this: %s", said, present)
    elif changes := _differences(former, present):
        log.warning("%s %s.", said, "; ".join(changes))


def _differences(former: Data, present: Data) -> list[str]:
    found: list[str] = []
    if former.train is present.train:
        return found
    for name, *splits in (
        ("pool", former.train, present.train),
        ("test set", former.test, present.test),
    ):
        before, now = ({*map(split.key, range(len(split)))} if split else set() for split in splits)
        for verb, keys in (("add {} to", now - before), ("take {} out of", before - now)):
            if keys:
                found.append(
                    f"{verb.format(f'{len(keys):,} images')} the {name}, such as {min(keys)}"
                )
    if present.truth is not None and former.truth is None:
        found.append("take every label from its folder")
    elif (more := len(present.initial_labels) - len(former.initial_labels)) > 0:
        found.append(f"take {more:,} more labels from their folders")
    if key := _decoded_otherwise(former, present):
        found.append(f"correct the pixels of images such as {key}, and train again")
    return found


def _decoded_otherwise(former: Data, present: Data) -> str | None:
    if not isinstance(files := former.train, ImageSource):
        is_same = files.fingerprint() == present.train.fingerprint()
        return None if is_same else "the first"
    for id in spread(len(files), COMPARED).tolist():
        pixels = []
        for decoder in (files.decoder, present.train.decoder):
            with suppress(images.Damaged):
                pixels.append(images.decode(files.file(id), (32, 32), decoder=decoder).tobytes())
        if pixels and (len(pixels) == 1 or pixels[0] != pixels[1]):
            return files.key(id)
    return None


def _were_numbers(typed: object, saved: object) -> bool:
    """The first release read 1.10 as the number 1.1, and its labels say so."""

    def alike(text: object, value: object) -> bool:
        with suppress(ValueError):
            if type(value) in (int, float):
                return float(str(text)) == value
        return text == value if isinstance(value, str) else str(text).lower() == json.dumps(value)

    if not (isinstance(typed, list) and isinstance(saved, list)):
        return False
    return len(typed) == len(saved) and all(map(alike, typed, saved))
