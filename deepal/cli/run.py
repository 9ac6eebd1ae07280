"""`deepal run`."""

import argparse
from textwrap import fill
from typing import Any

from deepal import presets

_EXAMPLES = """\
examples:
  deepal run                                   the digits, with no download
  deepal run data=folder data.path=photos loop.budget=500
  deepal run -m strategy=random,margin seed=0,1,2 out=runs/compare
  deepal run --cfg job                         print every setting

"""


def register(commands: Any) -> None:
    groups = ("data", "model", "strategy", "labeler", "logger", "experiment")
    parser = commands.add_parser(
        "run",
        help="select, label and retrain; the same command again resumes",
        description="Select, label and retrain until the budget is spent.\n"
        "The same command again resumes the run.",
        epilog=_EXAMPLES
        + "\n".join(
            fill(f"{g}: {', '.join(presets.names(g))}", 80, subsequent_indent="  ") for g in groups
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
    parser.add_argument("--config-dir", metavar="DIR", help="a folder of your own configs")
    parser.set_defaults(handler=_run, words=None)


def _run(arguments: argparse.Namespace) -> int:
    from deepal.cli.launch import launch

    return launch(arguments.words)
