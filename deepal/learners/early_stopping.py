"""Early stopping on the validation labels, with the best weights restored."""

import torch
from torch import Tensor

from deepal.data import Source
from deepal.inference.chunks import Chunker
from deepal.inference.task import Task
from deepal.learners.examples import Examples
from deepal.models import Network
from deepal.models.network import evaluating

CHECKS = 25  # in a fit that runs to its end
PATIENCE = 8


class EarlyStopping:
    """The best weights are the most accurate. Among those, they have the least loss."""

    def __init__(
        self, network: Network, task: Task, source: Source, held_out: Examples, steps: int
    ) -> None:
        self.network, self.task, self.source, self.held_out = network, task, source, held_out
        self.every, self.steps = max(1, steps // CHECKS), steps
        self.best, self.best_step, self.done = (-1.0, 0.0), 0, 0
        self.weights: dict[str, Tensor] = {}

    def should_stop(self, step: int) -> bool | None:
        """step: how many are done. None if this is not one to look after."""
        self.done = step
        if step % self.every and step < self.steps:
            return None
        self._keep_if_best(step)
        return step - self.best_step >= PATIENCE * self.every

    def restore(self) -> None:
        self._keep_if_best(self.done)  # A module may have stopped itself between two looks.
        self.network.model.load_state_dict(self.weights, strict=False)

    def _keep_if_best(self, step: int) -> None:
        if (found := self._measure()) > self.best:
            state = self.network.model.state_dict()
            self.weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
            self.best, self.best_step = found, step

    def _measure(self) -> tuple[float, float]:
        network, task = self.network, self.task
        with evaluating(network.model):
            size = network.anatomy.item_bytes
            chunks = Chunker(network).map(network.logits, self.source, self.held_out.ids, size)
            logits = torch.cat([chunk.clone() for _, chunk in chunks]).cpu()
        labels = torch.from_numpy(self.held_out.labels)
        guess = task.decide(task.probabilities(logits))
        return float((guess == labels).float().mean()), -float(task.loss(logits, labels).mean())
