"""What a finished pool leaves: labels.csv, classes.csv and certificate.txt."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path
from textwrap import fill

import numpy as np

from deepal.records import NONE_OF_THESE
from deepal.runtime import atomic
from deepal.selection.finish.by_class import ClassErrors, errors_by_class
from deepal.selection.finish.disputes import first_answers
from deepal.selection.finish.forecast import Forecast
from deepal.selection.finish.ranking import DoubtRanking
from deepal.selection.finish.recall import RecallTally
from deepal.selection.finish.tally import RISK, ErrorTally
from deepal.store.tables import require_replaceable, write_csv
from deepal.store.writer import Store

HEADER = ("id", "key", "label", "source", "confidence")
CERTIFICATE = "certificate.txt"
UNFINISHED = "deepal is writing these labels. Repeat `deepal finish` if it has stopped.\n"
CHUNK, CLASSES_NAMED = 1 << 16, 5


def require_ours(out: Path) -> None:
    """Earlier results are replaced, but not a file that someone else wrote, or has edited."""
    labels, said = out / "labels.csv", out / CERTIFICATE
    text = said.read_text(encoding="utf-8", errors="replace") if said.is_file() else ""

    def is_ours(file: Path) -> bool:
        return text == UNFINISHED or (_sha256(file) in text if file == labels else "deepal" in text)

    require_replaceable(out, (labels.name, CERTIFICATE, "classes.csv"), is_ours)


def write_results(out: Path, store: Store, ranking: DoubtRanking, forecast: Forecast) -> None:
    """The certificate comes first and last, so that it never stands beside other labels."""
    require_ours(out)
    out.mkdir(parents=True, exist_ok=True)
    atomic.clear_scraps(out)
    atomic.write_text(out / CERTIFICATE, UNFINISHED)
    sources: Counter[str] = Counter()
    write_csv(out / "labels.csv", HEADER, _rows(store, ranking, sources))
    classes = errors_by_class(store, ranking, forecast)
    header = ["class", *(field.name for field in fields(ClassErrors)[1:])]
    write_csv(out / "classes.csv", header, map(astuple, classes))
    parts = [
        _promise(forecast, store.class_list.multilabel),
        *map(_recall, forecast.recalls),
        _account(sources, len(store.log.labels.keys() - store.left_out.keys())),
        *_second_opinions(store),
        _grounds(forecast.tally),
        _classes(classes),
        _assumptions(store),
    ]
    title = f"Certificate of the labels that deepal made from the run {store.root.resolve().name}"
    seal = f"SHA-256 of labels.csv: {_sha256(out / 'labels.csv')}"
    paragraphs = [title, *(fill(part, 96, break_long_words=False) for part in parts), seal]
    atomic.write_text(out / CERTIFICATE, "\n\n".join(paragraphs) + "\n")


def _rows(
    store: Store, ranking: DoubtRanking, sources: Counter[str]
) -> Iterator[tuple[object, ...]]:
    labels, left_out, settled = store.log.labels, store.left_out, store.log.settled
    originals = store.originals
    for start in range(0, store.items, CHUNK):
        ids = np.arange(start, min(start + CHUNK, store.items))
        ranks = ranking.ranks[ids]
        guesses = zip(ids.tolist(), ranking.labels(ranks), ranking.confidence[ranks], strict=True)
        for id, guess, confidence in guesses:
            if left_out.get(id) == "missing":  # It has left the pool, and its key may be another's.
                continue
            row: tuple[str, str, object] = guess, "model", confidence
            if (answering := originals.get(id, id)) in left_out:
                is_there = (path := store.source.path(answering)) is None or path.exists()
                is_damaged = is_there and left_out[answering] == "damaged"
                row = "", "damaged" if is_damaged else "missing", ""
            elif answering in labels:
                row = labels[answering], "human", ""
            elif answering in settled:
                row = "", "skipped", ""
            sources[row[1]] += 1
            yield id, store.source.key(id), *row


def _promise(forecast: Forecast, multilabel: bool) -> str:
    tally = forecast.tally
    sure = f"With {1 - RISK:.0%} confidence" if tally.bound < len(tally.open) else "For certain"
    meaning = " An image counts as wrong if any of its classes is." if multilabel else ""
    return (
        f"Promised. {sure}, at most {100 * forecast.error:g}% of the {tally.labelled:,} labels "
        "differ from what the labeler would have said. The bound is "
        f"{tally.bound:,} labels, and that share allows {tally.allowed(forecast.error):,}."
        f"{meaning}"
    )


def _recall(recall: RecallTally) -> str:
    return (
        f"Also promised, within the same {1 - RISK:.0%}. At least {100 * recall.target:g}% of the "
        f'images of "{recall.name}" carry its label: {recall.least_found:,} or more do, and at '
        f"most {recall.bound:,} do not."
    )


def _second_opinions(store: Store) -> Iterator[str]:
    if asked := store.log.disputed:
        first, labels = first_answers(store), store.log.labels
        changed = sum(first.get(id) != labels.get(id) for id in asked)
        yield (
            f"Asked again. The model firmly disputed {len(asked):,} answers, so they were asked "
            f"for once more, with no guess shown, and {changed:,} changed. labels.csv has the "
            "second answers. The bound counts the first."
        )


def _account(sources: Counter[str], bought: int) -> str:
    said = f"Counted. The labeler gave {sources['human']:,} labels"
    if (copies := sources["human"] - bought) > 0:
        said += f", {copies:,} of them through an exact copy of the file"
    said += f", and the model {sources['model']:,}."
    if without := [
        f"{n:,} {kind}" for kind, n in sources.items() if kind not in ("human", "model")
    ]:
        said += f" These images have no label, and are outside the promise: {', '.join(without)}."
    return said


def _grounds(tally: ErrorTally) -> str:
    if tally.bound == len(tally.open):
        return "Grounds. The bound holds even if all of the model's labels are wrong."
    samples = (
        f"A blind, uniform sample of {len(s.ranks):,} among {tally.total - len(s.outside):,} items "
        f"held {tally.errors_in(s):,} errors, and was given a risk of {100 * s.risk:.2g}%."
        for s in tally.answered_samples
    )
    return (
        f"Grounds. The model was fixed first. {' '.join(samples)} That bounds the errors "
        "by an exact hypergeometric test. Those that the labeler has found are taken off."
    )


def _classes(classes: list[ClassErrors]) -> str:
    given = sorted((c for c in classes if c.model), key=lambda c: -c.expected_wrong / c.model)
    worst = [f'"{c.name}" {c.expected_wrong / c.model:.0%}' for c in given[:CLASSES_NAMED]]
    named = f"The model's labels are estimated to be most often wrong for {', '.join(worst)}. "
    small = sorted((c for c in classes if c.missed_high > c.human + c.model), key=_rarest_first)
    lost = ", ".join(f'"{c.name}"' for c in small[:CLASSES_NAMED])
    lost += f" and {len(small) - CLASSES_NAMED:,} more" * (len(small) > CLASSES_NAMED)
    unproven = f"The samples do not rule out that most images of {lost} have other labels. "
    return (
        "Not promised. A single class may have far more errors, above all a rare one. "
        f"{named * bool(worst)}{unproven * bool(small)}classes.csv has each class, with intervals."
    )


def _rarest_first(row: ClassErrors) -> float:
    return (row.human + row.model) / row.missed_high


def _assumptions(store: Store) -> str:
    """With several classes an image, the earlier answers were asked for again."""
    is_added = {*store.class_list.added} - {NONE_OF_THESE} and not store.class_list.multilabel
    earlier = " Answers from before a class was added count as right too, and were not asked again."
    return _ASSUMED + earlier * bool(is_added)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_ASSUMED = (
    "Assumed. The labeler's first answer for an image does not depend on when it is asked for. "
    "Their answers count as right. The images have not changed since the model labelled them. The "
    "confidence is over the draw of the samples, for all that this run folder ever certifies. It "
    "does not cover picking the best of several runs or copies."
)
