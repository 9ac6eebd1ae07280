"""Where a source's features are kept, and how processes share the work of making them."""

import logging
from pathlib import Path

from deepal.data import Data, Source
from deepal.data.cache import own_cache, writing
from deepal.data.storage import Outage
from deepal.features.encoder import Encoder
from deepal.features.features import Features, shelf_of
from deepal.features.parts import FOLDER, FeatureParts
from deepal.runtime.launched import own_share
from deepal.runtime.team import Team

log = logging.getLogger(__name__)

Embedded = Features | FeatureParts


def features_of(source: Source, encoder: Encoder, cache: Path, whole: bool = True) -> Embedded:
    """In parts if several machines may be at work, or were. whole: all of them will be needed."""
    with writing(cache):
        shelf = shelf_of(encoder, cache)
    is_shared = whole and own_share()[1] > 1
    if (is_shared or (shelf / FOLDER).exists()) and source.stamp():
        parts = FeatureParts(source, encoder, shelf)
        if is_shared or parts.missing < (len(parts) if whole else 1):
            return parts
    return Features(source, encoder, own_cache(cache))


def embed_share(data: Data, team: Team | None) -> int:
    """Make this process's own parts, and wait for those of its team. Returns what is missing."""
    splits = _splits(data)
    if missing := sum(features.missing for features in splits):
        log.info("Embedding %d images, once. An interrupted pass goes on later.", missing)
    try:
        for features in splits:
            features.fill_share() if isinstance(features, FeatureParts) else features.fill_all()
    except Outage:
        if team:
            team.in_step = False  # The others would not listen until their shares are done.
        raise
    if team:
        team.meet()
    return sum(features.missing for features in splits)


def embed_all(data: Data, team: Team | None = None) -> None:
    if embed_share(data, team) and team:
        log.warning(
            "Parts that other processes should have embedded are not in this one's cache, so it "
            "embeds them too. Set cache= to a folder that all the machines share."
        )
    for features in _splits(data):
        features.fill_all()
        features.damaged()


def _splits(data: Data) -> list[Embedded]:
    return [split for split in (data.train, data.test) if isinstance(split, Embedded)]
