"""Contenders take turns, so that a machine whose speed drifts treats them alike."""

import ctypes
import gc
import math
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from fclkit._utils import devices

SETTLE_S = 0.1  # a library's idle threads spin for a while, and would slow the next contender

# Each returns its answer, or None if it is only a floor for the others' times.
Contenders = Mapping[str, Callable[[], Any]]


def race(contenders: Contenders, repeats: int, device: torch.device) -> pd.DataFrame:
    """Each one's seconds, peak memory, and how far its answer is from the first one's."""
    answers = {name: work() for name, work in contenders.items()}  # also warms up
    peaks = {name: peak_bytes(work, device) for name, work in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, work in contenders.items():
            times[name].append(_seconds(work, device))
            time.sleep(min(SETTLE_S, times[name][-1]))
    first = next(iter(answers.values()))
    rows = {
        name: {
            "median_s": median(seconds),
            "fastest_s": min(seconds),
            "slowest_s": max(seconds),
            "peak_mb": peaks[name] / 1e6,
            "distance": math.nan if answers[name] is None else _distance(answers[name], first),
        }
        for name, seconds in times.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("contender")


def once(work: Callable[[], Any], device: torch.device) -> dict[str, float]:
    """The seconds and the peak memory of one call, for a job that is too long to repeat."""
    cost = {}

    def timed() -> None:
        cost["seconds"] = _seconds(work, device)

    if math.isnan(peak := peak_bytes(timed, device)):
        timed()
    return cost | {"peak_mb": peak / 1e6}


def _seconds(work: Callable[[], Any], device: torch.device) -> float:
    devices.synchronize(device)
    start = time.perf_counter()
    work()
    devices.synchronize(device)
    return time.perf_counter() - start


def peak_bytes(work: Callable[[], Any], device: torch.device) -> float:
    """The most memory that `work` adds, on the card or else in this process. NaN if unknown."""
    gc.collect(0)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError, TypeError):  # it takes Linux and glibc
        return math.nan
    before = _high_water()
    work()
    return max(0, _high_water() - before)


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _distance(answer: Any, reference: Any) -> float:
    def flat(value: Any) -> Tensor:
        return torch.as_tensor(value).cpu().double().flatten()

    return float(torch.dist(flat(answer), flat(reference)) / flat(reference).norm())
