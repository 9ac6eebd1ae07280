"""The `deepal` command. Each subcommand imports what it needs only once it is called."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from deepal import __version__
from deepal.cli import (
    classes,
    embed,
    evaluate,
    export,
    finish,
    label,
    messages,
    predict,
    report,
    run,
    search,
    status,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deepal",
        description="Active learning for image classifiers: label only what is worth labelling.",
    )
    parser.add_argument("--version", action="version", version=f"deepal {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    of_a_run = label, status, classes, search, finish, evaluate, predict, export
    for command in (run, *of_a_run, embed, report):
        command.register(commands)
    for reader in (reader for name, reader in commands.choices.items() if name != "embed"):
        about = "also call the plug-ins that a run folder names, now and later"
        reader.add_argument("--trust", action="store_true", help=about)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # OpenMP threads spin for milliseconds by default, which is ruinous when runs share cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # torch and transformers make millions of lasting objects. Looking for cycles among them takes
    # a quarter of their import time, and half a second at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    messages.escape_the_unprintable()
    parser = build_parser()
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments, rest = parser.parse_known_args(argv)
    if "handler" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    if rest and "words" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.words = argv[1:]  # Hydra reads them itself, flags and all.
    return messages.guarded(lambda: _handle(arguments))


def _handle(arguments: argparse.Namespace) -> int | None:
    if "run" in arguments and arguments.trust:
        from deepal.store.folder import trust_run

        trust_run(arguments.run.expanduser())
    return arguments.handler(arguments)
