"""The data that the `data.*` settings name."""

import logging
from dataclasses import replace

from deepal.config.run_config import DataConfig
from deepal.data.encoded import decoder_of
from deepal.data.from_torch import is_data_module, of_data_module
from deepal.data.groups import Groups, by_pattern
from deepal.data.imbalance import long_tailed
from deepal.data.source import Data, Source, class_names
from deepal.errors import UserError

log = logging.getLogger(__name__)

# These are passed on only if set, since a plug-in may have its own defaults for such names.
_OPTIONAL_KEYS = ("name", "encoder", "descriptions", "range")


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
        offers |= {"decoder": decoder_of(settings.range, settings.alpha), "cache": cache}
        offers |= {"group": settings.group or None, "first_label": settings.first_label}
    if (
        settings.first_label
        and settings.import_path == "deepal.data.load_arrays"
        and not settings.labels
    ):
        raise UserError(
            "The labels of arrays count from 0. Subtract 1, and leave data.first_label out."
        )
    data = made = settings.create("data", **offers)
    if is_data_module(made):
        data = of_data_module(made, settings.classes)
    elif isinstance(made, Source):
        data = Data(made, class_names(settings.classes or []))
    elif not isinstance(made, Data):
        raise UserError(
            f"data._target_ gave a {type(made).__name__}. "
            "It must give a Data, a Source or a LightningDataModule."
        )
    return long_tailed(grouped(data, settings.group), settings.imbalance)


def grouped(data: Data, setting: str | bool | None) -> Data:
    """With the groups that `data.group` asks for."""
    pool = groups_of(data.train, data.groups, setting)
    if setting and pool is None:
        raise UserError(
            f'data.group is "{setting}", which gives no item a group. Name a column or a field of '
            "the data, or give a regular expression that captures the group in a key such as "
            f"{data.train.key(0)}, as in 'data.group=\"(patient[0-9]+)_\"'."
        )
    test = groups_of(data.test, data.test_groups, setting) if data.test else None
    return replace(data, groups=pool, test_groups=test)


def groups_of(source: Source, found: Groups | None, setting: str | bool | None) -> Groups | None:
    """found: those that came with `source`."""
    if not isinstance(setting, str) or (found and found.origin.casefold() == setting.casefold()):
        return None if setting is False else found
    return by_pattern(setting, source.key, len(source))
