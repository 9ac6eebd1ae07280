"""One fit of a model, as Lightning sees it."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from deepal.models import Classifier
from deepal.training.examples import Batch


class ClassifierModule(LightningModule):
    """Trains `model` in place. loss: of one batch, through that model."""

    def __init__(
        self, model: nn.Module, loss: Callable[[Batch], Tensor], lr: float, weight_decay: float
    ) -> None:
        super().__init__()
        self.model, self.loss, self.lr, self.weight_decay = model, loss, lr, weight_decay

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
        """AdamW. The rate rises over the first tenth of the steps, and then falls to zero."""
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        groups = [
            {"params": [w for w in trained if w.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [w for w in trained if w.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=self.lr, fused=True)
        steps = self.trainer.max_steps
        rising = max(1, steps // 10)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min((step + 1) / rising, (steps - step) / max(1, steps - rising)),
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # It was made there.
