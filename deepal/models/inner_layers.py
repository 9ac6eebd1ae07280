"""A frozen trunk's inner layers as further features, pooled in its one forward pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.models.classifier import Classifier

OUTPUT = "output"  # The name of the trunk's own features, which come first.
# A share of the trunk's depth, and how the patches there are pooled. Chosen on the validation
# splits of benchmarks/specialist.py.
TAPS = (6 / 12, "mean"), (8 / 12, "centre"), (8 / 12, "spread"), (10 / 12, "max")
LEAST_BLOCKS = 6  # Fewer modules of a kind are taken for stages, which hold the blocks.


def _centre(patches: Tensor) -> Tensor:
    top, left = (round(int(side) / 4) for side in patches.shape[1:3])  # Tensors, under a trace.
    return patches[:, top : patches.shape[1] - top, left : patches.shape[2] - left].mean((1, 2))


def _spread(patches: Tensor) -> Tensor:
    """The standard deviation, which a few odd patches raise more than they move the mean."""
    deviations = patches - patches.mean((1, 2), keepdim=True)
    return deviations.square().mean((1, 2)).add(1e-12).sqrt()


POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda patches: patches.mean((1, 2)),
    "max": lambda patches: patches.amax((1, 2)),
    "centre": _centre,
    "spread": _spread,
}


class WithInnerLayers(nn.Module):
    """From images to the trunk's own features and then one vector for each of the `taps`.

    taps: the name of a module in `trunk`, and one of the `POOLINGS`.
    """

    def __init__(
        self, trunk: nn.Module, taps: Sequence[tuple[str, str]], output_width: int
    ) -> None:
        super().__init__()
        self.trunk, self.taps = trunk, taps
        self.output_width = output_width

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(*self.output_and_patches(images))

    def output_and_patches(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """[B, D], and [B, rows, columns, C] for each tapped module."""
        with _outputs_of(self.trunk, [name for name, _ in self.taps]) as outputs:
            output = self.trunk(images)
        return output, {name: _patches(value) for name, value in outputs.items()}

    def pooled(self, output: Tensor, patches: dict[str, Tensor]) -> Tensor:
        inner = (POOLINGS[pooling](patches[name]) for name, pooling in self.taps)
        return torch.cat([output.float(), *inner], 1)


@torch.no_grad()
def tap_inner_layers(
    model: Classifier, example: Tensor, names: Sequence[str] | None = None
) -> dict[str, int] | None:
    """Widen the trunk and the head of `model` in place. example: [1, …], one item.

    names: of the features, as an earlier call gave them. They are kept if the trunk has them.
    Returns the name and the width of each, such as "layer 10 max": 768, or None for a trunk that
    is not made of blocks.
    """
    images = model.prepare(example)
    if not (blocks := _blocks(model.trunk.eval(), images)):
        return None
    if names is None or any(int(name.split()[1]) > len(blocks) for name in names[1:]):
        depths = (max(1, round(share * len(blocks))) for share, _ in TAPS)
        usual = (f"layer {depth} {tap[1]}" for depth, tap in zip(depths, TAPS, strict=True))
        names = [OUTPUT, *dict.fromkeys(usual)]
    taps = [(blocks[int(depth) - 1], pooling) for _, depth, pooling in map(str.split, names[1:])]
    trunk = WithInnerLayers(model.trunk, taps, model.head.in_features)
    output, patches = trunk.output_and_patches(images)
    widths = [output.shape[1], *(patches[name].shape[3] for name, _ in taps)]
    model.trunk = trunk.eval()
    model.head = nn.utils.skip_init(nn.Linear, sum(widths), model.head.out_features)
    for weight in model.head.parameters():
        weight.zero_()
    return dict(zip(names, widths, strict=True))


@torch.no_grad()
def blocks_of(trunk: nn.Module, images: Tensor) -> list[nn.Module]:
    return [*map(trunk.get_submodule, _blocks(trunk.eval(), images))]


def _blocks(trunk: nn.Module, images: Tensor) -> list[str]:
    """The names of the trunk's repeated blocks, in the order in which they run.

    They are the outermost class of module that is listed often, and gives tokens or a map.
    """
    lists = (x for x in trunk.named_modules() if isinstance(x[1], nn.ModuleList | nn.Sequential))
    listed = {
        f"{path}.{name}".lstrip("."): type(child)
        for path, parent in lists
        for name, child in parent.named_children()
        if any(child.children())
    }
    with _outputs_of(trunk, [*listed]) as outputs:
        trunk(images)
    kinds = defaultdict(list)
    for name, output in outputs.items():
        if isinstance(output, Tensor) and output.ndim in (3, 4):
            kinds[listed[name]].append(name)

    def rank(names: list[str]) -> tuple[int, int]:
        return -min(len(names), LEAST_BLOCKS), names[0].count(".")

    return min(kinds.values(), key=rank, default=[])


@contextmanager
def _outputs_of(trunk: nn.Module, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield a dict that gets these modules' outputs. Other threads may run the same trunk."""
    outputs: dict[str, Any] = {}
    thread = get_ident()

    def keeper(name: str) -> Callable[..., None]:
        def keep(module: nn.Module, inputs: Any, output: Any) -> None:
            if get_ident() == thread:
                value = output[0] if isinstance(output, tuple) else output
                # A later layer may work in place.
                outputs[name] = value.clone() if isinstance(value, Tensor) else value

        return keep

    with ExitStack() as hooks:
        for name in {*names}:
            hooks.enter_context(trunk.get_submodule(name).register_forward_hook(keeper(name)))
        yield outputs


def _patches(output: Tensor) -> Tensor:
    """[B, rows, columns, C], each normalised, from tokens [B, T, C] or a map in either layout."""
    if output.ndim == 3:
        side = math.isqrt(int(output.shape[1]))  # Class and register tokens come first.
        output = output[:, -side * side :].unflatten(1, (side, side))
    elif not output.shape[1] == output.shape[2] != output.shape[3]:
        output = output.permute(0, 2, 3, 1)
    return functional.layer_norm(output.float(), [int(output.shape[3])])
