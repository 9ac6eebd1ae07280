"""Fetching and loading published weights, with errors that say how to do so offline."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from deepal.errors import UserError
from deepal.runtime import extras

# What transformers reads, beside the weights. A repository may also hold code.
SETTINGS = ["*.json", "*.txt", "*.model"]
FOR_IMAGES = ["config.json", "preprocessor_config.json"]
FOR_TEXT = ["config.json", "tokenizer.json", "tokenizer_config.json"]


def library(name: str) -> Any:
    """Import transformers, for the model `name`, and silence it."""
    transformers = extras.require("transformers", "backbones", f"The model {name}")
    transformers.logging.set_verbosity_error()  # It would list the weights that we leave out.
    transformers.logging.disable_progress_bar()
    return transformers


def download(source: str, needed: list[str], weights: bool = True) -> Path:
    """The folder of a whole model. source: such a folder, or a name on the Hugging Face Hub.

    A cached model that has the `needed` files and any `weights` is used with no network. One that
    lacks some is completed at the same commit, so no update on the Hub changes a run.
    """
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    import huggingface_hub as client

    commit = None
    if isinstance(config := client.try_to_load_from_cache(source, "config.json"), str):
        folder, commit = Path(config).parent, Path(config).parent.name
        if all((folder / name).exists() for name in needed + _weight_files(folder) * weights):
            return folder
    published = client.list_repo_files(source, revision=commit)
    is_safe = any(name.endswith(".safetensors") for name in published)
    patterns = SETTINGS + ["*.safetensors" if is_safe else "pytorch_model*.bin"] * weights
    # On this thread, the client would hold up a Ctrl-C until the weights had arrived.
    with ThreadPoolExecutor(1) as pool, _byte_bar(source) as bar:
        fetch = partial(client.snapshot_download, revision=commit, allow_patterns=patterns)
        return Path(pool.submit(fetch, source, tqdm_class=bar).result())


def _weight_files(folder: Path) -> list[str]:
    """The weight files that the folder should hold: one file, or the shards that an index lists."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (index := folder / f"{name}.index.json").exists():
            shards = [*{*json.loads(index.read_bytes())["weight_map"].values()}]
            if any((folder / shard).exists() for shard in shards):
                return shards
    return ["pytorch_model.bin" if (folder / "pytorch_model.bin").exists() else "model.safetensors"]


def load(kind: Any, folder: Path, **options: Any) -> Any:
    # A model's own config may name Python files, or a compiled attention kernel on the hub.
    options |= {"trust_remote_code": False, "attn_implementation": None}
    return kind.from_pretrained(folder, **options)


@contextmanager
def fetching(name: str, cure: str = "add model.pretrained=DIR") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's clients share no error type.
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(
            f"The model {name} could not be loaded ({cause}).\n"
            "Check its name. If the download broke off, repeat the command for the missing files. "
            f"With no network, run `hf download {name} --local-dir DIR` on another machine, "
            f"bring DIR here, and {cure}."
        ) from error


@contextmanager
def _byte_bar(name: str) -> Iterator[Any]:
    """A tqdm class that shows only the client's bar of bytes, and stops it when the block ends."""
    from tqdm import tqdm

    bars: list[Any] = []
    ended = Event()

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            hidden = options.get("unit") != "B" or options.get("desc") == "Downloading bytes"
            layout = f"Downloading {name}: {{percentage:3.0f}}%|{{bar}}{{r_bar}}"
            super().__init__(*arguments, **options | {"bar_format": layout, "disable": hidden})
            bars.append(self)

        def update(self, count: float | None = 1) -> bool | None:
            if ended.is_set():
                raise KeyboardInterrupt
            return super().update(count)

    try:
        yield Bar
    finally:
        ended.set()
        for bar in bars:
            bar.close()
