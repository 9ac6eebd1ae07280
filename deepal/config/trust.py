"""Which dotted paths a run folder may have imported: those in conf/, and those the user trusts.

The user trusts a path by naming it in a command or a call of their own, or with `--trust`.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from deepal.config import presets
from deepal.config.secrets import without_secrets

log = logging.getLogger(__name__)

# `Function` imports its function, and `LabelStudio` sends the user's token to its url.
_ARGUMENTS_NEEDING_TRUST = {"Function": "function", "LabelStudio": "url"}
# For each record file, the paths that could not be written. They are trusted until the exit.
_unsaved: defaultdict[Path, set[str]] = defaultdict(set)


def plugins_in(settings: Any) -> set[str]:
    """The dotted paths at any depth of `settings` that conf/ does not ship.

    >>> plugins_in({"_target_": "torch.nn.Sequential", "_args_": [{"_target_": "mine.Block"}]})
    {'mine.Block'}
    """
    # Escaped, so that a path takes one line in the record and in a message.
    return {repr(path)[1:-1] for path in _dotted_paths(without_secrets(settings))} - _shipped()


def untrusted(plugins: set[str]) -> list[str]:
    if not plugins:
        return []
    file, recorded = _record_file(), []
    with suppress(OSError):
        recorded = file.read_text("utf-8", "replace").splitlines()
    return sorted(plugins - _unsaved[file] - {*recorded})


def record(plugins: set[str]) -> None:
    """Trust `plugins` from now on."""
    if not (new := untrusted(plugins)):
        return
    file = _record_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+", encoding="utf-8") as stream:  # Appending is safe for parallel jobs.
            stream.seek(0)
            unended = stream.read()[-1:] not in ("", "\n")  # It may have been edited.
            stream.write("\n" * unended + "\n".join(new) + "\n")
    except OSError as error:
        _unsaved[file].update(new)
        log.warning(
            "%s cannot be written (%s), so later commands will need --trust for %s. "
            "To avoid that, set XDG_CONFIG_HOME to a writable folder.",
            *(file, error.strerror, ", ".join(new)),
        )


def refusal(root: Path, plugins: Iterable[str]) -> str:
    listed = "".join(f"  {plugin}\n" for plugin in plugins)
    return (
        f"{root} names code or a server that you have not trusted:\n{listed}"
        "None of it was imported or contacted. If you trust whoever made the folder, repeat the "
        "command with --trust, or the call with trust=True. That is needed once."
    )


def _record_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.path.expanduser(folder), "deepal", "trusted.txt")  # noqa: PTH111 (never raises)


def _dotted_paths(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if isinstance(target := value.get("_target_"), str):
            yield target
        for labeler, argument in _ARGUMENTS_NEEDING_TRUST.items():
            if str(target).endswith(labeler):
                positional = value.get("_args_")
                positional = positional if isinstance(positional, Iterable) else ()
                yield from (str(x) for x in (value.get(argument), *positional) if x is not None)
        value = [*value.values()]
    for part in value if isinstance(value, list | tuple) else ():
        yield from _dotted_paths(part)


@cache
def _shipped() -> frozenset[str]:
    """Return the targets in conf/. A regular expression is faster than parsing every file."""
    texts = (file.read_text("utf-8") for file in presets.conf_dir().glob("*/*.yaml"))
    return frozenset(path for text in texts for path in re.findall(r"_target_: ([\w.]+)", text))
