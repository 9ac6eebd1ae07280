"""The item table: which image or row each of a run's permanent ids stands for."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepal.errors import UserError
from deepal.records import Identity
from deepal.store import events

if TYPE_CHECKING:
    from deepal.runtime.keys import Keys

ITEMS = "items.arrow"


@dataclass
class ItemTable:
    """The keys lie in `file`. All else follows from the run's events.

    count: how many ids have keys. It is 0 where items have only row numbers.
    stamp: the pool's, when it was last matched. encoder: what made the items, if they are features.
    identities: of the items that were asked for, by which their labels follow them.
    left_out: why an id is not in use: `missing`, `damaged` or `duplicate`; or `gone` or `replaced`
        if that happened while the run was open.
    originals: for each duplicate, the id that stands for it.
    """

    file: Path
    count: int = 0
    stamp: str = ""
    encoder: dict[str, Any] | None = None
    identities: dict[int, Identity] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)
    originals: dict[int, int] = field(default_factory=dict)

    @cached_property
    def keys(self) -> "Keys":
        """Each id's key, or its last one. After a crash, the file may have a few more."""
        from deepal.runtime.keys import KEY_SCHEMA, Columns, Keys  # Most commands need no Arrow.

        keys = Keys(Columns([self.file])) if self.count else Keys.of([])
        if len(keys) < self.count or keys.columns.table.schema != KEY_SCHEMA:
            raise UserError(f"{self.file} lacks some of the run's items. Restore it from a copy.")
        return keys

    def save(self, keys: "Keys") -> None:
        """Call this before committing the `ItemsListed` that counts them."""
        from deepal.runtime.keys import KEY_SCHEMA, write_batches

        write_batches(self.file, KEY_SCHEMA, keys.batches())

    def apply(self, event: events.ItemsListed | events.Identified | events.LeftOut) -> None:
        match event:
            case events.ItemsListed(count, stamp, encoder):
                if not self.count:  # Rows that had no keys were identified in another way.
                    self.identities = {}
                self.count, self.stamp, self.encoder = count, stamp, encoder
                vars(self).pop("keys", None)
            case events.Identified(ids, versions, digests, looks):
                self.identities |= zip(ids, map(Identity, versions, digests, looks), strict=True)
            case events.LeftOut(ids, why, originals):
                for id in ids:
                    self.left_out.pop(id, None)
                    self.originals.pop(id, None)
                self.left_out |= dict.fromkeys(ids, why) if why else {}
                self.originals |= zip(ids, originals, strict=False)


def identified(identities: dict[int, Identity]) -> list[events.Event]:
    columns = map(list, zip(*identities.values(), strict=True))
    return [events.Identified([*identities], *columns)] if identities else []


def left_out_as(
    old: ItemTable, why: dict[int, str], originals: dict[int, int]
) -> list[events.Event]:
    """The events that make these the `left_out` and the `originals` of a table."""
    changed: dict[str | None, list[int]] = {}
    for id in sorted(old.left_out.keys() | why.keys()):
        if (why.get(id), originals.get(id)) != (old.left_out.get(id), old.originals.get(id)):
            changed.setdefault(why.get(id), []).append(id)
    return [
        events.LeftOut(ids, reason, [originals[id] for id in ids if reason == "duplicate"])
        for reason, ids in changed.items()
    ]
