"""What a result depended on: for its record, and for its place in the cache."""

import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import fclkit
from fclkit._utils.digests import digest

PACKAGE = Path(__file__).parents[1]
BUILT_ON = {"endtoend": ["baselines"]}


def code_digest(module: str) -> str:
    """A hash of the subpackage that holds a built-in method's module, and of any it builds on."""
    home = module.split(".")[1]
    folders = [PACKAGE / name for name in (home, *BUILT_ON.get(home, []))]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return digest([file.read_text(encoding="utf-8") for file in files])[:16]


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
