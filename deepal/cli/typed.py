"""Names as they were typed. Hydra reads 1.10 as the number 1.1, and 1_1 as 11."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_OF_DATA = ("classes", "descriptions", "labels", "path", "images", "image_column")
NAMING = (*(f"data.{key}" for key in _OF_DATA), "strategy.target")
_MARK = "deepal__typed__"  # With this before it, Hydra takes a word for text.
_WORD = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|([^\s,:\[\]{}()'"][^,:\[\]{}()'"]*)""")
_CONVERTED = re.compile(r"[-+]?([\d_.]+(e[-+]?[\d_]+)?|inf|nan)|true|false|null", re.I)


def as_typed(key: str, value: Any, words: Sequence[str]) -> Any:
    """value: what Hydra made of the last of the `words` that sets `key`, or of one of its sweep.

    >>> as_typed("data.classes", [11, 1.1, 3, "a"], ["data.classes=[1_1,1.10,3,a]"])
    ['1_1', '1.10', 3, 'a']
    """
    texts = [
        text
        for word in words
        if (text := word.lstrip("+").removeprefix(f"{key}=")) != word.lstrip("+")
    ]
    if texts and texts[-1] != "null":
        marked = _WORD.sub(_marked, texts[-1])
        for parsed, typed in zip(_values(texts[-1]), _values(marked), strict=False):
            if repr(parsed) == repr(value):
                return _unmarked(typed)
    return value


def _marked(found: re.Match[str]) -> str:
    word = found[0].strip()
    is_kept = found[1] or re.fullmatch(r"0|-?[1-9]\d*", word) or not _CONVERTED.fullmatch(word)
    return found[0] if is_kept else _MARK + word


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unmarked(key): _unmarked(part) for key, part in value.items()}
    if isinstance(value, list):
        return [*map(_unmarked, value)]
    return value.removeprefix(_MARK) if isinstance(value, str) else value


def _values(text: str) -> list[Any]:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Override
    from hydra.errors import HydraException

    with suppress(HydraException):
        (override,) = OverridesParser.create().parse_overrides([f"value={text}"])
        if override.is_sweep_override():
            return [*map(Override._convert_value, override.sweep_iterator())]
        return [override.value()]
    return []
