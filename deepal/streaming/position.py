"""stream.json: how far the stream has got. Nothing in it grows with the stream."""

import json
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from deepal.runtime import atomic
from deepal.store import RunFolder
from deepal.store.reading import read

POSITIONS = "stream.json"
MOST_CREDIT = 20


@dataclass
class StreamPosition:
    """seen: the arrivals so far. recent: the last few scores, for a rule that wants them.

    shuffled: how many of the first arrivals come in a drawn order. Later ones come as they are.
    credit: the labels that the rate allows and that were not bought. Each arrival earns the rate,
    and a label costs 1. It is capped, so a quiet spell cannot be spent in one burst.
    """

    seen: int
    shuffled: int
    credit: float
    recent: list[float]

    def arrive(self, rate: float) -> None:
        self.seen += 1
        self.credit = min(round(self.credit + rate, 12), MOST_CREDIT)  # Ten times 0.1 must be 1.


def start_of(run: RunFolder, round: int) -> StreamPosition:
    """The position at which that round starts. A round of existing labels does not move it."""
    if round <= 1 and not (run.root / POSITIONS).exists():
        return StreamPosition(0, 0, 0.0, [])

    def parse(text: str) -> StreamPosition:
        starts = TypeAdapter(dict[int, StreamPosition]).validate_json(text, strict=True)
        return starts[max(start for start in starts if start <= round)]

    return read(run.root / POSITIONS, parse)


def save_starts(run: RunFolder, starts: dict[int, StreamPosition]) -> None:
    positions = {round: asdict(position) for round, position in starts.items()}
    atomic.write_text(run.root / POSITIONS, json.dumps(positions))
