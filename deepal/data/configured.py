"""The data that the `data.*` settings name."""

from deepal.config.run_config import DataConfig
from deepal.data.source import Data, Source, class_names


def load_configured(settings: DataConfig) -> Data:
    offers = {"path": settings.path, "classes": settings.classes}
    # A plug-in may have had an option of such a name before deepal did.
    offers |= {k: v for k in ("encoder", "descriptions") if (v := getattr(settings, k)) is not None}
    made = settings.create("data", (Data, Source), **offers)
    return made if isinstance(made, Data) else Data(made, class_names(settings.classes or []))
