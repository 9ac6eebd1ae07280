"""The files that show a run to people and to other programs. All follow from its events."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from deepal.config.run_config import RunConfig
from deepal.config.secrets import without_secrets
from deepal.errors import UserError
from deepal.runtime import atomic
from deepal.store.event_log import EVENTS, loss_message
from deepal.store.state import RunState
from deepal.store.tables import write_csv, write_query

FORMAT = 3
MANIFEST, LABELS, METRICS_FILE = "manifest.json", "labels.jsonl", "metrics.csv"
CONFIG_HEADING = "# The settings of this deepal run.\n"


class Views:
    """Keeps those files in step with `state`. An update also writes what a crash left out."""

    def __init__(self, state: RunState) -> None:
        self.state, self.root = state, state.root
        self._labels, self._lines = bytearray(), 0
        self._manifest: object = None
        self._history: object = None
        self._require_labels_in_log()

    def update(self) -> None:
        state = self.state
        self._update_labels()
        if (now := json.dumps(manifest(state), indent=2) + "\n") != self._manifest:
            atomic.write_text(self.root / MANIFEST, now)
            self._manifest = now
        if state.history and state.history is not self._history:
            write_csv(
                self.root / METRICS_FILE, [*state.history[0]], map(dict.values, state.history)
            )
            self._history = state.history
        sheet = state.round_folder(state.round) / "query.csv"
        if not sheet.exists() and (query := state.open_query()):
            atomic.make_below(self.root, sheet.parent)
            write_query(sheet, query, state.asked(state.round))

    def _expected_labels(self) -> bytearray:
        for line in self.state.log.lines[self._lines :]:
            text = json.dumps(line, ensure_ascii=False) + "\n"
            self._labels += text.encode(errors="backslashreplace")
        self._lines = len(self.state.log.lines)
        return self._labels

    def _update_labels(self) -> None:
        path, expected = self.root / LABELS, self._expected_labels()
        if (size := path.stat().st_size if path.exists() else 0) < len(expected):
            with atomic.naming(path), path.open("ab") as file:
                file.write(expected[size:])

    def _require_labels_in_log(self) -> None:
        """Refuse a labels.jsonl with labels that the log lacks, so that none is lost."""
        path, expected = self.root / LABELS, self._expected_labels()
        found = path.read_bytes() if path.exists() else b""
        if expected.startswith(found):
            return
        if found[: found.rfind(b"\n") + 1] == expected:  # A torn line was never acknowledged.
            os.truncate(path, len(expected))
            return
        cure = f"{LABELS} is only a copy. If it was edited or damaged, delete it, and correct any "
        cure += "label on the page or in its sheet."
        if found.startswith(expected):
            raise UserError(f"{loss_message(self.root / EVENTS)}\n{cure}")
        raise UserError(f"{path} differs from the labels in {EVENTS}.\n{cure}")


def save_config(root: Path, config: RunConfig) -> None:
    text = yaml.safe_dump(without_secrets(config.plain()), sort_keys=False)
    atomic.write_text(root / "config.yaml", CONFIG_HEADING + text)


def manifest(state: RunState) -> dict[str, Any]:
    classes = state.class_list
    return {
        "format": FORMAT,
        "classes": state.classes,
        "multilabel": classes.multilabel,
        "added_classes": classes.added,
        "changed_classes": classes.changes,
        **state.data,
        "changes": state.changes,
        "stopped": state.stopped,
        "finish": state.finish,
    }
