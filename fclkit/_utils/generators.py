"""The global random generators of torch, NumPy and Python, which a user's method may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed them, and put them back after."""
    before = states(device)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    try:
        yield
    finally:
        restore(before, device)


def states(device: torch.device) -> dict[str, Any]:
    return {
        "torch": torch.get_rng_state(),
        "gpu": None if device.type == "cpu" else getattr(torch, device.type).get_rng_state(device),
        "numpy": np.random.get_state(legacy=False),
        "python": random.getstate(),
    }


def restore(states: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(states["torch"])
    if device.type != "cpu":
        getattr(torch, device.type).set_rng_state(states["gpu"], device)
    np.random.set_state(states["numpy"])
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words), gauss))  # a checkpoint gives a list
