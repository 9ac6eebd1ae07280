"""Deep active learning for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each module is imported on first use, so that `deepal --help` does not wait for torch.
_EXPORTS = {
    "api.commands": ("classes", "embed", "finish", "report", "search"),
    "api.query": ("query",),
    "api.run": ("run", "stream", "synthesize"),
    "api.trained": ("evaluate", "export", "predict"),
    "data": ("Data", "Source"),
    "errors": ("UserError",),
    "kernels": ("score",),
    "labelers": ("Labeler",),
    "pool": ("Pool",),
    "records": ("Answer", "Query"),
    "strategies": ("Strategy",),
}
__all__ = sorted(name for names in _EXPORTS.values() for name in names)

if TYPE_CHECKING:  # Type checkers and editors cannot follow `__getattr__`.
    from deepal.api.commands import classes as classes
    from deepal.api.commands import embed as embed
    from deepal.api.commands import finish as finish
    from deepal.api.commands import report as report
    from deepal.api.commands import search as search
    from deepal.api.query import query as query
    from deepal.api.run import run as run
    from deepal.api.run import stream as stream
    from deepal.api.run import synthesize as synthesize
    from deepal.api.trained import evaluate as evaluate
    from deepal.api.trained import export as export
    from deepal.api.trained import predict as predict
    from deepal.data import Data as Data
    from deepal.data import Source as Source
    from deepal.errors import UserError as UserError
    from deepal.kernels import score as score
    from deepal.labelers import Labeler as Labeler
    from deepal.pool import Pool as Pool
    from deepal.records import Answer as Answer
    from deepal.records import Query as Query
    from deepal.strategies import Strategy as Strategy


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module("deepal.theory")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"deepal.{module}"), name)
    raise AttributeError(f"module 'deepal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
