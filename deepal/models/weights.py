"""Starting weights: from a file, or published with torchvision."""

import hashlib
import pickle
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from deepal.errors import UserError
from deepal.models.classifier import Classifier
from deepal.runtime.launched import cores


def read(path: str | Path) -> dict[str, Tensor]:
    """A state dict, from safetensors or from a torch file that holds nothing but tensors."""
    path = Path(str(path)).expanduser()
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (OSError, EOFError, TypeError, RuntimeError, SafetensorError, pickle.PickleError) as e:
        cause = str(e).partition("\n")[0]
        raise UserError(
            f"{path} cannot be read as weights ({cause}).\n"
            "Set model.pretrained to a state dict, in a .safetensors or .pt file."
        ) from e


def digest_of(tensors: Iterable[Tensor]) -> str:
    hasher = hashlib.sha256()
    for tensor in tensors:
        flat = tensor.detach().cpu().reshape(-1)
        if flat.stride(0) != 1:
            flat = flat.clone(memory_format=torch.contiguous_format)
        hasher.update(flat.view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:24]


def digest_in_any_order(tensors: Iterable[Tensor]) -> str:
    """A digest that ignores names and order, which a library may change between its releases."""
    with ThreadPoolExecutor(cores()) as pool:
        each = sorted(pool.map(digest_of, ([x] for x in tensors if x.is_floating_point())))
    return hashlib.sha256("".join(each).encode()).hexdigest()[:24]


def under_present_names(saved: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor] | None:
    """`saved` as `model` loads it, or None if it cannot.

    transformers renames parameters between its releases, and knows their earlier names.
    """
    wanted = model.state_dict().keys()
    for path, part in model.named_modules():
        if saved.keys() == wanted:
            break
        if not (hasattr(part, "from_pretrained") and hasattr(part, "config")):
            continue
        prefix, kind = path and f"{path}.", cast(Any, type(part))
        own = {name.removeprefix(prefix): v for name, v in saved.items() if name.startswith(prefix)}
        if own.keys() != part.state_dict().keys():
            with torch.random.fork_rng([]):
                options = {"config": part.config, "state_dict": own, "output_loading_info": True}
                twin, found = kind.from_pretrained(None, **options)
            if found["missing_keys"]:
                return None
            saved = {name: v for name, v in saved.items() if not name.startswith(prefix)}
            saved |= twin.state_dict(prefix=prefix)
    return saved if saved.keys() == wanted else None


def start_from(pretrained: bool | str | Path, model: Classifier) -> Classifier:
    """Load the trunk of an earlier run's model.safetensors, with the scaling that it expects."""
    if pretrained is False:
        return model
    if pretrained is True:
        raise UserError(
            "model.pretrained is true, but this model has no published weights. "
            "Give the path of an earlier run's model.safetensors, or use model=resnet18."
        )
    head = {f"head.{name}": value for name, value in model.head.state_dict().items()}
    _load(model, read(pretrained) | head, pretrained)
    model.pretrained = True
    return model


def is_torchvision(pretrained: bool | str | Path) -> bool:
    """Whether these are weights of a plain ResNet, and not of one of our runs."""
    return pretrained if isinstance(pretrained, bool) else "conv1.weight" in read(pretrained)


def load_torchvision(pretrained: bool | str | Path, trunk: nn.Module, published: Any) -> None:
    try:
        state = read(pretrained) if not isinstance(pretrained, bool) else None
        state = state or published.get_state_dict(check_hash=True, weights_only=True)
    except OSError as error:
        raise UserError(
            f"The pretrained weights could not be downloaded ({error}).\n"
            f"Fetch {published.url} elsewhere, and set model.pretrained to that file."
        ) from error
    _load(trunk, {k: v for k, v in state.items() if not k.startswith("fc.")}, pretrained)


def _load(module: nn.Module, state: dict[str, Tensor], origin: object) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise UserError(
            f"The weights in {origin} do not fit this model ({cause}).\n"
            "Use the model and the image size that they were trained with."
        ) from error
