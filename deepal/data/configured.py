"""The data that the `data.*` settings name."""

import logging

from deepal.config.run_config import DataConfig
from deepal.data.decoder import Decoder
from deepal.data.source import Data, Source, class_names

log = logging.getLogger(__name__)

# These are passed on only if set, since a plug-in may have its own defaults for such names.
_OPTIONAL_KEYS = ("encoder", "descriptions", "range")


def load_configured(settings: DataConfig, cache: str | None = None) -> Data:
    for name in settings.classes if isinstance(settings.classes, list) else ():
        if isinstance(name, float | bool):  # As YAML reads 1.10, or yes.
            log.warning(
                "data.classes holds %s as a value. To keep a name as typed, quote it.", name
            )
    offers = {k: v for k in _OPTIONAL_KEYS if (v := getattr(settings, k)) is not None}
    offers |= {"path": settings.path, "classes": settings.classes}
    offers |= {"multilabel": True} if settings.multilabel else {}
    if settings.import_path and settings.import_path.startswith("deepal."):
        offers |= {"decoder": decoder_of(settings.range), "cache": cache}
    made = settings.create("data", (Data, Source), **offers)
    return made if isinstance(made, Data) else Data(made, class_names(settings.classes or []))


def decoder_of(span: list[float] | None) -> Decoder:
    return Decoder((span[0], span[1]) if span else None)
