"""Any Lightning logger, as one run for the whole loop, with labels on the x axis."""

import json
import uuid
import warnings
from pathlib import Path

from deepal.config.fields import Component
from deepal.config.presets import flatten
from deepal.errors import UserError
from deepal.runtime import atomic, extras
from deepal.store import RunFolder
from deepal.store.figures import DIGESTS
from deepal.store.reading import read_json
from deepal.store.schemas import Rounds

PACKAGES = {"MLFlowLogger": "mlflow", "TensorBoardLogger": "tensorboard", "WandbLogger": "wandb"}


class Tracker:
    """Sends rounds to a logger. logger.json keeps its run id and progress, for a resume."""

    def __init__(self, config: Component, out: Path) -> None:
        from lightning.pytorch.loggers import CSVLogger, Logger  # Slow to load.

        self.path, self.target = out / "logger.json", config.import_path
        self.saved = read_json(self.path, dict[str, Rounds]) if self.path.exists() else {}
        self.state = self.saved.setdefault(self.target, {"id": None, "rounds": 0})
        offers = {"save_dir": str(out), "name": out.name, "run_name": out.name}
        offers |= {"run_id": self.state["id"], "id": self.state["id"] or uuid.uuid4().hex}
        try:
            self.logger = config.create("logger", Logger, **offers)
        except ImportError as error:
            message = f"The logger needs a package that is not installed. {error}"
            if package := PACKAGES.get(str(self.target).rpartition(".")[2]):
                message = extras.missing("The logger", package, [package])
            raise UserError(message) from error
        if isinstance(self.logger, CSVLogger):  # It empties its file on each start.
            self.state["rounds"] = 0
            warnings.filterwarnings("ignore", "Experiment logs directory")

    def update(self, run: RunFolder) -> None:
        """Send the rounds that are new."""
        if not (rows := run.history[self.state["rounds"] :]):
            return
        if self.state["id"] is None:
            self.logger.log_hyperparams(dict(flatten(run.config.plain())))
        for row in rows:
            known = {name: x for name, x in row.items() if x is not None and name not in DIGESTS}
            self.logger.log_metrics(known, step=row["labels"])
        self.logger.save()
        self.state.update(id=str(self.logger.version), rounds=len(run.history))
        atomic.write_text(self.path, json.dumps(self.saved))

    def close(self, status: str) -> None:
        self.logger.finalize(status)
        # W&B would otherwise put the next job of a sweep into this run.
        if hasattr(started := getattr(self.logger, "_experiment", None), "finish"):
            started.finish()  # type: ignore[union-attr]
