"""Deep active learning for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepal.api.classes import classes
    from deepal.api.embed import embed
    from deepal.api.finish import finish
    from deepal.api.query import query
    from deepal.api.report import report
    from deepal.api.run import run, stream, synthesize
    from deepal.api.search import search
    from deepal.api.trained import evaluate, export, predict
    from deepal.data import Data, Source
    from deepal.errors import UserError
    from deepal.kernels import score
    from deepal.labelers import Labeler
    from deepal.pool import Pool
    from deepal.records import Answer, Query
    from deepal.strategies import Strategy

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Data",
    "Labeler",
    "Pool",
    "Query",
    "Source",
    "Strategy",
    "UserError",
    "classes",
    "embed",
    "evaluate",
    "export",
    "finish",
    "predict",
    "query",
    "report",
    "run",
    "score",
    "search",
    "stream",
    "synthesize",
]

# Imported on first use, so that `deepal --help` does not wait for torch.
_HOMES = {
    "Answer": "records",
    "Data": "data",
    "Labeler": "labelers",
    "Pool": "pool",
    "Query": "records",
    "Source": "data",
    "Strategy": "strategies",
    "UserError": "errors",
    "classes": "api.classes",
    "embed": "api.embed",
    "evaluate": "api.trained",
    "export": "api.trained",
    "finish": "api.finish",
    "predict": "api.trained",
    "report": "api.report",
    "query": "api.query",
    "run": "api.run",
    "score": "kernels",
    "search": "api.search",
    "stream": "api.run",
    "synthesize": "api.run",
}


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module("deepal.theory")
    if name not in _HOMES:
        raise AttributeError(f"module 'deepal' has no attribute {name!r}")
    return getattr(import_module(f"deepal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
