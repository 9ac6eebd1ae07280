"""Randomness. Every draw derives from (seed, round, purpose), so a resume repeats it."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.random import Generator


def derive(seed: int, round: int, purpose: str) -> Generator:
    return np.random.default_rng([seed, round, zlib.crc32(purpose.encode())])


def draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**32))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which layers and data sets draw from, and then put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        # torch.manual_seed would seed every other GPU too, and nothing would put those back.
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
