"""The data that the `data.*` settings name."""

from deepal.config.run_config import DataConfig
from deepal.data.source import Data, Source, class_names


def load_configured(settings: DataConfig) -> Data:
    made = settings.create("data", (Data, Source), path=settings.path, classes=settings.classes)
    return made if isinstance(made, Data) else Data(made, class_names(settings.classes or []))
