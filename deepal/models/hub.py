"""Fetching and loading published weights, with the cure where that fails."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from deepal.errors import UserError
from deepal.runtime import extras

# What transformers reads. A repository may also hold code, and weights for other frameworks.
SETTINGS = ["*.json", "*.txt", "*.model"]
WEIGHTS = ["*.safetensors", "pytorch_model*.bin"]


def library(name: str) -> Any:
    """transformers, for the model `name`."""
    transformers = extras.require("transformers", "backbones", f"The model {name}")
    transformers.logging.set_verbosity_error()  # It would list the weights that we leave out.
    transformers.logging.disable_progress_bar()
    return transformers


def download(source: str, weights: bool = True) -> Path:
    """The folder of a whole model. source: such a folder, or a name on the Hugging Face Hub.

    A cached model stays at its commit, so it needs no network, and no update changes a run.
    """
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, "config.json")
    commit = Path(cached).parent.name if isinstance(cached, str) else None
    stop = Event()
    options = {"allow_patterns": SETTINGS + WEIGHTS * weights, "tqdm_class": _bar(source, stop)}
    # On this thread, the hub's client would hold up a Ctrl-C until the weights had arrived.
    with ThreadPoolExecutor(1) as pool, ExitStack() as at_the_end:
        at_the_end.callback(stop.set)
        return Path(pool.submit(snapshot_download, source, revision=commit, **options).result())  # type: ignore[arg-type]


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
            "Check its name. If the download broke off, the same command goes on with it. With no "
            f"network, run `hf download {name} --local-dir DIR` on another machine, bring DIR "
            f"here, and {cure}."
        ) from error


def _bar(name: str, stop: Event) -> Any:
    """Of the bytes written. The hub's client would show three bars, even for a cached model."""
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            hidden = options.get("unit") != "B" or options.get("desc") == "Downloading bytes"
            own = {"desc": f"Downloading {name}", "bar_format": None, "leave": False}
            super().__init__(*arguments, **options | own | {"disable": hidden})

        def update(self, count: float | None = 1) -> bool | None:
            if stop.is_set():
                raise KeyboardInterrupt
            return super().update(count)

        def display(self, *arguments: Any, **options: Any) -> bool:
            return bool(self.total) and super().display(*arguments, **options)

    return Bar
