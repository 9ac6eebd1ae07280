"""The spaces to bisect in: the items' own values, or an autoencoder's codes."""

from itertools import islice

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from deepal.data import Source
from deepal.data.source import spread
from deepal.learners.examples import shuffled
from deepal.runtime import progress
from deepal.runtime.seeds import draw_seed, seeded

MOST_ITEMS, LARGEST_SIDE = 5000, 48
WIDTH, STEPS, BATCH = 256, 1500, 64


class InputSpace:
    """Points are [n, D], and stand for items like those of `source`."""

    def __init__(self, source: Source, device: torch.device) -> None:
        self.shape, self.dtype, self.device = source.shape, source.dtype, device

    def encode(self, items: Tensor) -> Tensor:
        return items.to(self.device).flatten(1).float()

    def decode(self, points: Tensor) -> Tensor:
        values = points.round().clamp(0, 255) if self.dtype == torch.uint8 else points
        return values.reshape(-1, *self.shape).to(self.dtype)


class LatentSpace(InputSpace):
    """An autoencoder, trained on a sample of the pool at no more than `LARGEST_SIDE` pixels.

    A point is an item's code, followed by the residual that the code loses. So shapes morph where a
    blend would show both, and yet a real item decodes to itself. A blur would mislead a labeler.
    """

    def __init__(self, source: Source, device: torch.device, size: int, rng: Generator) -> None:
        super().__init__(source, device)
        self.size = size
        is_image = len(self.shape) == 3 and self.shape[0] <= min(self.shape[1:])
        is_large = is_image and min(self.shape[1:]) > LARGEST_SIDE
        self.reduced_size = (LARGEST_SIDE, LARGEST_SIDE) if is_large else None
        ids = spread(len(source), MOST_ITEMS)
        blocks = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        rows = torch.cat([self._flat(source.fetch(block)) for block in blocks])
        self.mean, self.scale = rows.mean(0), rows.std(correction=0).clamp(min=1e-12)
        with seeded(draw_seed(rng), device):
            self.encoder = _layers(rows.shape[1], size).to(device)
            self.decoder = _layers(size, rows.shape[1]).to(device)
            self._fit((rows - self.mean) / self.scale, rng)

    def encode(self, items: Tensor) -> Tensor:
        codes = self.encoder((self._flat(items) - self.mean) / self.scale)
        return torch.cat([codes, super().encode(items) - self.reconstruct(codes)], dim=1)

    def decode(self, points: Tensor) -> Tensor:
        codes, detail = points[:, : self.size], points[:, self.size :]
        return super().decode(self.reconstruct(codes) + detail)

    def reconstruct(self, codes: Tensor) -> Tensor:
        """[n, D]: what the decoder makes of the codes."""
        values = self.decoder(codes) * self.scale + self.mean
        if self.reduced_size:
            images = values.reshape(len(codes), -1, *self.reduced_size)
            values = functional.interpolate(images, self.shape[1:], mode="bilinear")
        return values.flatten(1)

    def _flat(self, items: Tensor) -> Tensor:
        if self.reduced_size:
            items = functional.adaptive_avg_pool2d(items.float(), self.reduced_size)
        return super().encode(items)

    def _fit(self, rows: Tensor, rng: Generator) -> None:
        weights = [*self.encoder.parameters(), *self.decoder.parameters()]
        optimizer = torch.optim.Adam(weights, lr=2e-3, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        with torch.enable_grad(), progress.bar("Learning the latent space", STEPS) as advance:
            for positions in islice(shuffled(len(rows), BATCH, rng), STEPS):
                batch = rows[positions]
                optimizer.zero_grad()
                functional.mse_loss(self.decoder(self.encoder(batch)), batch).backward()
                optimizer.step()
                schedule.step()
                advance(1)


def _layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), nn.Linear(WIDTH, outputs))
