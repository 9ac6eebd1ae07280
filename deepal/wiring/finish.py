"""Turning a run from training to finishing its pool, and taking it as far as it goes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deepal.errors import ClassAdded, UserError, suggest
from deepal.loop import Loop
from deepal.selection.finish.certificate import CERTIFICATE, require_ours
from deepal.selection.finish.finisher import Finisher, span
from deepal.wiring.builder import RunBuilder


def finish_pool(
    builder: RunBuilder,
    root: Path,
    error: float,
    recall: Mapping[str, float],
    out: Path,
    verbose: bool,
) -> bool:
    """True once the labels are written, and false while it waits for answers."""
    if builder.config.choices.command != "run":
        raise UserError(
            f"{root} was made by deepal {builder.config.choices.command}, which has no fixed pool. "
            "Use deepal predict, or start a `deepal run` with its labels as data.labels."
        )
    if out.resolve() == root.resolve():
        raise UserError(f"{out} is the run folder. Give --out a folder of its own.")
    require_ours(out)
    while True:
        with suppress(ClassAdded), builder.open(root) as loop:
            classes = loop.store.classes
            for name in recall.keys() - {*classes}:
                raise UserError(
                    f'--recall names "{name}", which is no class. {suggest(name, classes)}'
                )
            _end_training(loop)
            loop.store.begin_finish(error, recall, out.absolute())
            loop.planner = finisher = builder.finisher(loop)
            loop.bring_up_to_date()  # Any fine-tuning comes before the model is fixed.
            done = _run_with_outlook(loop, finisher) if verbose else loop.run()
            if verbose:
                print(_ending(finisher) if done else loop.labeler.instructions())
            return done


def _end_training(loop: Loop) -> None:
    """An open query ends with the answers that it has."""
    store = loop.store
    loop.poll()
    loop.trainer.start_from_names()
    query = store.open_query()
    if not (store.history or query) or not (store.labels_for("train") or store.config.zero_shot):
        raise UserError(f"{store.root} has no model yet. Label its first query, and finish then.")
    if query and not (query.finishing and query.round >= (store.finishing or 0)):
        loop.end_round(query)


def _run_with_outlook(loop: Loop, finisher: Finisher) -> bool:
    """The cost is told as soon as there is a model to forecast it with."""
    is_told = False

    def tell() -> None:
        nonlocal is_told
        if not (is_told or finisher.outdated):
            is_told = True
            loop.bring_up_to_date()
            if not finisher.is_done:
                print(_outlook(finisher), flush=True)

    if count := len(finisher.outdated):
        print(
            f"First, {count:,} images are asked for again and learnt, as the classes have changed."
        )
    tell()
    return loop.run(after_round=tell)


def _outlook(finisher: Finisher) -> str:
    forecast, budget = finisher.forecast(), finisher.schedule.budget
    said = (
        f"{len(forecast.tally.open):,} items have no label. An error of {100 * finisher.error:g}% "
        f"should take about {span(*replace(forecast, recalls=()).cost_range)} more labels."
    )
    if forecast.recalls:
        said += f" With --recall, it should take {span(*forecast.cost_range)} in all."
    said += " That is a forecast, which the answers will correct."
    if finisher.spent + forecast.cost > budget:
        said += f"\nThis goes past loop.budget, which is {budget:,}."
    return said


def _ending(finisher: Finisher) -> str:
    tally, out = finisher.forecast().tally, finisher.out
    given = tally.labelled - len(tally.open)
    return (
        f"{finisher.reason_to_stop()} The labeler gave {given:,} labels, and the model "
        f"{len(tally.open):,}.\nThey are in {out / 'labels.csv'}, beside {CERTIFICATE}."
    )
