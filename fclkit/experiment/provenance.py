"""The machine and the software that a result was computed on."""

import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import fclkit
from fclkit._utils import devices

PACKAGE = Path(__file__).parents[1]


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "fclkit": fclkit.__version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": version("numpy"),
        "system": platform.system(),
        "device": device.type,
        "hardware": devices.hardware(device),
        "threads": torch.get_num_threads(),
    }


def _commit() -> str | None:
    if not (PACKAGE.parent / ".git").exists():  # installed, perhaps inside someone's repository
        return None
    try:
        command = ["git", "rev-parse", "--short=12", "HEAD"]
        return subprocess.check_output(command, cwd=PACKAGE, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
