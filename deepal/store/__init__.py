"""The run folder: all that a run knows is on disk, so any process can take it up.

Reading one loads no torch. Its state is the sum of its events, and a commit adds to them.
"""

from deepal.store.folder import RunFolder

__all__ = ["RunFolder"]
