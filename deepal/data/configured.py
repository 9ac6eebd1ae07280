"""The data that the `data.*` settings name."""

from typing import Any

from deepal.config import presets
from deepal.data.source import Data, Source, class_names

# Every kind of data has these settings, and a loader gets only those of the first that it asks for.
OFFERED, FOR_THE_RUN = ("path", "classes"), ("labels", "size", "fit", "augment")


def load_configured(settings: dict[str, Any]) -> Data:
    own = {key: value for key, value in settings.items() if key not in OFFERED + FOR_THE_RUN}
    made = presets.create("data", own, (Data, Source), **{key: settings[key] for key in OFFERED})
    return made if isinstance(made, Data) else Data(made, class_names(settings["classes"] or []))
