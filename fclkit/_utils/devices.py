"""From the name of a device to a torch device that exists."""

import re
from contextlib import AbstractContextManager, nullcontext

import torch

from fclkit.errors import FclkitError


def resolve(name: str | torch.device) -> torch.device:
    """`auto` is the first CUDA card if there is one, and otherwise the CPU."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise FclkitError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise FclkitError(
            f"device={name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA cards. Use device=cpu, or check the card, its "
            "driver and that torch is a CUDA build."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise FclkitError("device=mps was asked for, but torch sees no Apple GPU. Use device=cpu.")
    return device


def for_float64(name: str | torch.device) -> torch.device:
    """Where float64 work runs: Apple's GPUs have no such type."""
    device = resolve(name)
    return torch.device("cpu") if device.type == "mps" else device


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that a clock sees it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def computing_in(precision: str, device: torch.device) -> AbstractContextManager:
    """By default cuDNN rounds to TF32, and the cache is shared by all devices."""
    if precision == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
