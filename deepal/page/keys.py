"""The keys of the classes. A class keeps its key, so that no change moves one under a finger."""

from collections.abc import Sequence

from deepal.records import NONE_OF_THESE
from deepal.store.classes import Classes

KEYS = "1234567890qwertyiopadfjklxcvb"  # Digits, then the letters that are not commands.


def class_keys(history: Sequence[Classes]) -> dict[str, str]:
    """Return each class's key, given every list of classes that the run has had.

    A class that is named like a key gets that one. With more classes than keys, only the digits
    are given, since a letter then starts the search.
    """
    keys: dict[str, str] = {}  # A removed class stays here, so no other takes its key.
    before = history[0]
    for classes in history:
        for old, new in classes.changes[len(before.changes) :]:
            if old in keys and new is not None and new not in before.names:
                keys = {new if name == old else name: k for name, k in keys.items() if name != new}
        names, before = [name for name in classes.names if name != NONE_OF_THESE], classes
        for name in names:
            if name not in keys and name.lower() in {*KEYS} - {*keys.values()}:
                keys[name] = name.lower()
        free = [key for key in KEYS if key not in keys.values()]
        keys |= zip([name for name in names if name not in keys], free, strict=False)
    has_letters = all(name in keys for name in names)
    return {n: keys[n] for n in names if n in keys and (has_letters or keys[n].isdigit())}
