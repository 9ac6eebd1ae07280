"""The arguments and the help of every command."""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from textwrap import fill
from typing import Any

from deepal import __version__
from deepal.cli import commands
from deepal.config import presets

HYDRA_COMMANDS = (*presets.POLICIES, "embed")
# The commands that run the loop, each with its summary and then its examples.
_LOOPS = {
    "run": (
        "select from a pool, label and retrain",
        "",
        "data=folder data.path=photos loop.budget=500",
        "-m strategy=random,margin seed=0,1,2 out=runs/compare",
    ),
    "stream": (
        "buy or drop each item as it arrives, and retrain",
        "rule=adaptive stream.rate=0.1",
        "data=folder data.path=inbox 'data.classes=[good,bad]' stream.watch=true",
    ),
    "synthesize": (
        "make items on the decision boundary, get them labelled, and retrain",
        "labeler=teacher labeler.path=runs/teacher",
        "method=latent",
    ),
}
_RESUMES = "The same command again resumes"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="deepal",
        description="Active learning for image classifiers: label only what is worth labelling.",
    )
    parser.add_argument("--version", action="version", version=f"deepal {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, summary: str, details: str = "", **text: Any) -> Callable[..., Any]:
        """Add a command that calls its namesake in commands.py, and return its `add_argument`."""
        text.setdefault("description", f"{summary.capitalize()}.{details}")
        subparser = subparsers.add_parser(name, help=summary, **text)
        handler = commands.run if name in _LOOPS else getattr(commands, name)
        subparser.set_defaults(command=name, handler=handler, parser=subparser)
        return subparser.add_argument

    run_folder = {"type": Path, "metavar": "RUN", "help": "the run folder"}
    overrides = {"nargs": "*", "metavar": "KEY=VALUE", "help": "Hydra overrides"}
    config_dir = {"metavar": "DIR", "help": "a folder of your own configs"}
    device = {"default": "auto", "help": "auto, cpu or cuda"}
    repeatable = {"action": "append", "default": []}

    for name, (summary, *examples) in _LOOPS.items():
        text = {"epilog": _epilog(name, examples), "formatter_class": RawDescriptionHelpFormatter}
        add = command(name, summary, f"\n{_RESUMES} the run.", **text)
        add("overrides", **overrides)
        add("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
        add("--config-dir", **config_dir)

    add = command(
        "label",
        "label a run's images in the browser",
        description="Label in the browser. After each batch the model retrains and picks the next.",
        epilog="to start a run: deepal label runs/pets data=folder data.path=photos "
        "'data.classes=[cat,dog]'",
    )
    add("run", type=Path, metavar="RUN", help="a run folder, or a new one")
    add("settings", nargs="*", default=[], metavar="KEY=VALUE", help="such as loop.budget=500")
    add("--port", type=int, help="default: 8765, or any free one if that is taken")
    add("--no-browser", action="store_true", help="only print the address")
    add("--proxy", metavar="URL", help="a TLS proxy by which colleagues reach it")

    add = command("status", "say where a run stands, and what to do next")
    add("run", **run_folder)
    add("--doubts", action="store_true", help="list the labels that the model most doubts")

    add = command(
        "classes",
        "list or change a run's classes",
        description="List a run's classes, or change them. The labels follow. "
        "Each flag may be repeated. Additions come first, then renames, then removals.",
    )
    add("run", **run_folder)
    add("--add", metavar="NAME", **repeatable)
    add("--rename", nargs=2, metavar=("OLD", "NEW"), help="onto a class, it merges", **repeatable)
    add("--remove", metavar="NAME", help="its images are asked again", **repeatable)

    summary = "find the images of a run's pool that are most like some words, or an example"
    add = command("search", summary)
    add("run", **run_folder)
    add("text", nargs="?", metavar="TEXT", help="what to look for, in words")
    add("--like", metavar="FILE", help="an image, or the key of an item")
    add("--top", type=int, default=100, metavar="N", help="default: 100")
    add("--out", type=Path, required=True, metavar="FILE.csv")

    details = f" The model labels where it is sure, and the run's labeler the rest. {_RESUMES}."
    add = command("finish", "label a run's whole pool, within a stated share of errors", details)
    add("run", **run_folder)
    add("--error", type=float, required=True, metavar="E", help="such as 0.03")
    about = "at least the share R of that class gets its label, as in crack=0.95; may be repeated"
    add("--recall", type=_recall, action="append", default=[], metavar="CLASS=R", help=about)
    add("--out", type=Path, required=True, metavar="DIR")

    summary = "measure a run's model, class by class, on images that it was not trained on"
    add = command("evaluate", summary)
    add("run", **run_folder)
    about = "a labelled folder, table or .npz (default: the test set, or else the audit)"
    add("path", nargs="?", metavar="PATH", help=about)
    add("--audit", action="store_true", help="the audit, even beside a test set")
    add("--out", type=Path, metavar="DIR", help="default: RUN/evaluation")
    add("--device", **device)

    add = command("predict", "classify new images with a run's model")
    add("run", **run_folder)
    add("path", metavar="PATH", help="images, tables, shards, .npy or .npz")
    add("--out", type=Path, required=True, metavar="FILE.csv")
    add("--probabilities", action="store_true", help="a column for each class")
    add("--device", **device)

    add = command("export", "save a run's model so that it works without deepal, and its labels")
    add("run", **run_folder)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--format", choices=("pt2", "onnx"), default="pt2", help="default: pt2")

    summary = "write the features of some images, as arrays"
    epilog = "example: deepal embed data=folder data.path=photos model=siglip2 out=features"
    add = command("embed", summary, f" {_RESUMES}.", epilog=epilog)
    add("overrides", **overrides)
    add("--config-dir", **config_dir)
    about = "share the work among N tasks of a Slurm array, or of another hydra/launcher"
    add("--tasks", type=int, metavar="N", help=about)

    add = command("report", "compare the runs in a folder, in report.html and summary.csv")
    add("folder", type=Path, metavar="DIR", help="holds runs, at any depth")
    about = "count the labels needed for this accuracy (default: random's final accuracy)"
    add("--target", type=float, metavar="ACC", help=about)
    about = "the strategy or the group that the others are set against (default: random)"
    add("--baseline", metavar="NAME", help=about)

    about = "also call the plug-ins that a run folder names, now and later"
    for name in subparsers.choices.keys() - {"embed"}:
        subparsers.choices[name].add_argument("--trust", action="store_true", help=about)
    return parser


def _epilog(command: str, examples: list[str]) -> str:
    """Return the command's examples, followed by the choices in each of its config groups."""
    lines = ["examples:"]
    for example in (*examples, "--cfg job    # prints every setting"):
        lines.append(f"  deepal {command} {example}".rstrip())
    lines.append("")
    groups = [*presets.groups_of(command), "logger"] + (["experiment"] if command == "run" else [])
    for group in groups:
        lines.append(
            fill(f"{group}: {', '.join(presets.names(group))}", 80, subsequent_indent="  ")
        )
    return "\n".join(lines)


def _recall(text: str) -> tuple[str, float]:
    name, _, least = text.rpartition("=")
    with suppress(ValueError):
        return name, float(least)
    raise ArgumentTypeError(f'"{text}" is no class and fraction, such as crack=0.95')
