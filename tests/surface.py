"""Lists the public surface, a line for each thing that a program may rely on.

After adding to it on purpose: scripts/python -m tests.surface > tests/surface.txt
"""

import argparse
import inspect
import tomllib
from dataclasses import fields
from pathlib import Path

import deepal
from deepal import testing, theory
from deepal.api.options import Options
from deepal.api.run import Result
from deepal.api.trained import HEADER, Evaluation
from deepal.cli import build_parser
from deepal.config import presets
from deepal.config.presets import flatten
from deepal.evaluation.label_errors import Doubt
from deepal.labelers import LabelerContext
from deepal.page.answers import Change, Refusal, Verdict
from deepal.page.app import create_app
from deepal.reporting.report import COLUMNS
from deepal.selection.finish import certificate
from deepal.store.state import METRICS
from deepal.theory.tree import QueryTree

# The members that the manual describes. The others are deepal's own.
MEMBERS = {
    deepal.Answer: "__init__",
    deepal.Data: "__init__",
    deepal.Labeler: "desk submit poll instructions",
    deepal.Pool: "unlabeled labeled labels trained head sample top draw features logits scores "
    "samples committee",
    deepal.Query: "__init__ ids scores probabilities",
    deepal.Source: "__len__ fetch key",
    deepal.Strategy: "picks_start select",
    LabelerContext: "source picture guesses",
    Result: "model history labels out waiting",
    Evaluation: "figures classes out",
    QueryTree: "children depth draw",
}
# Arguments that only the loop passes.
INTERNAL = {
    "Query.__init__": ("importance", "round", "population", "finishing"),
    "Answer.__init__": ("status", "source", "by", "searched", "seat", "undone_by"),
    "Data.__init__": (
        "mirrors",
        "initial_labels",
        "encoder",
        "remarks",
        "renamed",
        "has_label_cells",
    ),
    "Pool.draw": ("plus",),
}
# Keys that only tell one preset from another.
FIXED = ("strategy.uncertain", "data.name")
GROUPS = ("data", "model", "strategy", "rule", "method", "labeler", "logger")


def arguments(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name == "self" or argument.name in INTERNAL.get(name, ()):
            continue
        positional = argument.kind is argument.POSITIONAL_OR_KEYWORD
        where = f"position {place}" if positional else argument.kind.description
        default = "" if argument.default is argument.empty else f" = {argument.default!r}"
        yield f"python {name}({argument.name}{default}): {where}"


def python():
    exports = {deepal: deepal.__all__, theory: theory.__all__, testing: ["check_strategy"]}
    for module, names in exports.items():
        for name in names:
            yield f"python {module.__name__}.{name}"
            if inspect.isfunction(thing := getattr(module, name)):
                yield from arguments(f"{module.__name__}.{name}", thing)
                returned = inspect.signature(thing).return_annotation
                if module is theory and hasattr(returned, "__dataclass_fields__"):
                    yield from (f"python {returned.__name__}.{f.name}" for f in fields(returned))
    yield from (f"python option {name}" for name in Options.__annotations__)
    for owner, names in MEMBERS.items():
        for name in names.split():
            if hasattr(owner, name) or name in owner.__annotations__:
                yield f"python {owner.__name__}.{name}"
            if inspect.isfunction(member := getattr(owner, name, None)):
                yield from arguments(f"{owner.__name__}.{name}", member)


def commands(parser, name="deepal"):
    yield f"command {name}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands(inner, f"{name} {word}")
        elif action.dest != "help":
            yield from (f"command {name} {w}" for w in action.option_strings or [action.metavar])


def config():
    for command in presets.POLICIES:
        yield from (f"key {key} = {value}" for key, value in flatten(presets.defaults(command)))
    for group in (*GROUPS, "experiment", "hydra/launcher"):
        for name in presets.names(group):
            yield f"choice {group}={name}"
            for key, value in presets.preset(group, name).items() if group in GROUPS else ():
                if key != "_target_" and f"{group}.{key}" not in FIXED:
                    yield f"choice {group}={name} {group}.{key} = {value}"


def routes():
    for route in create_app(None, "token").routes:
        yield from (f"route {method} {route.path}" for method in getattr(route, "methods", ["GET"]))
        if needs := getattr(route, "dependant", None):
            for field in (*needs.query_params, *needs.body_params):
                yield f"route {route.path} takes {field.name}"


def formats():
    for name, columns in {
        "summary": COLUMNS,
        "metrics": METRICS,
        "predictions": HEADER,
        "finish": certificate.HEADER,
    }.items():
        yield from (f"column {name}.csv {column}" for column in columns)
    for body in (Change, Verdict, Refusal, Doubt):
        yield from (f"route body {body.__name__}.{field.name}" for field in fields(body))
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])


def surface():
    return sorted({*python(), *commands(build_parser()), *config(), *routes(), *formats()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
