"""Assigns a GPU to each rank of a team, and chooses the back end that can connect them."""

import logging
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist

from deepal.errors import UserError
from deepal.runtime.team import GLOO, NCCL, Team

log = logging.getLogger(__name__)


class VisibleDevices(NamedTuple):
    """What a rank sees. cards: their UUIDs, in the order of its indexes.

    mask: its CUDA_VISIBLE_DEVICES.
    """

    host: str
    cards: tuple[str, ...]
    mask: str | None = None


def take_device(team: Team, kind: str) -> torch.device:
    """Choose this rank's device and back end. All ranks must call it, and all raise alike."""
    if kind != "cuda":
        team.use(GLOO)
        return torch.device(kind)
    views = team.exchange(_visible_devices())
    index = assign(views)[team.rank]
    torch.cuda.set_device(index)
    team.use(backend_for(views))
    return torch.device("cuda", index)


def assign(views: Sequence[VisibleDevices]) -> list[int]:
    """Each rank's index: that of the first card it sees which no earlier rank has taken."""
    taken: set[tuple[str, str]] = set()
    indexes = []
    for rank, (host, cards, _) in enumerate(views):
        free = [card for card in cards if (host, card) not in taken]
        if not free:
            local = [view.cards for view in views if view.host == host]
            raise UserError(
                f"Process {rank} has no GPU of its own: {host} runs {len(local)} of the "
                f"processes, and shows them {len(set().union(*local))} of its GPUs.\n"
                "Start one process for each GPU, or use device=cpu."
            )
        taken.add((host, free[0]))
        indexes.append(cards.index(free[0]))
    return indexes


def backend_for(views: Sequence[VisibleDevices]) -> str:
    """NCCL gets past CUDA_VISIBLE_DEVICES, but not past a cgroup that hides a neighbour's card.

    A cgroup shows as ranks that see different cards under the same mask.
    """
    if len(set(views)) > len({(view.host, view.mask) for view in views}):
        log.warning(
            "Tasks on one machine cannot see each other's GPUs, which NCCL needs, so training "
            "talks over Gloo, and is slower. Give srun --gpus-per-node in place of --gpus-per-task."
        )
        return GLOO
    return NCCL if dist.is_nccl_available() else GLOO


def _visible_devices() -> VisibleDevices:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = tuple(str(torch.cuda.get_device_properties(index).uuid) for index in range(count))
    return VisibleDevices(socket.gethostname(), cards, os.environ.get("CUDA_VISIBLE_DEVICES"))
