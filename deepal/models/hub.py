"""Loading published weights, with the cure where that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepal.errors import UserError
from deepal.runtime import extras


def library(name: str) -> Any:
    """transformers, for the model `name`."""
    transformers = extras.require("transformers", "backbones", f"The model {name}")
    transformers.logging.set_verbosity_error()  # It would list the weights that we leave out.
    transformers.logging.disable_progress_bar()
    return transformers


def source_of(name: str) -> str:
    """A name on the hub, or a folder. As a path, a name would get backslashes on Windows."""
    return str(Path(name).expanduser()) if name.startswith("~") else name


def load(kind: Any, source: str, **options: Any) -> Any:
    # A model's own config may name Python files, or a compiled attention kernel on the hub.
    options |= {"trust_remote_code": False, "attn_implementation": None}
    try:  # A copy on disk spares the wait for the network.
        return kind.from_pretrained(source, local_files_only=True, **options)
    except OSError:
        return kind.from_pretrained(source, **options)


@contextmanager
def fetching(name: str, cure: str = "add model.pretrained=DIR") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's clients share no error type.
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(
            f"The model {name} could not be loaded ({cause}).\n"
            f"Check its name. With no network, run `hf download {name} --local-dir DIR` on another "
            f"machine, bring DIR here, and {cure}."
        ) from error
