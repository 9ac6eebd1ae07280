"""`deepal embed`."""

import argparse
import shlex
from typing import TYPE_CHECKING, Any

from deepal.errors import UserError

if TYPE_CHECKING:
    from deepal.config.run_config import RunConfig

MOST_TASKS = 10_000


def register(commands: Any) -> None:
    about = "write the features of some images, as arrays"
    parser = commands.add_parser(
        "embed",
        help=about,
        description=f"{about.capitalize()}. The same command again resumes.",
        epilog="example: deepal embed data=folder data.path=photos model=siglip2 out=features",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", metavar="DIR", help="a folder of your own configs")
    tasks = "share the work among N tasks of a Slurm array, or of another hydra/launcher"
    parser.add_argument("--tasks", type=int, metavar="N", help=tasks)
    parser.set_defaults(handler=_embed, words=None)


def _embed(arguments: argparse.Namespace) -> int:
    from deepal.cli.launch import launch

    if {"-m", "--multirun"} & set(arguments.words):
        raise UserError("deepal embed takes no -m. Run it once for each model, with its own out.")
    parser = argparse.ArgumentParser("deepal embed", add_help=False, allow_abbrev=False)
    parser.add_argument("--tasks", type=int)
    given, words = parser.parse_known_args(arguments.words)
    if given.tasks is None:
        return launch("run", words, _write)
    if not 1 <= given.tasks <= MOST_TASKS:
        raise UserError(f"--tasks is {given.tasks}. Give a number from 1 to {MOST_TASKS:,}.")
    if not any(word.startswith("hydra/launcher=") for word in words):
        words.append("hydra/launcher=slurm")
    return launch("run", [*words, f"+task=range(0,{given.tasks})", "-m"], _write, given.tasks)


def _write(config: "RunConfig") -> None:
    from deepal.wiring.embedded_arrays import write_features

    if (out := write_features(config)) is None:
        return
    settings = ["data=arrays", f"data.path={out}"]
    settings += ["data.multilabel=true"] * config.data.multilabel
    own = out / "labels.csv"
    if labels := config.data.labels or (own.exists() and own):
        settings.append(f"data.labels={labels}")
    print(f"The features are in {out}. Next: deepal run {shlex.join(settings)}")
