"""The run folder: all that a run knows is on disk, so any process can take it up."""

from deepal.store.folder import RunFolder
from deepal.store.writer import Store

__all__ = ["RunFolder", "Store"]
