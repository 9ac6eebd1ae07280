"""What each command does. Each imports what it needs when it is called, so that help is fast."""

import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

import deepal
from deepal.errors import UserError
from deepal.runtime import extras

if TYPE_CHECKING:
    from deepal.config.run_config import RunConfig

MAX_TASKS = 10_000
MAX_DOUBTS = 50


def run(args: Namespace) -> int:
    """Handle `run`, `stream` and `synthesize`."""
    from deepal.cli.launch import launch

    words = [word for word in args.words if word != "--trust"]
    return launch(args.command, words, trust=args.trust)


def label(args: Namespace) -> None:
    from deepal.cli.overrides import parse_settings

    settings = parse_settings(args.settings)
    for module in ("fastapi", "uvicorn"):
        extras.require(module, "page", "The labelling page")
    from deepal.page.server import serve

    serve(args.run, settings, args.port, not args.no_browser, args.proxy)


def status(args: Namespace) -> None:
    from deepal.reporting.status import describe
    from deepal.store import RunFolder

    print(describe(RunFolder(args.run)))
    if args.doubts:
        _list_doubts(args.run)


def _list_doubts(root: Path) -> None:
    from deepal.evaluation.label_errors import label_errors
    from deepal.labelers.existing import DOUBTS
    from deepal.store.events import DoubtsListed
    from deepal.store.tables import write_csv
    from deepal.wiring.reopen import reopened

    with reopened(root) as loop:  # Opening the run logs the corrections in the last doubts.csv.
        doubts = label_errors(loop.trainer, MAX_DOUBTS)
        header = ("id", "key", "current", "probability", "guess", "label")
        write_csv(root / DOUBTS, header, ((*astuple(doubt), "") for doubt in doubts))
        loop.store.commit(DoubtsListed())
    if not doubts:
        print("\nThe model doubts none of the labels.")
        return
    print("\nLabels that a model trained without them disputes:")
    for doubt in doubts[:10]:
        print(f"  {doubt.key}: {doubt.current} ({doubt.probability:.0%}), or {doubt.guess}?")
    print(
        f"The {len(doubts)} most doubted are in {root / DOUBTS}.\n"
        "To correct one, fill in its label there and repeat the run's command."
    )


def classes(args: Namespace) -> None:
    from deepal.store import RunFolder
    from deepal.store.committing import change_classes

    if args.add or args.rename or args.remove:
        print(change_classes(args.run, args.add, args.rename, args.remove), end="\n\n")
    for name, count in RunFolder(args.run).class_counts().items():
        print(f"{count:7,}  {name}")


def search(args: Namespace) -> None:
    from deepal.runtime import paths
    from deepal.store.tables import has_header, require_replaceable, write_csv

    out, header = paths.local(args.out), ("id", "key", "score")
    require_replaceable(out.parent, [out.name], lambda file: has_header(file, header))
    rows = deepal.search(args.run, args.text, like=args.like, top=args.top)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, header, rows)
    print(f"The best {len(rows):,} matches are in {out}.")


def finish(args: Namespace) -> None:
    deepal.finish(args.run, error=args.error, recall=dict(args.recall), out=args.out)


def evaluate(args: Namespace) -> None:
    found = deepal.evaluate(args.run, args.path, audit=args.audit, out=args.out, device=args.device)
    print(f"{found.summary}\nSee {found.out / 'evaluation.html'}, and the CSV files beside it.")


def predict(args: Namespace) -> None:
    count = deepal.predict(
        args.run, args.path, out=args.out, probabilities=args.probabilities, device=args.device
    )
    print(f"{count:,} predictions are in {args.out}.")


def export(args: Namespace) -> None:
    model = deepal.export(args.run, out=args.out, format=args.format)
    print(f"{args.out} holds {model.name}, its class names in model.json, and labels.csv.")
    if (weights := args.out / f"{model.name}.data").exists():
        print(f"Its weights are in {weights.name}. Keep the two together.")
    if args.format == "onnx":
        print(f"Load it with onnxruntime.InferenceSession({str(model)!r}).")
    else:
        print(f"Load it with torch.export.load({str(model)!r}).module().")
    if (script := args.out / "predict.py").exists():
        print(f"Or classify images with: python {script} IMAGE…")


def embed(args: Namespace) -> int:
    from deepal.cli.launch import launch

    if {"-m", "--multirun"} & set(args.words):
        raise UserError("deepal embed takes no -m. Run it once for each model, with its own out.")
    parser = ArgumentParser("deepal embed", add_help=False, allow_abbrev=False)
    parser.add_argument("--tasks", type=int)
    own, words = parser.parse_known_args(args.words)  # The other words are for Hydra.
    if own.tasks is None:
        return launch("run", words, _write_features)
    if not 1 <= own.tasks <= MAX_TASKS:
        raise UserError(f"--tasks is {own.tasks}. Give a number from 1 to {MAX_TASKS:,}.")
    if not any(word.startswith("hydra/launcher=") for word in words):
        words.append("hydra/launcher=slurm")
    return launch("run", [*words, f"+task=range(0,{own.tasks})", "-m"], _write_features, own.tasks)


def _write_features(config: "RunConfig") -> None:
    from deepal.wiring.embedded_arrays import write_features

    if (out := write_features(config)) is None:
        return
    settings = ["data=arrays", f"data.path={out}"]
    if config.data.multilabel:
        settings.append("data.multilabel=true")
    if config.data.labels or (out / "labels.csv").exists():
        settings.append(f"data.labels={config.data.labels or out / 'labels.csv'}")
    print(f"The features are in {out}. Next: deepal run {shlex.join(settings)}")


def report(args: Namespace) -> None:
    from deepal.reporting.report import build_report

    print(build_report(args.folder.expanduser(), args.target, args.trust, args.baseline))
