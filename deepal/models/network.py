"""Any `nn.Module`, seen as a trunk that gives features and a head that gives logits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import ArraySource, Source
from deepal.data.source import Reordered
from deepal.errors import UserError, suggest
from deepal.models.anatomy import dissect, logits_of
from deepal.models.confidence import Confidence
from deepal.models.layer_mix import LayerMix
from deepal.models.prepare import prepares_itself
from deepal.runtime.devices import is_out_of_memory, use_prebuilt_operators


class Network:
    """Runs `model` on items like `example` [1, ...], on the model's device.

    The trunk runs under `autocast`, if given, and the head always in float32.
    `features` names a layer whose output replaces the head's input as the features.
    multilabel: each logit says yes or no to its own class.
    gives_bytes: a model that takes both gets items of 8 bits as they are, and not as 0 to 1.
    confidence: makes probabilities of the logits. Whoever trains the model sets it.
    """

    def __init__(
        self,
        model: nn.Module,
        example: Tensor,
        *,
        autocast: torch.dtype | None = None,
        features: str | None = None,
        multilabel: bool = False,
        gives_bytes: bool = True,
    ) -> None:
        self.model, self.autocast, self.multilabel = model, autocast, multilabel
        self.confidence = Confidence()
        self.layer = None if features is None else _layer(model, features)
        weight = first_weight(model)
        self.device, self.dtype = weight.device, weight.dtype
        use_prebuilt_operators(self.device)
        self._takes_raw = prepares_itself(model) or (
            example.dtype == torch.uint8
            and self._accepts(example)
            and (gives_bytes or not self._accepts(example.to(self.dtype) / 255))
        )
        try:
            with evaluating(model):
                self.anatomy = dissect(model, self.inputs(example.to(self.device)))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            elsewhere = "" if weight.is_cpu else f", or use device=cpu in place of {self.device}"
            raise UserError(
                f"The model fails on items of shape {tuple(example.shape[1:])}: {error}\n"
                f"Give it items in the form that its forward method takes{elsewhere}."
            ) from error

    @property
    def head(self) -> nn.Linear:
        if self.anatomy.head is None:
            raise UserError(
                "This strategy needs a model that ends in an nn.Linear, and this one has none.\n"
                "Name a layer with features=, or use a strategy on logits, such as margin."
            )
        return self.anatomy.head

    def require_features(self) -> None:
        if self.layer is None:
            _ = self.head

    def require_final_head(self) -> None:
        if not self.anatomy.ends_in_head:
            raise UserError(
                "This strategy needs a model whose logits are the output of its last nn.Linear. "
                "Use a strategy such as margin."
            )

    def hidden(self, items: Tensor) -> Tensor:
        """The head's input, [B, D]. The pass stops there."""
        return self._run_until(self.head, items, output=False)

    def features(self, items: Tensor) -> Tensor:
        """[B, D], float32."""
        if self.layer is None:
            return self.hidden(items).flatten(1).float()
        return self._run_until(self.layer, items, output=True).flatten(1).float()

    def logits(self, items: Tensor) -> Tensor:
        """[B, C], float32."""
        if self.anatomy.ends_in_head:
            return self.classify(self.hidden(items))
        return self.whole_logits(items)

    def whole_logits(self, items: Tensor) -> Tensor:
        """The logits from one plain pass with no hook, which a tracer can follow."""
        with self._autocast():
            output = logits_of(self.model(self.inputs(items))).float()
        if self.multilabel and isinstance([*self.model.modules()][-1], nn.Sigmoid):
            return output.logit(1e-7)
        return output.log() if self.anatomy.gives_probabilities else output

    def logits_and_probabilities(
        self, items: Tensor, traced: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Both are [B, C]. traced: in one whole pass, for an export."""
        if self.confidence.familiarity and self._describing:
            logits, vectors = self.logits_and_vectors(items, traced)
        else:
            logits, vectors = self.whole_logits(items) if traced else self.logits(items), None
        with torch.autocast(self.device.type, enabled=False):
            return logits, self.confidence(logits, vectors, self.multilabel)

    def logits_and_vectors(self, items: Tensor, traced: bool = False) -> tuple[Tensor, Tensor]:
        """From one pass. The vectors are those of `described`."""
        assert self._describing
        seen: list[Tensor] = []
        with self._describing.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
            logits = self.whole_logits(items) if traced else self.logits(items)
        return logits, seen[0].flatten(1).float()

    def described(self, items: Tensor) -> Tensor:
        """[B, described_width]: what a `Familiarity` compares items by."""
        assert self._describing
        return self._run_until(self._describing, items, output=False).flatten(1).float()

    @property
    def described_width(self) -> int:
        layer = self._describing
        return (
            sum(layer.widths) if isinstance(layer, LayerMix) else layer.in_features if layer else 0
        )

    @property
    def judging_bytes(self) -> int:
        """The memory that `logits_and_probabilities` takes for an item."""
        familiarity = self.confidence.familiarity
        further = len(familiarity.bank) + len(familiarity.axes) if familiarity else 0
        return self.anatomy.item_bytes + 12 * further

    @cached_property
    def _describing(self) -> LayerMix | nn.Linear | None:
        """Its input describes an item. A mix's output lacks what the pool does not vary in."""
        mixes = (layer for layer in self.model.modules() if isinstance(layer, LayerMix))
        return next(mixes, self.anatomy.head if self.anatomy.ends_in_head else None)

    def classify(self, hidden: Tensor) -> Tensor:
        """The head alone: [B, D] to [B, C]."""
        bias = None if self.head.bias is None else self.head.bias.float()
        with torch.autocast(self.device.type, enabled=False):
            return functional.linear(hidden.float(), self.head.weight.float(), bias)

    def inputs(self, items: Tensor) -> Tensor:
        if self._takes_raw:
            return items
        if items.dtype == torch.uint8:
            return items.contiguous().to(self.dtype) / 255
        return items.contiguous().to(self.dtype) if items.is_floating_point() else items

    def _accepts(self, example: Tensor) -> bool:
        try:
            with evaluating(self.model):
                self.model(example.to(self.device))
        except (RuntimeError, TypeError, ValueError, AssertionError):
            return False
        return True

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.autocast) if self.autocast else nullcontext()

    def _run_until(self, layer: nn.Module, items: Tensor, output: bool) -> Tensor:
        def stop(_: nn.Module, inputs: tuple[Tensor, ...], *result: Any) -> None:
            raise _Reached(logits_of(result[0]) if output else inputs[0])

        register = layer.register_forward_hook if output else layer.register_forward_pre_hook
        try:
            with register(stop), self._autocast():
                self.model(self.inputs(items))
        except _Reached as reached:
            return reached.args[0]
        raise UserError("The layer that features= names never runs. Name one that does.")


def laid_out_for(model: nn.Module, source: Source) -> Source:
    """An array's rows as they were given if the model takes them so, or else channels first."""
    if isinstance(source, Reordered):
        return Reordered(laid_out_for(model, source.base), source.positions, source.keys)
    if not isinstance(source, ArraySource) or prepares_itself(model):
        return source
    given = source.unconverted()
    if given.shape != source.shape or not given.dtype.is_floating_point:
        try:
            Network(model, given.sample(1))
        except UserError:
            return source
    return given


class _Reached(Exception):
    """Ends a forward pass early, carrying the tensor that was wanted."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each layer is back in its own mode."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def first_weight(model: nn.Module) -> Tensor:
    """The first float weight, which shows the device and the dtype that a model computes in."""
    tensors = chain(model.parameters(), model.buffers())
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0))


def _layer(model: nn.Module, name: str) -> nn.Module:
    layers = dict(model.named_modules())
    if name not in layers:
        names = [name for name in layers if name]
        raise UserError(f'features="{name}" is not a layer of the model. {suggest(name, names)}')
    return layers[name]
