"""What a user does with an install."""

import csv
import random
import re
import struct
from itertools import product
from pathlib import Path

from installs.bench import Bench, Shell, Venv, expect

COLOURS = {"red": (150, 0, 0), "blue": (0, 0, 150)}
SHORT = ("loop.initial=10", "loop.batch=10", "loop.budget=20", "train.steps=30")
PHOTOS = ("data=folder", "data.path=photos", "data.classes=[red,blue]")


def new_user(bench: Bench, name: str) -> Shell:
    """Someone with an empty home and a folder of images, far from the checkout."""
    folder = bench.emptied(f"{name}-user")
    (folder / "home").mkdir()
    draw_photos(folder / "photos")
    return Shell(folder, {"HOME": str(folder / "home")})


def main_job(user: Shell, venv: Venv) -> None:
    learn_digits(user, venv)
    label_photos(user, venv)
    stream_synthesize_and_report(user, venv)


def imports_from(user: Shell, venv: Venv) -> None:
    found = user(venv.python, "-c", "import deepal; print(deepal.__file__)").strip()
    expect(Path(found).is_relative_to(venv.root), f"deepal came from {found}, not {venv.root}.")


def learn_digits(user: Shell, venv: Venv) -> None:
    """`margin` calls the compiled kernel, whose failure would be only a warning."""
    settings = ("strategy=margin", "loop.initial=50", "loop.budget=70", "out=runs/digits")
    said = user(venv.deepal, "run", *settings)
    expect("plain torch" not in said, f"The kernel did not compile:\n{said}")
    last = rows_of(user.folder / "runs/digits/metrics.csv")[-1]
    expect(last["labels"] == "70" and float(last["accuracy"]) > 0.6, f"The digits ended at {last}.")


def label_photos(user: Shell, venv: Venv) -> None:
    """From unlabelled images, through two sheets, to a model that works without deepal."""
    run = (venv.deepal, "run", *PHOTOS, "model=cnn", *SHORT, "out=pets")
    for round in ("000", "001"):
        user(*run)
        fill_in(user.folder / "pets" / "rounds" / round / "query.csv")
    user(*run)
    user(venv.deepal, "predict", "pets", "photos", "--out", "guesses.csv")
    guesses = rows_of(user.folder / "guesses.csv")
    right = sum(row["label"] == colour_of(row["key"]) for row in guesses)
    expect(right > 0.9 * len(guesses), f"Only {right} of {len(guesses)} guesses are right.")
    user(venv.deepal, "export", "pets", "--out", "model")
    said = user(venv.python, "model/predict.py", "photos/red-0.bmp", "photos/blue-0.bmp")
    expect(re.findall(r"\t(\w+)\t", said) == ["red", "blue"], f"The exported model said:\n{said}")


def finish_and_ship(user: Shell, venv: Venv) -> None:
    """The rest of the pool, through sheets; then ONNX, with the extra that the refusal names."""
    finish = (venv.deepal, "finish", "pets", "--error", "0.2", "--out", "labelled")
    while "certificate" not in user(*finish):
        fill_in(max((user.folder / "pets").glob("rounds/*/query.csv")))
    rows = rows_of(user.folder / "labelled/labels.csv")
    wrong = sum(row["label"] != colour_of(row["key"]) for row in rows)
    expect(len(rows) == 40 and wrong <= 8, f"{wrong} of {len(rows)} labels are wrong.")
    export = (venv.deepal, "export", "pets", "--format", "onnx", "--out", "onnx")
    Shell(user.folder)("sh", "-c", user(*export, status=2).strip().rpartition("\n")[2])
    user(*export)
    said = user(venv.python, "onnx/predict.py", "photos/red-0.bmp", "photos/blue-0.bmp")
    expect(re.findall(r"\t(\w+)\t", said) == ["red", "blue"], f"The ONNX model said:\n{said}")


def stream_synthesize_and_report(user: Shell, venv: Venv) -> None:
    teacher = ("labeler=teacher", "labeler.path=runs/digits")
    for command, settings in (("stream", ()), ("synthesize", teacher)):
        user(venv.deepal, command, *settings, *SHORT, f"out=runs/{command}")
        last = rows_of(user.folder / "runs" / command / "metrics.csv")[-1]
        expect(last["labels"] == "20", f"deepal {command} ended at {last}.")
    user(venv.deepal, "report", "runs")
    report = (user.folder / "runs/report.html").read_text(encoding="utf-8")
    expect("<svg" in report or "<img" in report, "The report has no plots.")


def optional_features(server: str) -> list[tuple[tuple[str, ...], str]]:
    """Each command that needs more than the base install, and a module that it needs."""
    folder = ("run", *PHOTOS)
    return [
        (("label", "waiting", "--no-browser"), "fastapi, uvicorn"),
        (folder, "transformers"),
        ((*folder, "model=dinov2"), "transformers"),
        ((*folder, "model=hf"), "transformers"),
        ((*folder, "model=timm"), "timm"),
        ((*folder, "model=cnn", "labeler=label_studio", f"labeler.url={server}"), "httpx"),
        ((*folder, "model=cnn", "data.path=phone"), "pillow_heif"),
        (("run", "data=folder", "data.path=s3://bucket"), "s3fs"),
        (("run", "-m", "hydra/launcher=local"), "hydra_plugins.hydra_joblib_launcher"),
        (("run", "-m", "hydra/launcher=slurm"), "hydra_plugins.hydra_submitit_launcher"),
        *((("run", f"logger={name}"), name) for name in ("tensorboard", "mlflow", "wandb")),
    ]


def draw_photos(folder: Path, side: int = 16) -> None:
    """Noisy images, named for their main colour. BMP is simple enough to write without Pillow."""
    folder.mkdir()
    noise = random.Random(0)
    for (name, colour), number in product(COLOURS.items(), range(20)):
        pixels = bytes(level + noise.randrange(100) for level in colour[::-1] * side**2)
        # The file's size, where the pixels start, and the oldest header: 1 plane of 24 bits.
        header = struct.pack("<2sI4xIIHHHH", b"BM", 26 + len(pixels), 26, 12, side, side, 1, 24)
        (folder / f"{name}-{number}.bmp").write_bytes(header + pixels)


def colour_of(key: str) -> str:
    return key.partition("-")[0]


def rows_of(path: Path) -> list[dict[str, str]]:
    expect(path.is_file(), f"{path} was not written.")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_in(sheet: Path) -> None:
    rows = [row | {"label": colour_of(row["key"])} for row in rows_of(sheet)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
