"""What a result is. The cache, the folders, the index, `compare` and the grid all go by this."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fclkit._utils.digests import digest, sha256

if TYPE_CHECKING:
    from fclkit.scenario import Scenario


@dataclass(frozen=True)
class Identity:
    """A method's result holds this as `result["identity"]`, in plain JSON.

    Results that differ only in `split`, `seed` and `exact` are repeats, and may be averaged.
    Two methods' results may be paired if their `data`, `split` and `seed` are equal.
    """

    data: str  # the same for every seed and processor: of the rows before any were drawn
    split: str  # who holds which training rows in which task, under which labels
    method: str  # its name
    code: str  # a built-in method's version, or a hash of the user's code as it was loaded
    settings: dict[str, Any]  # those that the user fixed, and not the defaults or a search's choice
    budget: dict[str, Any]  # rounds, participation, and epochs (None for a one-shot method)
    seed: int
    exact: str = ""  # every byte that the method was given, so that an edit never hits the cache


def split_of(scenario: "Scenario") -> str:
    chunks = []
    for task in scenario.train:
        chunks += [*(rows.astype("<i8").tobytes() + b"client" for rows in task), b"task"]
    if scenario.relabelled:
        chunks.append(digest(scenario.train_y.tolist()).encode())
    return sha256(chunks).hex()[:16]


def rows_right(labels: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, Any]:
    """Which test rows a model got right, class by class, at a bit a row or less."""
    bits = np.packbits((predicted == labels)[np.argsort(labels, kind="stable")])
    return {
        "right": base64.b64encode(zlib.compress(bits.tobytes(), 9)).decode(),
        "class_rows": np.bincount(labels, minlength=classes).tolist(),
    }


def read_right(result: Mapping[str, Any]) -> np.ndarray:
    """Whether each test row was right. The first `class_rows[0]` are those of the first class."""
    bits = np.frombuffer(zlib.decompress(base64.b64decode(result["right"])), np.uint8)
    return np.unpackbits(bits, count=sum(result["class_rows"])).astype(bool)
