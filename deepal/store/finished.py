"""Knowing that a finished run has nothing left to do, without loading its data or its model.

It works as make does. When a run ends, the cache gets a note of the sizes and times of its files
and of those that its settings name. While those hold, the same command would change nothing.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from deepal.config import presets, trust
from deepal.config.run_config import RunConfig
from deepal.runtime import atomic, paths
from deepal.store.folder import RunFolder

LOCAL_LABELERS = ("auto", "simulated", "files")
CLOCK_STEP_NS = 20_000_000  # A file's time may lag the clock by a tick of the kernel's.


class FinishedNote:
    """For the command that gave `config`. Make it before the data is read."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.started = config, time.time_ns() - CLOCK_STEP_NS
        command = json.dumps([os.getcwd(), config.plain()], sort_keys=True, default=str)  # noqa: PTH109
        name = hashlib.sha256(command.encode()).hexdigest()[:24]
        self.file = paths.cache_folder(config.cache) / "finished" / f"{name}.json"

    def read(self) -> tuple[RunFolder, str] | None:
        """The run and its device, if it has finished and nothing has changed since."""
        with suppress(OSError, ValueError, KeyError):
            note = json.loads(self.file.read_bytes())
            root, inputs = Path(note["root"]), self._inputs()
            if inputs and note["files"] == _digest(_stats([root, *inputs])):
                return RunFolder(root), note["device"]
        return None

    def write(self, run: RunFolder, device: str) -> None:
        """Write no note if an input changed while the command ran, as it may have missed that."""
        if not (inputs := self._inputs()):
            return
        sheets = [*run.root.glob("doubts.*")]
        if run.config.choices.labeler == "files":
            sheets += run.root.glob("rounds/*/query.*")
        with suppress(OSError):
            stats = [*_stats([run.root])]
            read = [*_stats(inputs)]
            if all(changed < self.started for *_, changed in (*read, *_stats(sheets))):
                note = {"root": str(run.root), "device": device, "files": _digest(stats + read)}
                self.file.parent.mkdir(parents=True, exist_ok=True)
                atomic.write_text(self.file, json.dumps(note))

    def _inputs(self) -> list[Path]:
        """The files that the run reads, and deepal's code. Empty if it has other inputs too."""
        config = self.config
        settings = config.plain() | {"out": None, "cache": None}
        texts = [x for _, x in presets.flatten(settings) if isinstance(x, str) and x]
        named = [Path(x) for x in map(os.path.expanduser, texts) if os.path.exists(x)]  # noqa: PTH110
        is_local = (
            config.choices.labeler in LOCAL_LABELERS
            and config.choices.data != "table"  # Its rows name images that lie anywhere.
            and (not config.data.path or Path(config.data.path).expanduser() in named)
            and not (config.logger or trust.plugins_in(settings) or any("://" in x for x in texts))
        )
        return [*named, *sorted(Path(__file__).parents[1].rglob("*.py"))] if is_local else []


def _stats(roots: Iterable[Path]) -> Iterator[tuple[str, int, int]]:
    """The path, the size and the time of the last change, of all that is in or under `roots`."""
    for root in roots:
        pending, seen = [str(root)], set()
        while pending:
            stat = os.stat(path := pending.pop())  # noqa: PTH116
            if not os.path.isdir(path):  # noqa: PTH112
                yield path, stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns)
            elif (stat.st_dev, stat.st_ino) not in seen:  # Links may form a circle.
                seen.add((stat.st_dev, stat.st_ino))
                yield path, 0, stat.st_mtime_ns
                pending += sorted(entry.path for entry in os.scandir(path) if entry.name != ".lock")


def _digest(stats: Iterable[tuple[str, int, int]]) -> str:
    hasher = hashlib.sha256()
    for stat in stats:
        hasher.update(ascii(stat).encode())
    return hasher.hexdigest()
