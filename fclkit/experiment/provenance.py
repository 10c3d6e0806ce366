"""What a result depended on: the machine, and what can be seen of a user's method."""

import inspect
import json
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import fclkit
from fclkit._utils.digests import digest

PACKAGE = Path(__file__).parents[1]
PLAIN = bool | int | float | str


def arguments(method: Any) -> dict[str, Any]:
    """The constructor's plain arguments: as the object keeps them, or else their defaults."""
    parameters = inspect.signature(type(method)).parameters
    values = {name: getattr(method, name, each.default) for name, each in parameters.items()}
    return {name: value for name, value in values.items() if isinstance(value, PLAIN)}


def code_digest(method: type) -> str:
    """A hash of the functions and constants in a user's class, and in that class's bases."""
    parts = []
    for base in method.__mro__:
        if base.__module__.partition(".")[0] in ("builtins", "typing", "fclkit", "torch"):
            continue
        for name, member in vars(base).items():
            # A classmethod, a property and a cached property each hold their function.
            inner = [getattr(member, held, None) for held in ("__func__", "fget", "func")]
            if function := next(filter(inspect.isfunction, [member, *inner]), None):
                with suppress(OSError):  # generated, or typed at a prompt
                    parts.append(inspect.getsource(function))
            elif not name.startswith("_") and name != "candidates":
                with suppress(TypeError, ValueError):  # only plain values have a steady repr
                    json.dumps(member)
                    parts.append(f"{name}={member!r}")
    return digest(parts)[:16]


def environment(device: torch.device, data_fingerprint: str) -> dict[str, Any]:
    return {
        "fclkit": fclkit.__version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": version("numpy"),
        "system": platform.system(),
        "device": device.type,
        "hardware": hardware(device),
        "threads": torch.get_num_threads(),
        "data": data_fingerprint,
    }


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")  # platform.processor() is blank on Linux
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _commit() -> str | None:
    if not (PACKAGE.parent / ".git").exists():  # installed, perhaps inside someone's repository
        return None
    try:
        command = ["git", "rev-parse", "--short=12", "HEAD"]
        return subprocess.check_output(command, cwd=PACKAGE, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
