"""Keeping a run in step with a folder that images keep arriving in."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from deepal.data.inbox import Arrivals
from deepal.records import Answer
from deepal.store.catalog import Catalog
from deepal.store.listing import Listing
from deepal.store.writer import Store

log = logging.getLogger(__name__)


@dataclass
class Inbox:
    """listing: the files that were there at the start. late: those that came since."""

    listing: Listing
    late: Arrivals

    def follow(self, store: Store) -> None:
        """Give new files the next ids. One that was asked for keeps its id wherever it moves."""
        catalog = store.catalog
        assert catalog
        present = self.late.listed_now()
        fresh = sorted(filter(self.late.is_settled, present.difference(catalog.keys)))
        away = {id for id, key in enumerate(catalog.keys) if key not in present}
        missing = {id for id, why in catalog.left_out.items() if why in ("missing", "gone")}
        if not fresh and not any(map(self._listed, away ^ missing)):
            return
        answers = [self._admit(catalog, key, away, store.classes) for key in fresh]
        for id in filter(self._listed, missing - away):
            del catalog.left_out[id]
        for id in (away - missing) & store.log.labels.keys():
            log.warning("%s is gone. Its label counts again if it returns.", catalog.keys[id])
        catalog.left_out |= dict.fromkeys(away, "missing")
        store.save_catalog()
        store.append(filter(None, answers))

    def _admit(
        self, catalog: Catalog, key: str, away: set[int], classes: list[str]
    ) -> Answer | None:
        """Returns the label that the file's folder gives it."""
        assert isinstance(catalog.keys, list) and isinstance(self.late.keys, list)
        (content,) = self.late.only([key]).contents(np.arange(1))
        twin = next((id for id, known in catalog.contents.items() if known == content), None)
        if twin is not None and twin in away and self._listed(twin):
            away.remove(twin)
            id, catalog.keys[twin] = twin, key
            self._rename(twin, key)
        else:
            id = len(catalog.keys)
            catalog.keys.append(key)
            self.late.keys.append(key)
            if twin is not None:
                catalog.left_out[id], catalog.originals[id] = "duplicate", twin
        name = replace(self.late.splits, classes=classes).class_of(key)
        return Answer(id, name, source="folder") if name in classes else None

    def _listed(self, id: int) -> bool:
        """A file that was missing at the start has no place in the sources until the next."""
        positions = self.listing.positions
        assert positions is not None
        return id >= len(positions) or positions[id] >= 0

    def _rename(self, id: int, key: str) -> None:
        first = len(self.listing.source)
        if id < first:
            self.listing.rename(id, key)
        else:
            assert isinstance(self.late.keys, list)
            self.late.keys[id - first] = key
