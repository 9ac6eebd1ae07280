"""Why a head on a frozen trunk gives its label: where it looked, and the nearest labelled items."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.inference.chunks import Chunker
from deepal.models import Classifier, Network
from deepal.models.inner_layers import POOLINGS, WithInnerLayers
from deepal.models.layer_mix import LayerMix
from deepal.records import Ids

NEAREST = 3
HEAT_COLOUR, MOST_OPAQUE = (255, 40, 0), 0.6


def evidence_by_patch(published: Classifier, head: Classifier, item: Tensor) -> list[Tensor]:
    """For each inner layer, [rows, columns]: what each patch adds to the likeliest class's logit.

    That is against the mean class and the pool's mean image. A patch gets its gradient times its
    value, and an even share of any rest, so the sum is the inner layers' part of that logit.
    published: the trunk that gives the features of `head`. item: [1, C, H, W].
    """
    trunk, mix = published.trunk, head.trunk
    assert isinstance(trunk, WithInnerLayers) and isinstance(mix, LayerMix)
    with torch.no_grad():
        output, patches = trunk.output_and_patches(published.prepare(item))
        likeliest = head(trunk.pooled(output, patches))[0].argmax()
        lead = head.head.weight[likeliest] - head.head.weight.mean(0)
        weights = (mix.folded_into(lead[None])[0] / head.prepare.std).split(mix.widths)
    means, maps = head.prepare.mean.split(mix.widths), []
    for (name, pooling), weight, mean in zip(trunk.taps, weights[1:], means[1:], strict=True):
        with torch.enable_grad():
            centred = (patches[name] - mean).requires_grad_()
            (shares,) = torch.autograd.grad(POOLINGS[pooling](centred)[0] @ weight, centred)
        evidence = (shares * centred.detach())[0].sum(2)
        whole = (POOLINGS[pooling](patches[name])[0] - mean) @ weight
        maps.append(evidence + (whole - evidence.sum()) / evidence.numel())
    return maps


def heat_map(published: Classifier, head: Classifier, item: Tensor) -> Image.Image:
    """The item as the trunk sees it, tinted where it speaks for the likeliest class."""
    prepare, item = published.prepare, item.to(head.prepare.mean.device)
    seen = prepare(item).flip(1) if getattr(prepare, "bgr", False) else prepare(item)
    pixels = (seen * prepare.std + prepare.mean)[0] * (1 if item.dtype == torch.uint8 else 255)
    pixels, size = pixels if len(pixels) == 3 else pixels.mean(0, keepdim=True), pixels.shape[1:]
    densities = (x[None, None] * x.numel() for x in evidence_by_patch(published, head, item))
    heat = torch.cat([functional.interpolate(x, size, mode="bilinear") for x in densities]).sum(0)
    opacity = MOST_OPAQUE * heat.clamp(min=0) / heat.max().clamp(min=1e-6)
    tinted = torch.lerp(
        pixels.expand(3, -1, -1), pixels.new_tensor(HEAT_COLOUR)[:, None, None], opacity
    )
    return Image.fromarray(tinted.clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy())


@torch.no_grad()
def nearest_labelled(head: Network, sought: Tensor, features: Source, labelled: Ids) -> Ids:
    """[n, NEAREST] of the `labelled` ids, as the head sees them. sought: [n, D], features."""
    directions = functional.normalize(head.features(sought.to(head.device)))

    def cosines(rows: Tensor) -> Tensor:
        return functional.normalize(head.features(rows)) @ directions.T

    chunks = Chunker(head).map(cosines, features, labelled, head.anatomy.item_bytes)
    found = torch.cat([chunk.cpu() for _, chunk in chunks])
    return np.asarray(labelled)[found.topk(min(NEAREST, len(labelled)), 0).indices.T.numpy()]
