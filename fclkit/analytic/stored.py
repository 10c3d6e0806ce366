"""Statistics on disk: the one format of uploads and models."""

import json
from typing import Any

import numpy as np
import safetensors
import safetensors.torch

from fclkit.analytic.statistics import Statistics
from fclkit.errors import FclkitError
from fclkit.files import StrPath, atomic

FORMAT = 1
TENSORS = ("gram", "sums", "counts")


def write(path: StrPath, kind: str, statistics: Statistics, header: dict[str, Any]) -> None:
    tensors = {name: getattr(statistics, name).cpu().contiguous() for name in TENSORS}
    record = {**header, "format": FORMAT, "kind": kind, "labels": statistics.labels.tolist()}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"fclkit": json.dumps(record)}))


def read(path: StrPath, kind: str) -> tuple[Statistics, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["fclkit"])
            if header["format"] != FORMAT:
                raise FclkitError(f"{path} has format {header['format']}. Upgrade fclkit.")
            gram, sums, counts = (file.get_tensor(name).clone() for name in TENSORS)
    except (OSError, safetensors.SafetensorError, KeyError, TypeError) as error:
        raise FclkitError(f"{path} is not a whole fclkit {kind} ({error}).") from None
    if header["kind"] != kind:
        raise FclkitError(f"{path} is an fclkit {header['kind']}, where a {kind} is needed.")
    return Statistics(gram, sums, counts, np.array(header.pop("labels"))), header
