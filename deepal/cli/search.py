"""`deepal search`."""

import argparse
from pathlib import Path
from typing import Any

HEADER = ("id", "key", "score")


def register(commands: Any) -> None:
    about = "find the images of a run's pool that are most like some words, or an example"
    parser = commands.add_parser("search", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="what to look for, in words")
    parser.add_argument("--like", metavar="FILE", help="an image, or the key of an item")
    parser.add_argument("--top", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    # Parsed again from the words, so that the text may follow flags.
    parser.set_defaults(
        handler=lambda given: _search(parser.parse_intermixed_args(given.words)), words=None
    )


def _search(arguments: argparse.Namespace) -> None:
    from deepal.api.search import search
    from deepal.runtime import paths
    from deepal.store.tables import has_header, require_replaceable, write_csv

    out = paths.local(arguments.out)
    require_replaceable(out.parent, [out.name], lambda file: has_header(file, HEADER))
    rows = search(arguments.run, arguments.text, like=arguments.like, top=arguments.top)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, HEADER, rows)
    print(f"The best {len(rows):,} matches are in {out}.")
