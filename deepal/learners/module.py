"""The LightningModule that trains a run's model. One lasts across all the rounds."""

from collections.abc import Callable, Sequence
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from deepal.config.run_config import TrainConfig
from deepal.data.augment import Augment
from deepal.learners.examples import Batch
from deepal.learners.optimisation import optimisers
from deepal.models import Classifier, Network


class ClassifierModule(LightningModule):
    """Trains the model of `network` in place. Call `set_objective` before each fit."""

    def __init__(self, network: Network, augment: Augment, settings: TrainConfig) -> None:
        super().__init__()
        self.model, self.settings = network.model, settings
        self.logits, self.augment = network.logits, augment

    def set_objective(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        penalties: Sequence[Callable[[], Tensor]],
        steps_per_epoch: int,
    ) -> None:
        """loss: from logits and labels. penalties: further terms, such as on unlabelled items."""
        self.objective = loss, penalties  # In a tuple, so that a loss is no part of the weights.
        self.steps_per_epoch = steps_per_epoch

    def on_train_start(self) -> None:
        for layer in self.model.modules():
            if not isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                continue
            if layer.affine and not layer.weight.requires_grad:
                layer.eval()  # A frozen layer's statistics are frozen too.
            elif isinstance(self.model, Classifier):
                # The running statistics must forget their start, even in a very short fit.
                layer.momentum = min(1.0, max(0.1, 8 / self.trainer.max_steps))

    def training_step(self, batch: Batch) -> Tensor:
        (items, labels, importance), (loss, penalties) = batch, self.objective
        losses = loss(self.logits(self.augment(items)), labels)
        if importance is not None:
            losses = losses.view(len(items), -1).sum(1) * importance
        return sum((penalty() for penalty in penalties), losses.mean())

    def configure_optimizers(self) -> Any:
        return optimisers(self.model, self.settings, self.trainer.max_steps, self.steps_per_epoch)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # It was made there.
