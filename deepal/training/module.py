"""One fit of a model, as Lightning sees it."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from deepal.models import Classifier
from deepal.training.examples import Batch


class ClassifierModule(LightningModule):
    """Trains `model` in place. loss: of one batch, through that model."""

    def __init__(
        self, model: nn.Module, loss: Callable[[Batch], Tensor], make_optimisers: Callable[[], Any]
    ) -> None:
        super().__init__()
        self.model, self.loss, self.make_optimisers = model, loss, make_optimisers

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
        return self.loss(batch)

    def configure_optimizers(self) -> Any:
        return self.make_optimisers()

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # It was made there.
