"""The commands that the page advises, whole, so that each can be pasted into a shell."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from deepal.evaluation.stopping import fired
from deepal.loop import Loop
from deepal.selection.finish.finisher import Finisher

AUDIT_SIZE = 50


@dataclass(frozen=True)
class Commands:
    """label_flags: those that this page was started with, without which colleagues lose it."""

    loop: Loop
    label_flags: Sequence[str]

    def next_steps(self) -> list[tuple[str, list[str]]]:
        """What can follow once nothing more is asked for: each purpose, with its commands."""
        store, config, goal, steps = self.loop.store, self.loop.store.config, self._goal, []
        if config.choices.command == "run" and (not goal.owns_out if goal else store.open_items):
            error, recall = (goal.error, goal.recall) if goal else (0.05, {})
            flags = (f"--recall={name}={least}" for name, least in recall.items())
            finish = self._command("finish", "--error", str(error), *flags, "--out", "labelled")
            words = "Label the whole pool. First stop this page with Ctrl-C."
            steps.append((words, [finish, self._command("label", *self.label_flags)]))
        if config.choices.data == "folder" and not goal:
            predict = self._command("predict", str(config.data.path), "--out", "predictions.csv")
            steps.append(("Predict these images, or another folder.", [predict]))
        export = self._command("export", "--format", "onnx", "--out", "model")
        return [*steps, ("Export the model.", [export])]

    def audit(self) -> str | None:
        """The command that adds an audit and its budget. None where it would ask for nothing."""
        store, planner = self.loop.store, self.loop.planner
        is_over = self._goal or fired(store.config.stop, store.measured[store.grown_at :])
        if is_over or store.audit or store.config.choices.command != "run" or not store.open_items:
            return None
        size = min(AUDIT_SIZE, store.open_items)
        budget = max(planner.budget, planner.spent) + size
        settings = f"loop.audit={size}", f"loop.budget={budget}", "accept_changes=true"
        return self._command("label", *settings, *self.label_flags)

    @property
    def _goal(self) -> Finisher | None:
        return self.loop.planner if isinstance(self.loop.planner, Finisher) else None

    def _command(self, name: str, *words: str) -> str:
        return shlex.join(["deepal", name, str(self.loop.store.root), *words])
