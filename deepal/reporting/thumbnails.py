"""Small pictures of what each group chose. Only the data is loaded, never a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from deepal.config.run_config import DataConfig
from deepal.config.secrets import with_secrets
from deepal.data import Data
from deepal.data.arrays import ChannelsFirst
from deepal.data.configured import load_configured
from deepal.data.joined import Joined
from deepal.data.viewer import has_pictures
from deepal.errors import UserError
from deepal.labelers.base import LabelerContext, encode_picture
from deepal.reporting.runs import Group, Run
from deepal.store import RunFolder
from deepal.store.reconcile import reconcile
from deepal.store.synthetic import SyntheticItems

SIDE = 96
COUNT = 12


@dataclass(frozen=True)
class RoundThumbnails:
    """The first picks of one round. thumbnails: the key, the label and the PNG of each."""

    group: str
    seed: int
    round: int
    thumbnails: list[tuple[str, str, bytes]]


def round_thumbnails(groups: list[Group]) -> list[RoundThumbnails]:
    """For one seed of each group, the first round that a model chose and the last round.

    groups: all on the same data. A UserError says why there are no pictures.
    """
    data = _any_data([run for group in groups for run in group.runs])
    if not has_pictures(data.train):
        raise UserError("The items are not images.")
    return [row for group in groups for row in _of_group(group, data)]


def _of_group(group: Group, data: Data) -> Iterator[RoundThumbnails]:
    run = (group.finished or group.runs)[0]
    source = reconcile(run.folder.item_table, data.train).renumber(data).train
    if run.folder.config.choices.command == "synthesize":
        synthetic = SyntheticItems(run.folder.root, run.folder.items, run.folder)
        source = Joined(source, ChannelsFirst(synthetic))
    desk = LabelerContext(run.folder, source, predict=lambda ids: {})
    rounds = [round for round, picks in enumerate(run.picks) if picks]
    for round in sorted({*rounds[1:2], *rounds[-1:]}):
        thumbnails = list(islice(_thumbnails(desk, run.picks[round]), COUNT))
        yield RoundThumbnails(group.name, run.seed, round, thumbnails)


def _thumbnails(desk: LabelerContext, picks: dict[int, str]) -> Iterator[tuple[str, str, bytes]]:
    for id, label in picks.items():
        if 0 <= id < len(desk.source) and (picture := desk.picture(id, SIDE)):
            yield desk.source.key(id), label, encode_picture(picture, "png")[0]


def _any_data(runs: list[Run]) -> Data:
    """Load the data from any run that can still find it. Runs may name different places."""
    for run in {repr(run.folder.config.data): run for run in runs}.values():
        try:
            return _load(run.folder)
        except Exception as error:  # A plug-in can fail in any way, and the figures still stand.
            reason = str(error)
    raise UserError(f"The data cannot be loaded. {reason}")


def _load(run: RunFolder) -> Data:
    run.require_trust()
    settings = DataConfig.checked(with_secrets(run.config.data.plain(), "data"))
    if settings.import_path is None:
        raise UserError("It was an object in a Python program.")
    # A named data set would be downloaded afresh.
    if settings.import_path == "deepal.data.load_named" and not Path(str(settings.path)).exists():
        raise UserError(f"{settings.path} is gone.")
    data = load_configured(settings, run.config.cache)
    if data.train.fingerprint() != run.data["fingerprint"]["pool"]:
        raise UserError("Its items have changed since the runs.")
    return data
