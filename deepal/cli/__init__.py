"""The entry point of the `deepal` command."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from deepal.cli import messages
from deepal.cli.parser import HYDRA_COMMANDS, build_parser


def main(argv: Sequence[str] | None = None) -> int:
    # OpenMP threads spin for milliseconds by default, which is ruinous when runs share cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # torch and transformers make millions of lasting objects. Looking for cycles among them takes
    # a quarter of their import time, and half a second at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Windows encodes redirected output in a code page, which may lack a letter of some name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    parser = build_parser()
    argv = list(sys.argv[1:] if argv is None else argv)
    args, unknown = parser.parse_known_args(argv)
    if "command" not in args:
        parser.print_help(sys.stderr)
        return 2
    if args.command in HYDRA_COMMANDS:
        args.words = argv[1:]  # Hydra parses them itself, and has flags of its own.
    elif args.command in ("label", "search", "evaluate"):
        args = args.parser.parse_intermixed_args(argv[1:])  # Their positionals may follow flags.
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return messages.guarded(lambda: _handle(args))


def _handle(args: argparse.Namespace) -> int | None:
    if "run" in args and args.trust:
        from deepal.store.folder import trust_run

        trust_run(args.run.expanduser())
    return args.handler(args)
