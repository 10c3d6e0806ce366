"""From the name of a device to one that works, and how exactly it computes."""

import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from fclkit._utils.progress import note
from fclkit.errors import FclkitError

MEND = "Update the driver, or install a build of torch that supports this card and driver."
_note_once = cache(note)


def resolve(name: str | torch.device) -> torch.device:
    """`auto` is the first CUDA card if it works, and otherwise the CPU."""
    name = str(name)
    if name == "auto":
        if not torch.cuda.device_count():
            return torch.device("cpu")
        if fault := _fault("cuda"):
            _note_once(f"Using the CPU, as the CUDA card does not work ({fault}). {MEND}")
        return torch.device("cpu" if fault else "cuda")
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise FclkitError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise FclkitError(
            f"device={name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA cards. Use device=cpu, or check the card, its "
            "driver and that torch is a CUDA build."
        )
    if device.type == "cuda" and (fault := _fault(name)):
        raise FclkitError(
            f"device={name} was asked for, but torch {torch.__version__} cannot use that card "
            f"({fault}). {MEND} Or use device=cpu."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise FclkitError("device=mps was asked for, but torch sees no Apple GPU. Use device=cpu.")
    return device


def _fault(card: str) -> str:
    """Why one small kernel fails, or "". torch also counts cards that are too old for it."""
    try:
        torch.ones(1, device=card).item()
    except Exception as error:  # a failure while CUDA starts is not always a RuntimeError
        return re.split(r"\. |\n", str(error))[0] or type(error).__name__
    return ""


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


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)` for a tensor on the CPU, without waiting for a card's queued work."""
    if device.type != "cuda":
        return tensor.to(device)
    with suppress(RuntimeError):  # pinned memory is limited, and the copy also works without it
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def deterministic() -> AbstractContextManager[None]:
    """Have cuDNN use the same deterministic algorithms every time, so that training repeats."""
    cudnn = torch.backends.cudnn
    return _overridden((cudnn, "deterministic", True), (cudnn, "benchmark", False))


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """Compute in `bfloat16` or in true `float32`, whatever the user has set in torch.

    By default cuDNN rounds to TF32, and such features must not enter the cache as float32.
    """
    with ExitStack() as stack:
        halved = precision == "bfloat16"
        if halved or torch.amp.is_autocast_available(device.type):  # not for MPS in torch 2.4
            stack.enter_context(torch.autocast(device.type, torch.bfloat16, halved))
        backends: Any = torch.backends
        if hasattr(backends, "fp32_precision"):  # from torch 2.9, where the older flags may raise
            on_card = backends.cuda.matmul, backends.cudnn.conv
            on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv
            kernels = on_card if device.type == "cuda" else on_cpu
            stack.enter_context(_overridden(*((one, "fp32_precision", "ieee") for one in kernels)))
        else:
            stack.enter_context(_overridden((backends.cudnn, "allow_tf32", False)))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def _overridden(*flags: tuple[Any, str, Any]) -> Iterator[None]:
    """Set each (owner, attribute, value) for the block, and then put the old values back."""
    with ExitStack() as stack:
        for owner, name, value in flags:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")  # platform.processor() is blank on Linux
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
