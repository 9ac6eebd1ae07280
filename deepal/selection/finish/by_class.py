"""Where the model's errors lie. A rare class can be all wrong within a small overall error."""

from collections import Counter
from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from deepal.evaluation.estimates import interval
from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.ranking import DoubtRanking
from deepal.store import RunFolder

CHUNK = 1 << 20


@dataclass(frozen=True)
class ClassErrors:
    """A row of classes.csv. human, model: how many labels of each source name the class.

    expected_wrong: how many of the model's are wrong, by its calibrated confidence.
    sampled, sampled_wrong: items of the blind samples that the model would have given the class.
    wrong_low, wrong_high: the 95% interval that those give for the model's wrong labels.
    sampled_missed, missed_high: the same, for items of the class that the model labels otherwise.
    """

    name: str
    human: int
    model: int
    expected_wrong: float
    sampled: int
    sampled_wrong: int
    wrong_low: int
    wrong_high: int
    sampled_missed: int
    missed_high: int


def errors_by_class(run: RunFolder, ranking: DoubtRanking, forecast: Forecast) -> list[ClassErrors]:
    tally, classes = forecast.tally, run.class_list
    given: Counter[str] = Counter()
    expected: Counter[str] = Counter()
    for start in range(0, len(tally.open), CHUNK):
        ranks = tally.open[start : start + CHUNK]
        _, first, kinds = np.unique(ranking.guesses[ranks], True, True, axis=0)
        counts = np.bincount(kinds.ravel()).tolist()
        errors = np.bincount(kinds.ravel(), forecast.chances(ranking.doubts[ranks])).tolist()
        for label, count, wrong in zip(ranking.labels(ranks[first]), counts, errors, strict=True):
            given.update(dict.fromkeys(classes.of(label), count))
            expected.update(dict.fromkeys(classes.of(label), wrong))
    labels = {id: label for id, label in run.log.labels.items() if id not in run.left_out}
    copied = (labels[id] for id in run.originals.values() if id in labels)
    human = Counter(name for label in (*labels.values(), *copied) for name in classes.of(label))
    pairs, rows = _sampled(run, ranking, forecast), []
    for name in run.classes:
        is_wrong = [name not in answer for guess, answer in pairs if name in guess]
        missed = sum(name in answer and name not in guess for guess, answer in pairs)
        low, high = interval(sum(is_wrong), len(is_wrong))
        most_missed = interval(missed, len(pairs))[1] * len(tally.open)
        row = ClassErrors(
            name,
            human[name],
            given[name],
            expected_wrong=round(expected[name], 1),
            sampled=len(is_wrong),
            sampled_wrong=sum(is_wrong),
            wrong_low=floor(low * given[name]),
            wrong_high=ceil(high * given[name]),
            sampled_missed=missed,
            missed_high=ceil(most_missed),
        )
        rows.append(row)
    return rows


def _sampled(
    run: RunFolder, ranking: DoubtRanking, forecast: Forecast
) -> list[tuple[list[str], list[str]]]:
    """Return (guess, answer) for each sampled item in the range that the model labels."""
    tally, labels, of = forecast.tally, run.log.labels, run.class_list.of
    cut = tally.open[:1].min(initial=tally.total)
    drawn = {rank for sample in tally.answered_samples for rank in sample.ranks if rank > cut}
    ranks = np.array(sorted(drawn - tally.unlabelled), np.int64)
    ids = (run.originals.get(id, id) for id in ranking.ids[ranks].tolist())
    pairs = zip(ranking.labels(ranks), ids, strict=True)
    return [(of(guess), of(labels[id])) for guess, id in pairs]
