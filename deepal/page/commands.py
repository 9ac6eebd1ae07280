"""The commands that the page advises, whole, so that each can be pasted into a shell."""

import shlex

from deepal.evaluation.stopping import fired
from deepal.loop import Loop
from deepal.selection.finish.finisher import Finisher

AUDIT_SIZE = 50


def next_steps(loop: Loop) -> list[tuple[str, list[str]]]:
    """What can follow once nothing more is asked for: each purpose, with its commands."""
    store, config, steps = loop.store, loop.store.config, []
    goal = loop.planner if isinstance(loop.planner, Finisher) else None
    if config.choices.command == "run" and (not goal.owns_out if goal else store.open_items):
        error, recall = (goal.error, goal.recall) if goal else (0.05, {})
        flags = (f"--recall={name}={least}" for name, least in recall.items())
        finish = _command(loop, "finish", "--error", str(error), *flags, "--out", "labelled")
        words = "Label the whole pool. First stop this page with Ctrl-C."
        steps.append((words, [finish, _command(loop, "label")]))
    if config.choices.data == "folder" and not goal:
        predict = _command(loop, "predict", str(config.data.path), "--out", "predictions.csv")
        steps.append(("Predict these images, or another folder.", [predict]))
    export = _command(loop, "export", "--format", "onnx", "--out", "model")
    return [*steps, ("Export the model.", [export])]


def audit_command(loop: Loop) -> str | None:
    """The command that adds an audit and its budget. None where it would ask for nothing."""
    store, planner = loop.store, loop.planner
    is_over = planner.describe() or fired(store.config.stop, store.measured[store.grown_at :])
    if is_over or store.audit or store.config.choices.command != "run" or not store.open_items:
        return None
    size = min(AUDIT_SIZE, store.open_items)
    budget = max(planner.budget, planner.spent) + size
    settings = f"loop.audit={size}", f"loop.budget={budget}", "accept_changes=true"
    return _command(loop, "label", *settings)


def _command(loop: Loop, name: str, *words: str) -> str:
    return shlex.join(["deepal", name, str(loop.store.root), *words])
