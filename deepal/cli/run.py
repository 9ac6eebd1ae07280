"""`deepal run`, `deepal stream` and `deepal synthesize`."""

import argparse
from functools import partial
from textwrap import fill
from typing import Any

from deepal.config import presets

_ABOUT = {
    "run": "select from a pool, label and retrain",
    "stream": "buy or drop each item as it arrives, and retrain",
    "synthesize": "make items on the decision boundary, get them labelled, and retrain",
}
_EXAMPLES = {
    "run": (
        "",
        "data=folder data.path=photos loop.budget=500",
        "-m strategy=random,margin seed=0,1,2 out=runs/compare",
    ),
    "stream": (
        "rule=adaptive stream.rate=0.1",
        "data=folder data.path=inbox 'data.classes=[good,bad]' stream.watch=true",
    ),
    "synthesize": ("labeler=teacher labeler.path=runs/teacher", "method=latent"),
}


def register(commands: Any) -> None:
    for command, about in _ABOUT.items():
        parser = commands.add_parser(
            command,
            help=about,
            description=f"{about.capitalize()}.\nThe same command again resumes the run.",
            epilog=_epilog(command),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
        parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
        parser.add_argument("--config-dir", metavar="DIR", help="a folder of your own configs")
        parser.set_defaults(handler=partial(_run, command), words=None)


def _epilog(command: str) -> str:
    examples = (*_EXAMPLES[command], "--cfg job    # prints every setting")
    groups = ["data", "model", presets.POLICIES[command], "labeler", "logger"]
    groups += ["experiment"] if command == "run" else []
    choices = (f"{group}: {', '.join(presets.names(group))}" for group in groups)
    return "\n".join(
        [
            "examples:",
            *(f"  deepal {command} {example}".rstrip() for example in examples),
            "",
            *(fill(line, 80, subsequent_indent="  ") for line in choices),
        ]
    )


def _run(command: str, arguments: argparse.Namespace) -> int:
    from deepal.cli.launch import launch

    words = [word for word in arguments.words if word != "--trust"]
    return launch(command, words, trust=arguments.trust)
