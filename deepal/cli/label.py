"""`deepal label`."""

import argparse
from pathlib import Path
from typing import Any

from deepal.cli.settings import parse_settings
from deepal.runtime import extras


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "label",
        help="label a run's images in the browser",
        description="Label in the browser. After each batch the model retrains and picks the next.",
        epilog="to start a run: deepal label runs/pets data=folder data.path=photos "
        "'data.classes=[cat,dog]'",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or a new one")
    parser.add_argument(
        "settings", nargs="*", default=[], metavar="KEY=VALUE", help="such as loop.budget=500"
    )
    parser.add_argument("--port", type=int, help="default: 8765, or any free one if that is taken")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--proxy", metavar="URL", help="a TLS proxy by which colleagues reach it")
    # Parsed again from the words, so that settings may follow flags.
    parser.set_defaults(
        handler=lambda given: _label(parser.parse_intermixed_args(given.words)), words=None
    )


def _label(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments.settings)
    for module in ("fastapi", "uvicorn"):
        extras.require(module, "page", "The labelling page")
    from deepal.page.server import serve

    serve(arguments.run, settings, arguments.port, not arguments.no_browser, arguments.proxy)
