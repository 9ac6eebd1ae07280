"""Reading a run folder. This needs no lock, and no torch."""

import json
from contextlib import suppress
from pathlib import Path

import yaml

from deepal.config import presets, trust
from deepal.config.run_config import ModelRecord, RunConfig
from deepal.errors import UserError
from deepal.store import figures, migrate
from deepal.store.event_log import EVENTS, EventLog
from deepal.store.reading import checked, read
from deepal.store.state import RunState
from deepal.store.views import MANIFEST


class RunFolder(RunState):
    """A run as it stood when this was made. One of an earlier format is converted in memory."""

    def __init__(self, root: Path) -> None:
        if not is_run(root):
            raise UserError(
                f"{root} is not a run folder: it has no {MANIFEST}. "
                "Give the folder that `deepal run` wrote."
            )
        self.event_log = EventLog(root / EVENTS)
        if migrate.is_due(root):
            config, commit, keys = migrate.converted(root)
            super().__init__(root, config)
            self.apply(commit)
            self.item_table.keys = keys
        else:
            super().__init__(root, read(root / "config.yaml", _config))
            self.event_log.replay(self)

    def model_record(self, notes: dict[str, str]) -> ModelRecord | None:
        """The settings that weights were saved with. None if `notes` is missing or damaged."""
        try:
            saved = migrate.model_settings(json.loads(notes["setup"]))
            choices = self.config.choices
            whole = presets.completed(saved, choices.command, choices.plain())
            return ModelRecord.checked({key: whole[key] for key in saved})
        except (KeyError, TypeError, ValueError):
            return None

    def plugins(self) -> set[str]:
        """The dotted paths, other than those in conf/, that this run or its teacher names."""
        teacher = teacher_of(self.config)
        runs = [self, teacher] if teacher else [self]
        records = (run.model_record(figures.notes_of(run.weights_file())) for run in runs)
        saved = [*(run.config for run in runs), *filter(None, records)]
        return trust.plugins_in([settings.plain() for settings in saved])

    def require_trust(self) -> None:
        """This must pass before anything is built from the folder's settings."""
        if plugins := trust.untrusted(self.plugins()):
            raise UserError(trust.refusal(self.root, plugins))


def is_run(root: Path) -> bool:
    return (root / MANIFEST).is_file() or (root / EVENTS).is_file()


def teacher_of(config: RunConfig) -> RunFolder | None:
    """The run whose model labels for `config`, if there is one and it can be read."""
    if str(config.labeler.import_path).endswith("load_teacher"):
        with suppress(UserError, OSError, RuntimeError):  # Loading the teacher will say why.
            return RunFolder(Path(str(config.labeler.option("path"))).expanduser())
    return None


def trust_config(config: RunConfig, with_teacher: bool = False) -> RunConfig:
    """Record the plug-ins of a config that the user gave, and perhaps those of its teacher."""
    teacher = teacher_of(config) if with_teacher else None
    trust.record(trust.plugins_in(config.plain()) | (teacher.plugins() if teacher else set()))
    return config


def trust_run(root: Path) -> None:
    """What `--trust` does."""
    if is_run(root):
        trust.record(RunFolder(root).plugins())


def _config(text: str) -> RunConfig:
    return RunConfig.parse(checked(yaml.safe_load(text), dict))
