"""The structure of every built-in model, and its training defaults."""

import math
from dataclasses import dataclass, replace

from torch import Tensor, nn

from deepal.config import checks
from deepal.models.prepare import Prepare
from deepal.models.text import TextTower


@dataclass(frozen=True)
class Recipe:
    """Training defaults for a kind of model. The values here suit a small network from scratch."""

    lr: float = 3e-3
    head_lr: float | None = None  # A new head on a pretrained trunk must move faster than that.
    input_share: float = 1.0  # Of `lr`, for the first layers of such a trunk.
    weight_decay: float = 0.05
    batch: int = 64
    epochs: int = 25
    least_steps: int = 200
    most_steps: int = 20_000
    augment: bool = True

    def steps(self, examples: int, batch: int) -> int:
        """Steps grow with the labels, between a floor and a cap.

        >>> [Recipe().steps(labels, batch=64) for labels in (20, 2_000, 200_000)]
        [200, 782, 20000]
        """
        wanted = math.ceil(self.epochs * examples / batch)
        return min(max(wanted, self.least_steps), self.most_steps)


FINE_TUNE = Recipe(lr=1e-4, head_lr=1e-3, batch=16, epochs=10, least_steps=60)
# Chosen on a validation split of benchmarks/fine_tuning.py. At the rate above, DINOv2 collapses.
FINE_TUNE_TRANSFORMER = replace(FINE_TUNE, lr=5e-5, input_share=0.05)
LORA = replace(FINE_TUNE, lr=5e-4, weight_decay=0)


class ZeroInitLinear(nn.Linear):
    """A convex problem needs no random start, and few labels would never train it away."""

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)


class Classifier(nn.Module):
    """Raw items → `prepare` → `trunk` → [B, width] → dropout → `head` → logits.

    A `pretrained` trunk starts each round from its loaded weights, not from random ones.
    text_tower: from texts to [n, width], where the trunk was trained beside a text tower.
    """

    text_tower: TextTower | None = None

    def __init__(
        self,
        prepare: Prepare,
        trunk: nn.Module,
        width: int,
        classes: int,
        dropout: float,
        recipe: Recipe,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        checks.number("model.dropout", dropout, below=1)
        self.prepare, self.trunk = prepare, trunk
        # A random head would send noise into a pretrained trunk, before it has learnt anything.
        head = ZeroInitLinear if pretrained else nn.Linear
        self.dropout, self.head = nn.Dropout(dropout), head(width, classes)
        self.recipe, self.pretrained = recipe, pretrained

    def forward(self, items: Tensor) -> Tensor:
        return self.head(self.dropout(self.trunk(self.prepare(items))))


def recipe_of(model: nn.Module) -> Recipe:
    """The training defaults. A user's own model gets a cautious rate, and no augmentation."""
    return model.recipe if isinstance(model, Classifier) else Recipe(lr=2e-3, augment=False)
