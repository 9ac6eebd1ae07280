"""Reading a run's files, any of which may be damaged or edited by hand."""

import csv
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from deepal.errors import UserError

T = TypeVar("T")
DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    OverflowError,
    RecursionError,
    csv.Error,
    yaml.YAMLError,
)


def read(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{path} is missing or damaged ({cause}).\n"
            "Restore it from a copy. The labels are untouched."
        ) from error


def read_json(path: Path, kind: Any) -> Any:
    return read(path, lambda text: checked(json.loads(text), kind))


def checked(value: T, kind: Any) -> T:
    """`value` as it is, with any further keys, if it is of that `kind`."""
    try:
        _adapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its content"
        raise ValueError(f"{place} is missing or of the wrong kind") from None
    return value


_adapter = cache(TypeAdapter)
