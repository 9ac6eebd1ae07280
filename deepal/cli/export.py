"""`deepal export`."""

import argparse
from pathlib import Path
from typing import Any


def register(commands: Any) -> None:
    about = "save a run's model so that it works without deepal, and its labels"
    parser = commands.add_parser("export", help=about, description=about.capitalize() + ".")
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--format", choices=("pt2", "onnx"), default="pt2", help="default: pt2")
    parser.set_defaults(handler=_export)


def _export(arguments: argparse.Namespace) -> None:
    from deepal.api.trained import export

    out = arguments.out
    model = export(arguments.run, out=out, format=arguments.format)
    print(f"{out} holds {model.name}, its class names in model.json, and labels.csv.")
    if (weights := out / f"{model.name}.data").exists():
        print(f"Its weights are in {weights.name}. Keep the two together.")
    if arguments.format == "onnx":
        print(f"Load it with onnxruntime.InferenceSession({str(model)!r}).")
    else:
        print(f"Load it with torch.export.load({str(model)!r}).module().")
    if (out / "predict.py").exists():
        print(f"Or classify images with: python {out / 'predict.py'} IMAGE…")
