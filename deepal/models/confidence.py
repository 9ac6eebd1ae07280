"""From the logits that decide a label to probabilities that hold on new images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from deepal.runtime.seeds import seeded

# Chosen on the validation splits of benchmarks/strange.py.
AXES, NEIGHBOURS = 64, 3
USUAL_SHARE, RAMP = 0.99, 1.2
LEAST_FAMILIARITY = 0.02  # Above zero, so that the classes keep their order.


class Familiarity(nn.Module):
    """From vectors [B, D] to [B]: one for those like the pool's, and near zero for strange ones.

    A vector's distance is that to its nearest in `bank` [M, r], on the principal `axes` [D, r],
    together with all that those axes miss. Familiarity falls between the two `limits` of that.
    """

    centre: Tensor
    scale: Tensor
    axes: Tensor
    bank: Tensor
    limits: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name in ("centre", "scale", "axes", "bank", "limits"):
            self.register_buffer(name, buffers[name].float())

    @classmethod
    def of(cls, known: Tensor, others: Tensor, rare: Sequence[Tensor] = ()) -> "Familiarity":
        """known: [M, D]. others: further vectors of the pool, which show what is usual.

        rare: the centres of small classes, each of which gets an axis.
        """
        scale, centre = torch.std_mean(known, 0)
        scale = scale.clamp(min=max(float(scale.median()), float(scale.mean()) / 10, 1e-6))
        x = (known - centre) / scale
        with seeded(0, x.device):
            axes = torch.svd_lowrank(x, min(AXES, len(x) // 4, x.shape[1]), niter=1)[2]
        further = [((vector - centre) / scale)[:, None] for vector in rare]
        axes = torch.linalg.qr(torch.cat([axes, *further], 1)).Q.half()
        rounded = {"axes": axes, "bank": (x @ axes.float()).half()}  # As they are saved.
        made = cls(centre=centre, scale=scale, limits=x.new_zeros(2), **rounded)
        shares = torch.tensor([0.5, 0.95, USUAL_SHARE])
        middle, high, usual = made.distance(others).cpu().quantile(shares).tolist()
        made.limits.copy_(torch.tensor([usual, usual + RAMP * (high - middle) + 1e-3]))
        return made

    def distance(self, vectors: Tensor) -> Tensor:
        x = (vectors - self.centre) / self.scale
        apart = self.bank.square().sum(1) - 2 * (x @ self.axes) @ self.bank.T
        nearest = apart.topk(NEIGHBOURS, largest=False).values.mean(1)
        return (x.square().sum(1) + nearest).clamp(min=0).sqrt()

    def forward(self, vectors: Tensor) -> Tensor:
        usual, strange = self.limits.unbind()
        return ((strange - self.distance(vectors)) / (strange - usual)).clamp(
            LEAST_FAMILIARITY, 1.0
        )


class Confidence(nn.Module):
    """What a trained model's probabilities need beyond its weights. Either part may be absent.

    lift: [C], the part of each logit that only decides the label, in favour of a rare class.
    """

    lift: Tensor | None

    def __init__(self, lift: Tensor | None = None, familiarity: Familiarity | None = None) -> None:
        super().__init__()
        self.register_buffer("lift", lift)
        self.familiarity = familiarity

    @classmethod
    def of_tensors(cls, saved: dict[str, Tensor]) -> "Confidence":
        own = {name.removeprefix("familiarity."): value for name, value in saved.items()}
        return cls(own.get("lift"), Familiarity(**own) if "bank" in own else None)

    def tensors(self) -> dict[str, Tensor]:
        saved = self.state_dict()
        return {name: x.half() if x.ndim == 2 else x for name, x in saved.items()}

    def forward(self, logits: Tensor, vectors: Tensor | None, multilabel: bool) -> Tensor:
        """[B, C]. The probabilities of a strange item are nearly even."""
        logits = logits if self.lift is None else logits - self.lift
        chances = logits.sigmoid() if multilabel else logits.softmax(1)
        if self.familiarity is None or vectors is None:
            return chances
        even = 1 / 2 if multilabel else 1 / logits.shape[1]
        # Squared, so that an item that is only unusual keeps most of its confidence.
        lost = (1 - self.familiarity(vectors)[:, None]).square()
        return (1 - lost) * chances + lost * even
