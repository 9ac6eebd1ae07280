"""`deepal run`."""

import argparse
from pathlib import Path
from typing import Any

from deepal import presets
from deepal.launched import launched_place

_EXAMPLES = """\
examples:
  deepal run                                   the digits, with no download
  deepal run data=folder data.path=photos loop.budget=500
  deepal run -m strategy=random,margin seed=0,1,2 out=runs/compare
  deepal run --cfg job                         print every setting

"""


def register(commands: Any) -> None:
    groups = ("data", "model", "strategy", "labeler")
    parser = commands.add_parser(
        "run",
        help="select, label and retrain; the same command again resumes",
        description="Select, label and retrain until the budget is spent.\n"
        "The same command again resumes the run.",
        epilog=_EXAMPLES + "\n".join(f"{g}: {', '.join(presets.names(g))}" for g in groups),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
    parser.set_defaults(handler=_run, words=None)


def _run(arguments: argparse.Namespace) -> int:
    from deepal.cli.launch import launch

    if (place := launched_place()) is None:
        return launch(job, arguments.words)

    from deepal.api.processes import joined
    from deepal.api.worker import serve

    with joined(place) as team:
        if team.rank == 0:
            return launch(job, arguments.words)
        serve(team)
    return 0


def job(config: dict[str, Any], folder_for: Any) -> None:
    """One run, alone or in a sweep."""
    from deepal.api.assemble import Assembly
    from deepal.api.watch import run_watched

    assembly = Assembly(config)
    out: Path = folder_for(assembly.name)
    with assembly.open(out) as loop:
        run_watched(loop)
