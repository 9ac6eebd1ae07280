"""`deepal embed`."""

import argparse
import shlex
from typing import TYPE_CHECKING, Any

from deepal.errors import UserError

if TYPE_CHECKING:
    from deepal.config.run_config import RunConfig


def register(commands: Any) -> None:
    about = "write the features of a folder of images, as arrays"
    parser = commands.add_parser(
        "embed",
        help=about,
        description=f"{about.capitalize()}. The same command again resumes.",
        epilog="example: deepal embed data=folder data.path=photos model=siglip2 out=features",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", metavar="DIR", help="a folder of your own configs")
    parser.set_defaults(handler=_embed, words=None)


def _embed(arguments: argparse.Namespace) -> int:
    from deepal.cli.launch import launch

    if {"-m", "--multirun"} & set(arguments.words):
        raise UserError("deepal embed takes no -m. Run it once for each model, with its own out.")
    return launch("run", arguments.words, _write)


def _write(config: "RunConfig") -> None:
    from deepal.build.embedded_arrays import write_features

    out = write_features(config)
    settings = ["data=arrays", f"data.path={out}"]
    own = out / "labels.csv"
    if labels := config.data.labels or (own.exists() and own):
        settings.append(f"data.labels={labels}")
    print(f"The features are in {out}. Next: deepal run {shlex.join(settings)}")
